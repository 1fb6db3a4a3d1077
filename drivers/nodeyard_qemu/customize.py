"""Runs in a guest, as root. It waits through the snapshot, and then gives the copy an identity.

The guest's own Python runs it, which cloud-init brings along. That may be as old as 3.6.
"""

import contextlib
import fcntl
import json
import os
import select
import signal
import socket
import struct
import subprocess
import time
import tty
from pathlib import Path

_RNDADDENTROPY, _RNDRESEEDCRNG = 0x40085203, 0x5207


def _reseed(seed: bytes) -> None:
    with open("/dev/urandom", "wb") as device:
        fcntl.ioctl(device, _RNDADDENTROPY, struct.pack("ii", 8 * len(seed), len(seed)) + seed)
        fcntl.ioctl(device, _RNDRESEEDCRNG)
    with contextlib.suppress(FileNotFoundError):
        os.remove("/var/lib/systemd/random-seed")


def _set_host_name(name: str) -> None:
    hosts = Path("/etc/hosts")
    hosts.write_bytes(hosts.read_bytes().replace(socket.gethostname().encode(), name.encode()))
    socket.sethostname(name)
    Path("/etc/hostname").write_text(name + "\n")
    # At a reboot, cloud-init would take the snapshot's name from the seed.
    Path("/etc/cloud/cloud.cfg.d/99-nodeyard.cfg").write_text(f"hostname: {name}\n")


def _set_machine_id(machine_id: str) -> None:
    for file in map(Path, ("/etc/machine-id", "/var/lib/dbus/machine-id")):
        if file.exists():
            file.write_text(machine_id + "\n")


def _set_host_key(private: str, public: str) -> None:
    for old in Path("/etc/ssh").glob("ssh_host_*"):
        old.unlink()
    key = Path("/etc/ssh/ssh_host_ed25519_key")
    key.touch(0o600)
    key.write_text(private)
    key.with_suffix(".pub").write_text(public + "\n")
    # Where systemd starts an sshd for each connection, none is running.
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        os.kill(int(Path("/run/sshd.pid").read_text()), signal.SIGHUP)


def _customize(port: int) -> None:
    while not select.select([port], [], [], 0.1)[0]:
        os.write(port, b"waiting\n")
    with open(port, "rb", closefd=False) as lines:
        time.clock_settime(time.CLOCK_REALTIME, float(lines.readline()))
        identity = json.loads(lines.readline())
    _reseed(bytes.fromhex(identity["seed"]))
    _set_host_name(identity["name"])
    _set_machine_id(identity["machine_id"])
    _set_host_key(identity["private_key"], identity["public_key"])


def main() -> None:
    port = os.open("/dev/ttyS1", os.O_RDWR | os.O_NOCTTY)
    tty.setraw(port)
    if os.fork():
        return
    os.setsid()
    for stream in range(3):
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)
    try:
        _customize(port)
    except Exception as error:
        os.write(port, f"{error!r}\n".encode())
        return
    os.write(port, b"customized\n")
    # The journal is kept under the machine id.
    subprocess.call(["systemctl", "--no-block", "try-restart", "systemd-journald"])


if __name__ == "__main__":
    main()
