"""What tests of the QEMU driver share. No guest here has a way off this machine."""

import os
import signal
from contextlib import suppress
from pathlib import Path

GUEST = {"cores": 1, "memory": "512MiB", "disk": "2GiB", "user": "debian"}
BOOT_SECONDS = 600


def provider(labels, settings=None, **options):
    network = {} if "bridge" in options else {"network": "isolated"}
    return {
        "driver": "qemu",
        "idle-poll-interval": "1s",
        "placement": {"overcommit": {"cores": 4}, "dead-after": "2s"},
        "options": network | options,
        "labels": labels,
        **(settings or {}),
    }


def processes_in(directory):
    """Return the id and the name of each process that runs in or below a directory."""
    found = {}
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if Path(os.readlink(process / "cwd")).is_relative_to(directory.resolve()):
                found[int(process.name)] = (process / "comm").read_text().strip()
    return found


def cut_power(directory):
    """Kill the VMs that a test has started in its own directory."""
    for pid in processes_in(directory):
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


def leftovers(directory):
    """Return whatever VMs have left in a host's directory, apart from the cache."""
    files = [*directory.glob("vms/*"), *directory.glob("networks/*")]
    return [*files, *processes_in(directory / "vms"), *processes_in(directory / "networks")]
