"""Copying files to and from a node, as a tar stream through a command.

The node needs `sh` and `tar`. As with `cp -r`, a target that is a directory, or ends in a slash,
receives the source under its own name.
"""

import io
import os
import posixpath
import shutil
import stat
import tarfile
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import IO

from nodeyard import channel
from nodeyard.client.errors import CommandFailed
from nodeyard.client.process import RemoteProcess
from nodeyard.text import printable, quote

Start = Callable[[Sequence[str]], RemoteProcess]

# Paths are arguments, so they stay text. The first form unpacks; the second only looks.
_UNPACK = 'mkdir -p -- "$1" && cd -- "$1" && exec tar -xof -'
_IS_DIRECTORY = 'test -d "$1"'
_PACK = 'cd -- "$1" && exec tar -cf - "./$2"'


def copy_in(start: Start, source: Path, target: str) -> None:
    name = os.path.basename(os.path.abspath(source))
    if target.endswith("/") or _run(start, _IS_DIRECTORY, target) == 0:
        folder = target
    else:
        folder, name = posixpath.split(target)
    with tempfile.TemporaryFile() as archive:
        with tarfile.open(fileobj=archive, mode="w", format=tarfile.GNU_FORMAT) as tar:
            tar.add(source.resolve(strict=True), arcname=name or ".")
        archive.seek(0)
        _run(start, _UNPACK, folder or ".", stdin=archive, doing=f"copy {source} to the node")


def copy_out(start: Start, source: str, target: str) -> None:
    folder, name = posixpath.split(posixpath.normpath(source))
    if name in ("", ".", ".."):
        folder, name = source, "."
    into = target.endswith("/") or os.path.isdir(target)
    with tempfile.TemporaryFile() as archive:
        doing = f"copy {source} from the node"
        _run(start, _PACK, folder or ".", name, stdout=archive, doing=doing)
        archive.seek(0)
        try:
            with tarfile.open(fileobj=archive, mode="r:") as tar:
                _extract(tar, name, Path(target, name) if into else Path(target))
        except (tarfile.TarError, ValueError, KeyError) as error:
            raise CommandFailed(f"could not {doing}: {printable(str(error))}") from None


def _run(
    start: Start,
    script: str,
    *arguments: str,
    stdin: IO[bytes] | None = None,
    stdout: IO[bytes] | None = None,
    doing: str | None = None,
) -> int:
    complaint = io.BytesIO()
    with start(["sh", "-c", script, "sh", *arguments]) as process:
        status = process.communicate(_chunks(stdin), (stdout or complaint).write, complaint.write)
    if status and doing:
        cause = complaint.getvalue().decode(errors="replace").strip().partition("\n")[0]
        raise CommandFailed(f"could not {doing}: {printable(cause) or f'exit status {status}'}")
    return status


def _chunks(file: IO[bytes] | None) -> Iterator[bytes]:
    while file and (chunk := file.read(channel.CHUNK_BYTES)):
        yield chunk


def _extract(tar: tarfile.TarFile, name: str, root: Path) -> None:
    """Unpack what a node sent, which is not trusted: nothing is written outside `root`.

    The standard library's filters for this are missing from early releases of Python 3.11.
    """
    for member in tar:
        steps = PurePosixPath(member.name).relative_to(name).parts
        if ".." in steps or steps[:1] == ("/",):
            raise ValueError(f"{quote(member.name)} leads out of the target")
        path = root
        for step in steps:
            # A root that is `.` was named by the user, who may well reach it through a link.
            if path.is_symlink() and not (path == root and name == "."):
                raise ValueError(f"{quote(member.name)} leads through a symbolic link")
            path /= step
        path.parent.mkdir(parents=True, exist_ok=True)
        if member.isdir():
            if path.is_symlink() and (steps or name != "."):
                path.unlink()
            path.mkdir(parents=True, exist_ok=True)
        elif member.issym():
            path.unlink(missing_ok=True)
            path.symlink_to(member.linkname)
        elif (member.isfile() or member.islnk()) and (content := tar.extractfile(member)):
            path.unlink(missing_ok=True)
            mode = 0o777 if member.mode & stat.S_IXUSR else 0o666
            descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, member.mode & mode)
            with open(descriptor, "wb") as file:
                shutil.copyfileobj(content, file)
            os.utime(path, (member.mtime, member.mtime))
