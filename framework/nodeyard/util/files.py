"""Private and crash-safe file writes, file locks, and safe removal of directory trees."""

import errno
import fcntl
import os
import stat
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple, TextIO

_DIRECTORY = os.O_RDONLY | os.O_DIRECTORY


def private(name: str, flags: int) -> int:
    """An `opener` for a file that only its owner may read."""
    return os.open(name, flags, 0o600)


def try_lock(file: int | IO[str], kind: int = fcntl.LOCK_EX) -> bool:
    """Take a lock on an open file without waiting. Return False if a conflicting lock is held."""
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def sync_folder(folder: Path) -> None:
    """Flush a folder's entries to disk, which syncing a new file in it does not do."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def replacing(path: Path) -> Iterator[TextIO]:
    """Yield a private temporary file, which replaces `path` once it is complete and on disk."""
    path = path.resolve()
    descriptor, draft = tempfile.mkstemp(".part", f".{path.name[:100]}.", path.parent)
    try:
        with open(descriptor, "w", encoding="utf-8") as file:
            yield file
            file.flush()
            os.fsync(descriptor)
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)
    sync_folder(path.parent)


class MountsRemain(OSError):
    """A tree was removed except for its mount points and the directories that lead to them."""

    def __init__(self, paths: Sequence[Path]) -> None:
        super().__init__(f"something is still mounted on {', '.join(map(str, paths))}")
        self.paths = paths


def remove_tree(path: Path) -> None:
    """Remove `path` and all below it, at any depth and whatever the directories' modes.

    It follows no symbolic link and enters no mount, not even a bind mount from the same file
    system. It removes all that it can before it raises: `MountsRemain` if it met mounts, or else
    the first other `OSError`. It is safe to repeat.
    """
    try:
        here = os.open(path.parent, _DIRECTORY)
    except FileNotFoundError:
        return
    # Only one directory is open at a time, so no limit on descriptors or on paths is reached.
    levels = [_Level("", os.fstat(here), [path.name])]
    mounts: list[Path] = []
    failure: OSError | None = None
    try:
        while len(levels) > 1 or levels[0].entries:
            if is_emptied := not levels[-1].entries:
                name, here = levels.pop().name, _move(here, "..")
                if not os.path.samestat(os.fstat(here), levels[-1].status):
                    raise OSError(f"a directory in {path} was moved while it was being removed")
            else:
                name = levels[-1].entries.pop()
            try:
                if _remove_entry(here, name, must_be_empty=is_emptied):
                    continue
                here = _enter(here, name)
            except OSError as error:
                if error.errno == errno.EBUSY:
                    mounts.append(path.parent.joinpath(*(level.name for level in levels), name))
                failure = failure or error
            else:
                levels.append(_Level(name, os.fstat(here), os.listdir(here)))
    finally:
        os.close(here)
    if failure:
        raise MountsRemain(mounts) if mounts else failure


class _Level(NamedTuple):
    name: str
    status: os.stat_result
    entries: list[str]
    """The names in this directory that are still to be removed."""


def _move(here: int, name: str) -> int:
    there = os.open(name, _DIRECTORY | os.O_NOFOLLOW, dir_fd=here)
    os.close(here)
    return there


def _enter(here: int, name: str) -> int:
    if os.lstat(name, dir_fd=here).st_mode & stat.S_IRWXU != stat.S_IRWXU:
        with suppress(PermissionError):  # another user's directory may still let us in
            os.chmod(name, stat.S_IRWXU, dir_fd=here)
    return _move(here, name)


def _remove_entry(directory: int, name: str, *, must_be_empty: bool) -> bool:
    """Remove one entry, or return False for a non-empty directory. A mount point raises EBUSY.

    The kernel checks for a mount first, so a directory that it reports as not empty is safe to
    enter. Comparing device numbers would miss a bind mount from the same file system.
    """
    try:
        # Avoid stat, which would hang on a network mount whose server is dead.
        try:
            os.rmdir(name, dir_fd=directory)
        except NotADirectoryError:
            os.unlink(name, dir_fd=directory)
    except FileNotFoundError:
        pass
    except OSError as error:
        if must_be_empty or error.errno != errno.ENOTEMPTY:
            raise
        return False
    return True
