"""Jobs on a driver that has only what release 0.1.0 offered, and on nodes with few programs."""

import os
import shutil
import subprocess
from contextlib import suppress

import pytest

from nodeyard.client import APIError
from nodeyard.sdk import Pipes, Process, Unsupported
from nodeyard.testing import Server
from nodeyard_fake import FakeDriver
from tests.support.processes import eventually
from tests.support.simulation import driver_with

PROGRAMS = ("cat", "dd", "head", "mkdir", "mkfifo", "mv", "rm", "wc", "setsid", "seq", "sleep")


class Child(Process):
    def __init__(self, command, env):
        self._pipes = Pipes()
        with self._pipes.connect() as streams:
            named = dict(zip(("stdin", "stdout", "stderr"), streams, strict=True))
            env = env | dict(command.env)
            self._child = subprocess.Popen(command.argv, env=env, start_new_session=True, **named)

    def write(self, data):
        self._pipes.write(data)

    def close_input(self):
        self._pipes.close_input()

    def output(self):
        return self._pipes.output()

    def wait(self):
        return status if (status := self._child.wait()) >= 0 else 128 - status

    def signal(self, signal):
        with suppress(ProcessLookupError):
            os.killpg(self._child.pid, signal)


class Node:
    """A fake node whose commands run here, with only the programs in its own `bin`."""

    def __init__(self, directory, programs, **methods):
        self.tmp, self.sessions = directory / "tmp", []
        for folder in (self.tmp, directory / "bin"):
            folder.mkdir()
        for name, program in programs.items():
            assert shutil.which(program), f"these tests need {program}"
            (directory / "bin" / name).symlink_to(shutil.which(program))
        env = {"PATH": str(directory / "bin"), "TMPDIR": str(self.tmp)}

        def execute(launcher, instance, command):
            self.sessions.append(Child(command, env))
            return self.sessions[-1]

        drivers = {"old": driver_with("launcher", FakeDriver, execute=execute, **methods)}
        config = {"providers": {"cloud": {"driver": "old", "labels": {"small": {}}}}}
        self.server = Server(config, drivers=drivers)

    def __enter__(self):
        self.client = self.server.__enter__().client
        self.id = self.client.acquire("small").nodes[0].id
        return self

    def __exit__(self, *error):
        eventually(lambda: all(each._child.poll() is not None for each in self.sessions))
        self.server.__exit__(*error)


def having(shell, *, without=()):
    return {name: name for name in PROGRAMS if name not in without} | {"sh": shell}


@pytest.mark.parametrize(
    "programs",
    [having("dash"), having("bash"), having("bash", without=["setsid"])],
    ids=["dash", "bash", "bash without setsid"],
)
def test_a_job_outlives_its_session_with_the_node(tmp_path, programs):
    script = "trap 'echo caught; exit 7' INT; seq 3; read a; echo $a; while :; do sleep 0.1; done"
    with Node(tmp_path, programs) as node, node.client.start(node.id, ["sh", "-c", script]) as job:
        output, seen = job.output(), b""
        for expected, act in (
            (b"1\n2\n3\n", lambda: (node.sessions[-1].signal(9), job.write(b"in\n"))),
            (b"1\n2\n3\nin\n", lambda: job.signal(2)),
        ):
            while seen != expected:
                seen += next(output)[1]
            act()
        assert (b"".join(data for _, data in output), job.status, job.durable) == (
            b"caught\n",
            7,
            True,
        )
        eventually(lambda: not list(node.tmp.iterdir()))


def refuse(launcher, instance):
    raise Unsupported("its containers end with their command")


@pytest.mark.parametrize(
    ("programs", "methods", "cause"),
    [
        (having("dash", without=["mkfifo"]), {}, "it lacks the program mkfifo"),
        (having("dash", without=["setsid"]), {}, "it lacks the program setsid"),
        (having("false"), {}, "its shell ended"),
        (having("dash"), {"spool_directories": lambda *_: ["/proc/x"]}, "no file can be written"),
        (having("dash"), {"spool_directories": refuse}, "its containers end with their command"),
    ],
)
def test_a_node_that_cannot_keep_a_job_says_so_and_still_runs_it(
    tmp_path, programs, methods, cause
):
    with Node(tmp_path, programs, **methods) as node:
        notices = []
        with node.client.start(node.id, ["seq", "2"], on_notice=notices.append) as job:
            assert (b"".join(data for _, data in job.output()), job.status) == (b"1\n2\n", 0)
        (notice,) = notices
        assert (job.durable, cause in notice) == (False, True), notice
        with pytest.raises(APIError, match=f"did not start: .* cannot keep a job, since {cause}"):
            node.client.start_job(node.id, ["seq", "2"])
        assert node.client.get_node(node.id).state == "in-use"


def test_such_a_driver_has_no_terminal_and_no_ports(tmp_path):
    with Node(tmp_path, having("dash")) as node:
        with pytest.raises(APIError, match="have no terminal"):
            node.client.start(node.id, ["sh"], terminal=(24, 80))
        with pytest.raises(APIError, match="cannot forward ports"):
            node.client.connect(node.id, 80)
