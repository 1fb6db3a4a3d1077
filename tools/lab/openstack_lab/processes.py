"""The record of the lab's processes, by which a later command finds and ends them."""

import os
import signal
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from openstack_lab.errors import LabError

_STORES = ("mariadb", "rabbitmq")


@dataclass(frozen=True, slots=True)
class Processes:
    directory: Path

    def names(self) -> list[str]:
        return sorted(path.stem for path in self.directory.glob("run/*.pid"))

    def record(self, name: str, pid: int) -> None:
        self._file(name).parent.mkdir(exist_ok=True)
        self._file(name).write_text(f"{pid} {_birth(pid)}\n")

    def forget(self, name: str) -> None:
        self._file(name).unlink()

    def find(self, name: str) -> int | None:
        """Return the process's id if it is alive."""
        try:
            pid, birth = self._file(name).read_text().split()
        except (FileNotFoundError, ValueError):
            return None
        return int(pid) if _birth(int(pid)) == birth else None

    def stop_all(self) -> None:
        """Kill the OpenStack services, which keep no state; let the stores close their files."""
        self._signal([name for name in self.names() if name not in _STORES], signal.SIGKILL, 10)
        self._signal(_STORES, signal.SIGTERM, 30)
        self._signal(_STORES, signal.SIGKILL, 30)
        for name in self.names():
            if self.find(name):
                raise LabError(f"{name} did not stop")
            self.forget(name)

    def _signal(self, names: Sequence[str], number: signal.Signals, wait_seconds: float) -> None:
        for pid in filter(None, map(self.find, names)):
            with suppress(ProcessLookupError):
                os.killpg(pid, number)
        deadline = time.monotonic() + wait_seconds
        while any(map(self.find, names)) and time.monotonic() < deadline:
            time.sleep(0.1)

    def _file(self, name: str) -> Path:
        return self.directory / "run" / f"{name}.pid"


def _birth(pid: int) -> str | None:
    """What tells a live process from a later one with the same id."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return None
    state, start_time = fields[0], fields[19]
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return None if state == "Z" else f"{boot}/{start_time}"
