"""Copying files to and from a node, as a tar stream through a command.

The node needs `sh` and `tar`. As with `cp -r`, a target that is a directory, or ends in a slash,
receives the source under its own name; and a source that ends in `.` stands for its contents.
"""

import io
import logging
import os
import posixpath
import tarfile
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO

from nodeyard import channel, statedir
from nodeyard.client.errors import CommandFailed
from nodeyard.client.process import RemoteProcess
from nodeyard.client.unpacking import unpack
from nodeyard.text import printable

Start = Callable[[Sequence[str]], RemoteProcess]

log = logging.getLogger("nodeyard.client")

# Paths are arguments, so they stay text; only a leading ~ means something.
_PATH = 'case $1 in "~" | "~/"*) p=$HOME${1#"~"} ;; /*) p=$1 ;; *) p=./$1 ;; esac; '
_IS_DIRECTORY = 'test -d "$p"'
_UNPACK = 'mkdir -p "$p" && cd "$p" && exec tar -xof -'
# A link that was named is followed on the node, so the archive never starts with one.
_PACK = """
export LC_ALL=C
if [ -d "$p" ]; then cd "$p" && exec tar -cf - .; exit; fi
cd "${p%/*}/" && exec tar -chf - "./${p##*/}"
"""
_HARMLESS = ("file changed as we read it", "File removed before we read it", "socket ignored")


def copy_in(start: Start, source: str, target: str) -> None:
    name = _own_name(source)
    if target.endswith("/") or _run(start, _IS_DIRECTORY, target)[0] == 0:
        folder = target
    else:
        folder, name = posixpath.split(target)
    root = Path(source).resolve(strict=True)

    def without_state(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
        path = root / os.path.relpath(member.name, name)
        if member.isdir() and path != root and statedir.is_state_dir(path):
            log.warning("%s was not copied, since it holds a server's token and store", path)
            return None
        return member

    with tempfile.TemporaryFile() as archive:
        with tarfile.open(fileobj=archive, mode="w", format=tarfile.GNU_FORMAT) as tar:
            tar.add(root, arcname=name, filter=without_state)
        archive.seek(0)
        status, complaints = _run(start, _UNPACK, folder or ".", stdin=archive)
    if status:
        raise CommandFailed(f"could not copy {source} to the node: {_cause(status, complaints)}")


def copy_out(start: Start, source: str, target: str) -> None:
    """Copy all that can be read, and only then raise for what cannot."""
    into = target.endswith("/") or os.path.isdir(target)
    failure = f"could not copy {source} from the node"
    with tempfile.TemporaryFile() as archive:
        status, complaints = _run(start, _PACK, source, stdout=archive)
        if archive.tell():
            archive.seek(0)
            try:
                unpack(archive, Path(target, _own_name(source)) if into else Path(target))
            except (tarfile.TarError, ValueError, KeyError, OSError) as error:
                raise CommandFailed(f"{failure}: {printable(str(error))}") from None
    serious = [line for line in complaints if not line.endswith(_HARMLESS)]
    if status and (serious or not complaints):
        raise CommandFailed(f"{failure}: {_cause(status, serious)}")
    for line in complaints if status else ():
        log.warning("while copying %s: %s", source, printable(line))


def _own_name(source: str) -> str:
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
    with start(["sh", "-c", _PATH + script, "sh", path]) as process:
        status = process.communicate(_chunks(stdin), (stdout or errors).write, errors.write)
    return status, errors.getvalue().decode(errors="replace").splitlines()


def _cause(status: int, complaints: list[str]) -> str:
    return printable(complaints[0]) if complaints else f"exit status {status}"


def _chunks(file: IO[bytes] | None) -> Iterator[bytes]:
    while file and (chunk := file.read(channel.CHUNK_BYTES)):
        yield chunk
