"""The command line."""

import fcntl
import os
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from openstack_lab import packages
from openstack_lab.config import write_clouds
from openstack_lab.errors import LabError
from openstack_lab.lab import Lab
from openstack_lab.processes import Processes
from openstack_lab.settings import Settings, state_directory
from openstack_lab.startup import bring_up

_USAGE = """\
usage: openstack-lab up | down | status | install

A real OpenStack control plane on 127.0.0.1, from Debian 12's packages (Zed):
Keystone, Glance, Placement, Neutron and Nova with three hypervisors.
Only a server of the flavor `guest` boots, in QEMU, and no packet is forwarded.
`up` starts whatever is not running and creates whatever is missing; installing
packages needs root. `install` does only that part.

  LAB_DIR        state, logs and clouds.yaml     [$TMPDIR/openstack-lab]
  LAB_WITH       any of "heat cinder swift"      [none]
  LAB_PORT       first of 15 ports               [15000; kept from the first up]
  LAB_TOKEN_TTL  token lifetime in seconds       [3600]
  LAB_PAGE_SIZE  longest page of a listing       [1000]"""


def main(arguments: Sequence[str]) -> int:
    commands = {"up": _up, "down": _down, "status": _status, "install": _install}
    command = commands.get(" ".join(arguments))
    if command is None:
        print(_USAGE, file=sys.stderr)
        return 2
    try:
        return command(state_directory(os.environ))
    except (LabError, OSError) as error:
        print(f"openstack-lab: {error}", file=sys.stderr)
        return 1


def _up(directory: Path) -> int:
    settings = Settings.read(os.environ)
    with _holding(directory):
        began = time.monotonic()
        lab = Lab.open(directory, settings)
        packages.provide(lab)
        clouds = write_clouds(lab)
        bring_up(lab)
    print(f"up in {time.monotonic() - began:.0f} s; clouds 'lab' and 'lab-admin' are in")
    print(f"OS_CLIENT_CONFIG_FILE={clouds}")
    return 0


def _install(directory: Path) -> int:
    settings = Settings.read(os.environ)
    with _holding(directory):
        packages.provide(Lab.open(directory, settings))
    return 0


def _down(directory: Path) -> int:
    if directory.exists():
        with _holding(directory):
            Processes(directory).stop_all()
    print("down")
    return 0


def _status(directory: Path) -> int:
    processes = Processes(directory)
    pids = {name: processes.find(name) for name in processes.names()}
    for name, pid in pids.items():
        print(f"{name:18}{pid or 'dead'}")
    state = "down" if not any(pids.values()) else "up" if all(pids.values()) else "degraded"
    print(state)
    return int(state != "up")


@contextmanager
def _holding(directory: Path) -> Iterator[None]:
    """Have the state directory to ourselves."""
    os.umask(0o077)  # It holds passwords.
    directory.mkdir(parents=True, exist_ok=True)
    if directory.stat().st_uid != os.getuid():
        raise LabError(f"{directory} belongs to another user")
    with (directory / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
