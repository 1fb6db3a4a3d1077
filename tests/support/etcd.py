"""A real etcd on loopback, installed from conda-forge at first use."""

import fcntl
import random
import signal
import socket
import subprocess
from contextlib import closing, suppress

import platformdirs

from nodeyard.store.base import StoreError
from nodeyard.store.gateway import Access, Gateway, Unreachable, encode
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
    """Below those that the kernel hands out, so that a member finds its port free on its return."""
    ports = set()
    while len(ports) < count:
        port = random.SystemRandom().randrange(24_000, 28_000)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            ports.add(port)
    return list(ports)


class Etcd:
    def __init__(self, directory, size=1, flags=(), access=None, gateway=True):
        self.directory, self.flags, self.access = directory, flags, access or Access()
        ports = free_ports(2 * size)
        self.ports, self._peers = ports[:size], [f"http://127.0.0.1:{p}" for p in ports[size:]]
        self.members, self._gateway, self._learners = {}, gateway, set()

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
                f"--initial-cluster-state={'existing' if number in self._learners else 'new'}",
                *([] if self._gateway else ["--enable-grpc-gateway=false"]),
                *self.flags,
            ]
            with (self.directory / f"m{number}.log").open("a") as log:
                self.members[number] = subprocess.Popen(command, stdout=log, stderr=log)
        eventually(self._answers)

    def add_learner(self):
        """Start one more member, which does not vote. Return its port."""
        number, (port, peer) = len(self.ports), free_ports(2)
        self.ports.append(port)
        self._peers.append(f"http://127.0.0.1:{peer}")
        self._learners.add(number)
        self._ask(0, "cluster/member/add", peerURLs=self._peers[-1:], isLearner=True)
        self.start(number)
        return port

    def kill(self, *numbers):
        for number in numbers:
            self.members[number].kill()
            self.members[number].wait()

    def freeze(self, number):
        self.members[number].send_signal(signal.SIGSTOP)

    def heal(self):
        """Wake the members that are frozen, and start those that were killed."""
        for member in self.members.values():
            member.send_signal(signal.SIGCONT)
        self.start(*(number for number, member in self.members.items() if member.poll()))

    def make_leader(self, number):
        wanted = self._ask(number, "maintenance/status")["header"]["member_id"]

        def moved():
            for each in self.members:
                with suppress(StoreError):  # all but the leader refuse
                    self._ask(each, "maintenance/transfer-leadership", targetID=wanted)
            return self._ask(number, "maintenance/status").get("leader") == wanted

        eventually(moved)

    def _ask(self, number, path, **body):
        with closing(Gateway(f"etcd://127.0.0.1:{self.ports[number]}", self.access)) as gateway:
            return gateway.call(path, body)

    def _answers(self):
        for number, member in self.members.items():
            assert member.poll() is None, (self.directory / f"m{number}.log").read_text()
            try:
                local = number in self._learners
                self._ask(number, "kv/range", key=encode(b"probe"), serializable=local)
            except Unreachable:
                return False
            except StoreError:
                return not self._gateway
        return True
