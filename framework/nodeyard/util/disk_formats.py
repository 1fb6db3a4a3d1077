"""Telling a disk image's format from its content."""

import os
import stat
import struct
from pathlib import Path

from nodeyard.util import limits
from nodeyard.util.units import format_size

_HEAD_BYTES, _TAIL_BYTES = 0x8006, 512
_SIGNATURES = (  # each format's name, and the offset and value of its magic bytes
    ("qcow2", 0, b"QFI\xfb"),
    ("vmdk", 0, b"KDMV"),
    ("vhdx", 0, b"vhdxfile"),
    ("vhd", 0, b"conectix"),
    ("vdi", 0x40, b"\x7f\x10\xda\xbe"),
    ("gzip", 0, b"\x1f\x8b\x08"),
    ("xz", 0, b"\xfd7zXZ\0"),
    ("zstd", 0, b"\x28\xb5\x2f\xfd"),
    ("bzip2", 4, b"1AY&SY"),
    ("zip", 0, b"PK\x03\x04"),
    ("tar", 257, b"ustar"),
    ("iso", 0x8001, b"CD001"),
)
_ARCHIVES = ("gzip", "xz", "zstd", "bzip2", "zip", "tar")


class BadImage(ValueError):
    """The file is not a usable image. The message is worded to follow the file's name."""


def check_file(path: Path, stated: str | None) -> os.stat_result:
    """Raise BadImage unless the file is a disk image, in the `stated` format if one is given."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise BadImage("is not a regular file")
        check_size(status.st_size)
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
            file.seek(max(status.st_size - _TAIL_BYTES, 0))
            tail = file.read(_TAIL_BYTES)
    except OSError as error:
        raise BadImage(f"cannot be read: {error.strerror}") from None
    matches = (name for name, offset, magic in _SIGNATURES if head.startswith(magic, offset))
    found = next(matches, "vhd" if tail.startswith(b"conectix") else "raw")
    if found in _ARCHIVES:
        raise BadImage(f"is a {found} archive; unpack it first")
    # An ISO that can boot from a disk is also a raw image.
    if stated not in (None, found) and (stated, found) != ("raw", "iso"):
        what = "has no known format's header, so it may be raw" if found == "raw" else f"is {found}"
        raise BadImage(f"{what}, but the image's format is {stated}")
    if found == "qcow2":
        _check_qcow2(head, status.st_size)
    return status


def check_size(size: int) -> None:
    if not size:
        raise BadImage("is empty")
    if size > limits.IMAGE_BYTES:
        raise BadImage(f"is larger than the limit of {format_size(limits.IMAGE_BYTES)}")


def _check_qcow2(head: bytes, size: int) -> None:
    if len(head) < 72:
        raise BadImage("is cut off inside its qcow2 header")
    backing_offset, backing_length = struct.unpack_from(">QI", head, 8)
    if 0 < backing_offset < size and 0 < backing_length < 1024:
        raise BadImage("needs a backing file; flatten it with `qemu-img convert`")
