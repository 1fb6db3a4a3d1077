"""A real etcd on loopback, installed from conda-forge at first use."""

import fcntl
import signal
import socket
import subprocess
from contextlib import ExitStack, closing

import platformdirs

from nodeyard.store.base import StoreError
from nodeyard.store.gateway import Access, Gateway
from tests.support.processes import eventually


def program(name):
    tools = platformdirs.user_cache_path("nodeyard-etcd", ensure_exists=True)
    with (tools / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (tools / "complete").exists():
            create = ["micromamba", "create", "-qy", "-p", tools / "env", "--override-channels"]
            subprocess.run([*create, "-c", "conda-forge", "etcd"], check=True)
            (tools / "complete").touch()
    return tools / "env/bin" / name


def free_ports(count):
    with ExitStack() as held:
        taken = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in taken]


class Etcd:
    def __init__(self, directory, size=1, flags=(), access=None):
        self.directory, self.flags, self.access = directory, flags, access or Access()
        ports = free_ports(2 * size)
        self.ports, self._peers = ports[:size], [f"http://127.0.0.1:{p}" for p in ports[size:]]
        self.members = {}

    def __enter__(self):
        try:
            self.start(*range(len(self.ports)))
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.kill(*self.members)

    def url(self, prefix):
        return f"etcd://{','.join(f'127.0.0.1:{port}' for port in self.ports)}/{prefix}"

    def start(self, *numbers):
        cluster = ",".join(f"m{number}={peer}" for number, peer in enumerate(self._peers))
        for number in numbers:
            clients = f"{'https' if self.access.tls else 'http'}://127.0.0.1:{self.ports[number]}"
            command = [
                program("etcd"),
                f"--name=m{number}",
                f"--data-dir={self.directory}/m{number}",
                f"--listen-client-urls={clients}",
                f"--advertise-client-urls={clients}",
                f"--listen-peer-urls={self._peers[number]}",
                f"--initial-advertise-peer-urls={self._peers[number]}",
                f"--initial-cluster={cluster}",
                *self.flags,
            ]
            with (self.directory / f"m{number}.log").open("a") as log:
                self.members[number] = subprocess.Popen(command, stdout=log, stderr=log)
        eventually(self._answers)

    def kill(self, *numbers):
        for number in numbers:
            self.members[number].kill()
            self.members[number].wait()

    def freeze(self, number):
        self.members[number].send_signal(signal.SIGSTOP)

    def wake(self, number):
        self.members[number].send_signal(signal.SIGCONT)

    def _answers(self):
        with closing(Gateway(self.url("probe"), self.access)) as gateway:
            try:
                return gateway.revision()
            except StoreError:
                return None
