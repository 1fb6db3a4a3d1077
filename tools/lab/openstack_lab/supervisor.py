"""Starting the lab's programs, and watching them while it comes up."""

import socket
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence

from openstack_lab.errors import LabError, logged_failure
from openstack_lab.lab import ADDRESS, Lab
from openstack_lab.processes import Processes

_SET_UP_SECONDS = 600


class Supervisor:
    """Safe to share between threads that use different names."""

    def __init__(self, lab: Lab) -> None:
        self._lab = lab
        self._processes = Processes(lab.directory)
        self._started: dict[str, subprocess.Popen[bytes]] = {}

    def start(
        self, name: str, command: Sequence[str], environment: Mapping[str, str] | None = None
    ) -> None:
        """Start a server unless it runs, and wait for its port if it has one."""
        port = self._lab.ports.get(name)
        if not self._processes.find(name):
            if port and not _is_free(port):
                raise LabError(f"port {port} ({name}) is taken")
            self._started[name] = self._spawn(name, command, environment or {})
        if port:
            self.wait(f"{name} to listen", lambda: _is_listening(port), log=name)

    def set_up(self, step: str, *commands: Sequence[str]) -> None:
        """Run the commands, unless they have already succeeded in this state directory."""
        if self._lab.is_done(step):
            return
        name = f"setup-{step}"
        for command in commands:
            try:
                status = self._spawn(name, command, {}).wait(_SET_UP_SECONDS)
            except subprocess.TimeoutExpired:
                raise logged_failure(f"gave up setting up {step}", self._lab.log(name)) from None
            self._processes.forget(name)
            if status:
                raise logged_failure(f"setting up {step} failed", self._lab.log(name))
        self._lab.mark_done(step)

    def wait(self, what: str, test: Callable[[], bool], *, log: str, seconds: float = 300) -> None:
        """Wait until the test holds. `log` names the program to blame if it never does."""
        deadline = time.monotonic() + seconds
        while not test():
            self.check()
            if time.monotonic() > deadline:
                raise logged_failure(f"gave up waiting for {what}", self._lab.log(log))
            time.sleep(0.2)

    def check(self) -> None:
        """Fail if a server that was started here has exited."""
        for name, process in self._started.copy().items():
            if (status := process.poll()) is not None:
                raise logged_failure(f"{name} exited with status {status}", self._lab.log(name))

    def _spawn(
        self, name: str, command: Sequence[str], environment: Mapping[str, str]
    ) -> subprocess.Popen[bytes]:
        """Give a program a process group of its own, and a clean environment."""
        directory = self._lab.directory
        common = {
            "PATH": f"{directory}/bin:/usr/sbin:/usr/bin:/sbin:/bin",
            "HOME": str(directory),
            "LANG": "C.UTF-8",
            "PYTHONPATH": f"{directory}/python",
            "PYTHONWARNINGS": "ignore",
            "EVENTLET_NO_GREENDNS": "yes",
        }
        with self._lab.log(name).open("ab") as log:
            process = subprocess.Popen(
                command,
                cwd=directory,
                env={**common, **environment},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                close_fds=True,  # A server would hold the caller's locks and pipes for good.
                start_new_session=True,
            )
        self._processes.record(name, process.pid)
        return process


def _is_free(port: int) -> bool:
    try:
        socket.create_server((ADDRESS, port)).close()
    except OSError:
        return False
    return True


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((ADDRESS, port)) == 0
