"""Unpacking what a node sent, which is not trusted: nothing is written outside the target.

The standard library's filters for this are missing from early releases of Python 3.11.
"""

import os
import shutil
import stat
import tarfile
from pathlib import Path, PurePosixPath
from typing import IO

from nodeyard.text import quote


def unpack(archive: IO[bytes], target: Path) -> None:
    """Make `target` a copy of the archive's one file, or of its directory `.`.

    `target` is the user's own word, so it may be a link or a device. Below it no link is followed.
    """
    with tarfile.open(fileobj=archive, mode="r:") as tar:
        if (first := tar.next()) is None:
            return
        if first.isfile():
            target.parent.mkdir(parents=True, exist_ok=True)
            _write(tar, first, target, 0)
            return
        if not first.isdir() or first.name != ".":
            raise ValueError("it is neither a file nor a directory")
        if target.exists() and not target.is_dir():
            raise ValueError(f"it is a directory, and {target} is not")
        target.mkdir(parents=True, exist_ok=True)
        for member in tar:
            if member is not first:
                _place(tar, member, _path_below(target, member))


def _path_below(root: Path, member: tarfile.TarInfo) -> Path:
    name, path = PurePosixPath(member.name), root
    if name.is_absolute() or ".." in name.parts or not name.parts:
        raise ValueError(f"{quote(member.name)} leads out of the target")
    for step in name.parts:
        if path != root and path.is_symlink():
            raise ValueError(f"{quote(member.name)} leads through a symbolic link")
        path /= step
    return path


def _place(tar: tarfile.TarFile, member: tarfile.TarInfo, path: Path) -> None:
    if not (member.isdir() or member.issym() or member.isfile() or member.islnk()):
        return  # devices and pipes
    path.parent.mkdir(parents=True, exist_ok=True)
    if os.path.lexists(path):
        same_kind = (
            stat.S_ISDIR if member.isdir() else stat.S_ISLNK if member.issym() else stat.S_ISREG
        )
        if not same_kind(path.lstat().st_mode):
            raise ValueError(f"{path} is in the way, and is of another kind")
        if member.issym() or not (member.isdir() or os.access(path, os.W_OK)):
            path.unlink()
    if member.isdir():
        path.mkdir(exist_ok=True)
    elif member.issym():
        path.symlink_to(member.linkname)
    else:
        _write(tar, member, path, os.O_NOFOLLOW)


def _write(tar: tarfile.TarFile, member: tarfile.TarInfo, path: Path, flags: int) -> None:
    """A file that is already there keeps its mode."""
    if content := tar.extractfile(member):
        descriptor = os.open(
            path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | flags, member.mode & 0o777
        )
        with open(descriptor, "wb") as file:
            shutil.copyfileobj(content, file)
