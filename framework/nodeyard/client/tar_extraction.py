"""Extracting an untrusted tar archive from a node.

Nothing is written or hard-linked outside the target, and no file is ever open to more users than it
was on the node. The standard library's extraction filters are missing before Python 3.11.4.
"""

import os
import shutil
import stat
import tarfile
from pathlib import Path, PurePosixPath
from typing import IO

from nodeyard.util.text import quote


def unpack(archive: IO[bytes], target: Path, *, contents_only: bool = False) -> None:
    """Make `target` a copy of the archive's one file, or of its directory `.`.

    The user chose `target`, so it may be a link or a device. Below it, no link is followed. With
    `contents_only`, a directory that is already at `target` keeps its mode.
    """
    with tarfile.open(fileobj=archive, mode="r:") as tar:
        if (first := tar.next()) is None:
            return
        if first.isfile():
            target.parent.mkdir(parents=True, exist_ok=True)
            _write_into(tar, first, target)
            return
        if not first.isdir() or first.name != ".":
            raise ValueError("it is neither a file nor a directory")
        if target.exists() and not target.is_dir():
            raise ValueError(f"it is a directory, and {target} is not")
        target.parent.mkdir(parents=True, exist_ok=True)
        tree = _Tree(tar, target)
        try:
            if not (contents_only and target.exists()):
                tree.make_directory(target, first.mode)
            for member in tar:
                if member is not first:
                    tree.place(member)
        finally:
            tree.lock_directories()


class _Tree:
    """A directory that is being unpacked."""

    def __init__(self, tar: tarfile.TarFile, root: Path) -> None:
        self._tar, self._root = tar, root
        self._files: set[Path] = set()
        """The files extracted from this archive. A hard link may point only to one of them."""
        self._devices: set[Path] = set()
        """The devices and pipes, which are left out."""
        self._final_modes: dict[Path, int] = {}
        """The modes to set at the end, on directories whose owner needs more access until then."""

    def place(self, member: tarfile.TarInfo) -> None:
        path = self._path_of(member.name)
        if not path.parent.exists():
            raise ValueError(f"{quote(member.name)} was sent without its directory")
        if member.isdir():
            _existing_mode(path, stat.S_IFDIR)
            self.make_directory(path, member.mode)
        elif member.issym():
            self._make_symlink(path, member.linkname)
        elif member.islnk():
            self._make_hard_link(path, member)
        elif member.isfile():
            self._make_file(path, member)
        else:
            self._devices.add(path)

    def make_directory(self, path: Path, sent: int) -> None:
        if path.exists():
            present = stat.S_IMODE(path.stat().st_mode)
            final = _narrowed(self._final_modes.get(path, present), sent, needed=0o5)
        else:
            # The kernel applies the umask, and passes on the parent's group.
            path.mkdir(sent & 0o1777 | stat.S_IRWXU)
            present = stat.S_IMODE(path.stat().st_mode)
            final = present & (sent | ~stat.S_IRWXU)
        if present != final | stat.S_IRWXU:
            path.chmod(final | stat.S_IRWXU)
        if final != final | stat.S_IRWXU:
            self._final_modes[path] = final

    def lock_directories(self) -> None:
        for path in sorted(self._final_modes, reverse=True):  # each before its parent
            path.chmod(self._final_modes[path])

    def _path_of(self, text: str) -> Path:
        name, path = PurePosixPath(text), self._root
        if name.is_absolute() or ".." in name.parts or not name.parts:
            raise ValueError(f"{quote(text)} leads out of the target")
        for step in name.parts:
            if path != self._root and path.is_symlink():
                raise ValueError(f"{quote(text)} leads through a symbolic link")
            path /= step
        return path

    def _make_file(self, path: Path, member: tarfile.TarInfo) -> None:
        # Replace an existing file rather than overwrite it: it may have hard links elsewhere.
        _replace(self._tar, member, path, _existing_mode(path, stat.S_IFREG))
        self._files.add(path)

    def _make_symlink(self, path: Path, destination: str) -> None:
        if _existing_mode(path, stat.S_IFLNK) is not None:
            path.unlink()
        path.symlink_to(destination)
        self._files.add(path)

    def _make_hard_link(self, path: Path, member: tarfile.TarInfo) -> None:
        original = self._path_of(member.linkname)
        if original in self._devices:
            self._devices.add(path)
        elif original not in self._files or original == path:
            raise ValueError(f"{quote(member.name)} is a link to a file that was not sent")
        elif original.is_symlink():
            self._make_symlink(path, os.readlink(original))
        else:
            if (present := _existing_mode(path, stat.S_IFREG)) is not None:
                original.chmod(_narrowed(stat.S_IMODE(original.stat().st_mode), present))
                path.unlink()
            try:
                path.hardlink_to(original)
            except OSError:  # not every file system has hard links
                _replace(self._tar, member, path, None)
            self._files.add(path)


def _existing_mode(path: Path, kind: int) -> int | None:
    """Return the permissions of the entry at `path`, or None. Raise if it is of another kind."""
    if not os.path.lexists(path):
        return None
    mode = path.lstat().st_mode
    if stat.S_IFMT(mode) != kind:
        raise ValueError(f"{path} is in the way, and is of another kind")
    return mode & 0o777


def _narrowed(mode: int, sent: int, needed: int = 0o4) -> int:
    """Limit `mode`'s group and other bits to `sent`'s, where `sent` grants less than `needed`."""
    for shift in (0, 3):
        if sent >> shift & needed != needed:
            mode &= sent | ~(0o7 << shift)
    return mode


def _write_into(tar: tarfile.TarFile, member: tarfile.TarInfo, path: Path) -> None:
    if path.is_file() and not (path.is_symlink() or os.access(path, os.W_OK)):
        _replace(tar, member, path, _existing_mode(path, stat.S_IFREG))
    else:
        _write(tar, member, path, os.O_TRUNC, member.mode & 0o777)


def _replace(
    tar: tarfile.TarFile, member: tarfile.TarInfo, path: Path, present: int | None
) -> None:
    """Write a new file. `present` is the mode of the file that it replaces, if there is one."""
    if present is None:
        _write(tar, member, path, os.O_EXCL, member.mode & 0o777)
    else:
        path.unlink()
        _write(tar, member, path, os.O_EXCL, kept := _narrowed(present, member.mode))
        path.chmod(kept)  # whatever the umask is


def _write(
    tar: tarfile.TarFile, member: tarfile.TarInfo, path: Path, flags: int, mode: int
) -> None:
    if content := tar.extractfile(member):
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | flags, mode), "wb") as file:
            present = os.fstat(file.fileno()).st_mode
            if stat.S_ISREG(present) and (wanted := _narrowed(present, member.mode)) != present:
                os.fchmod(file.fileno(), stat.S_IMODE(wanted))
            shutil.copyfileobj(content, file)
