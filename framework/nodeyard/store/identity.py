"""Telling a file from a copy of it."""

import ctypes
import os
import struct
from pathlib import Path

# From statx(2): the mask comes first in its 256 bytes, and the birth time is at offset 80.
_AT_FDCWD, _STATX_BTIME = -100, 0x800
_STATX = struct.Struct("I76xqI164x")
_LIBC = ctypes.CDLL(None)


def birth_time(path: Path) -> float | None:
    """Return when Linux made the file, if its file system records that."""
    buffer = ctypes.create_string_buffer(_STATX.size)
    if hasattr(_LIBC, "statx"):
        _LIBC.statx(_AT_FDCWD, os.fsencode(path), 0, _STATX_BTIME, buffer)
    mask, seconds, nanoseconds = _STATX.unpack(buffer.raw)
    return seconds + nanoseconds / 1e9 if mask & _STATX_BTIME else None


def fingerprint(path: Path) -> str:
    """Return an id that survives a rename, a reboot or a remount, and that differs for a copy.

    The birth time is preferred, because two new volumes often give out the same inode number.
    """
    born = birth_time(path)
    return f"inode {path.stat().st_ino}" if born is None else f"born {born:.6f}"
