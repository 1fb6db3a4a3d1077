"""Disk images for real virtual machines."""

import fcntl
import hashlib

import platformdirs

from tests.support.installing import call
from tests.support.processes import ROOT

_BUILDER = ROOT / "tools/lab/guest-image"


def guest_image():
    """Return a Debian cloud image, which is built at first use. Its default user is `debian`."""
    cache = platformdirs.user_cache_path("nodeyard-guest", ensure_exists=True)
    image = cache / f"{hashlib.sha256(_BUILDER.read_bytes()).hexdigest()[:12]}.qcow2"
    with (cache / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not image.exists():
            call(_BUILDER, cache / "new.qcow2")
            (cache / "new.qcow2").rename(image)
    return image


def boot_sector_image(path, letter="A", *, endless=False):
    """Write a raw disk whose whole system prints a letter to the console, and then halts.

    It boots in a moment, but has no SSH. With `endless`, it prints the letter for ever.
    """
    point_at_serial_port, load_letter = b"\xba\xf8\x03", b"\xb0" + letter.encode()
    send, back_to_send, halt = b"\xee", b"\xeb\xfd", b"\xfa\xf4"
    ending = back_to_send if endless else send * 7 + halt
    code = point_at_serial_port + load_letter + send + ending
    path.write_bytes((code.ljust(510, b"\0") + b"\x55\xaa").ljust(1 << 20, b"\0"))
    return path


if __name__ == "__main__":
    print(guest_image())
