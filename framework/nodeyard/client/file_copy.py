"""Copying files to and from a node, as a tar stream through a command.

The node needs `sh` and `tar`. As with `cp -r`, a target that is a directory, or ends in a slash,
receives the source under its own name; and a source that ends in `.` stands for its contents.
"""

import copy
import io
import logging
import os
import posixpath
import stat
import tarfile
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import IO

from nodeyard.client.errors import CommandFailed
from nodeyard.client.process import RemoteProcess
from nodeyard.client.tar_extraction import unpack
from nodeyard.util import state_files
from nodeyard.util.text import printable
from nodeyard.wire import exec_channel

Start = Callable[[Sequence[str]], RemoteProcess]

log = logging.getLogger("nodeyard.client")

# The path is passed as an argument, so the shell expands nothing. Only a leading ~ is special.
_PATH = 'case $1 in "~" | "~/"*) p=$HOME${1#"~"} ;; /*) p=$1 ;; *) p=./$1 ;; esac; '
_IS_DIRECTORY = 'test -d "$p"'
_UNPACK = 'mkdir -p {options} "$p" && cd "$p" && exec tar -xof -'
# If the source is a symbolic link, the node follows it, so no archive starts with a link.
_PACK = """
export LC_ALL=C
if [ -d "$p" ]; then cd "$p" && exec tar -cf - .; exit; fi
cd "${p%/*}/" && exec tar -chf - "./${p##*/}"
"""
_HARMLESS = ("file changed as we read it", "File removed before we read it", "socket ignored")


def copy_in(start: Start, source: str, target: str) -> None:
    name = _base_name(source)
    if target.endswith("/") or _run(start, _IS_DIRECTORY, target)[0] == 0:
        folder = target
    else:
        folder, name = posixpath.split(target)
    root = Path(source).resolve(strict=True)
    restricted: list[tarfile.TarInfo] = []

    def select(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
        path = root / os.path.relpath(member.name, name)
        if member.isdir() and path != root and state_files.is_state_dir(path):
            log.warning("%s was not copied, since it holds a server's token and store", path)
            return None
        if member.isdir() and member.mode & 0o755 != 0o755:
            restricted.append(unlocked := copy.copy(member))
            unlocked.mode |= stat.S_IRWXU
        return member

    # When only the contents are sent, an existing target directory keeps its mode.
    tops = {name: root} if name != "." else {f"./{each.name}": each for each in root.iterdir()}
    is_private = name == "." and not root.stat().st_mode & 0o077
    script = _UNPACK.format(options="-m 700" if is_private else "")
    with tempfile.TemporaryFile() as archive, io.BytesIO() as directories:
        with tarfile.open(fileobj=archive, mode="w", format=tarfile.GNU_FORMAT) as tar:
            for top, path in sorted(tops.items()):
                tar.add(path, arcname=top, filter=select)
        with tarfile.open(fileobj=directories, mode="w", format=tarfile.GNU_FORMAT) as tar:
            for member in restricted:
                tar.addfile(member)
        # tar sets an existing directory's mode only after filling it. That is too late for one that
        # must be private, or that an earlier copy left read-only, so those are sent first.
        for part in (directories, archive) if restricted else (archive,):
            part.seek(0)
            status, stderr_lines = _run(start, script, folder or ".", stdin=part)
            if status:
                cause = _cause(status, stderr_lines)
                raise CommandFailed(f"could not copy {source} to the node: {cause}")


def copy_out(start: Start, source: str, target: str) -> None:
    """Copy every file that can be read, and then raise CommandFailed if any could not."""
    into = target.endswith("/") or os.path.isdir(target)
    name, failure = _base_name(source), f"could not copy {source} from the node"
    with tempfile.TemporaryFile() as archive:
        status, stderr_lines = _run(start, _PACK, source, stdout=archive)
        if archive.tell():
            archive.seek(0)
            try:
                path = Path(target, name) if into else Path(target)
                unpack(archive, path, contents_only=name == ".")
            except (tarfile.TarError, ValueError, KeyError, OSError) as error:
                raise CommandFailed(f"{failure}: {printable(str(error))}") from None
    serious = [line for line in stderr_lines if not line.endswith(_HARMLESS)]
    # A tar that was killed may have made a harmless complaint first.
    if status > 1 or (status and (serious or not stderr_lines)):
        raise CommandFailed(f"{failure}: {_cause(status, serious)}")
    for line in stderr_lines if status else ():
        log.warning("while copying %s: %s", source, printable(line))


def _base_name(source: str) -> str:
    name = posixpath.basename(source.rstrip("/"))
    return "." if name in ("", "..", "~") else name


def _run(
    start: Start,
    script: str,
    path: str,
    stdin: IO[bytes] | None = None,
    stdout: IO[bytes] | None = None,
) -> tuple[int, list[str]]:
    """Return the exit status, and the lines of stderr."""
    errors = io.BytesIO()
    chunks = iter(partial(stdin.read, exec_channel.CHUNK_BYTES), b"") if stdin else ()
    with start(["sh", "-c", _PATH + script, "sh", path]) as process:
        status = process.communicate(chunks, (stdout or errors).write, errors.write)
    return status, errors.getvalue().decode(errors="replace").splitlines()


def _cause(status: int, stderr_lines: list[str]) -> str:
    return printable(stderr_lines[0]) if stderr_lines else f"exit status {status}"
