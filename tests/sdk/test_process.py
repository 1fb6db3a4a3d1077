"""No caller takes a driver's lack of a status for success."""

import threading
from types import SimpleNamespace

import pytest

from nodeyard.client import APIError
from nodeyard.runtime.drivers import image_calls
from nodeyard.sdk import Context, Driver, DriverError, NodeLauncher, Options, Process
from nodeyard.testing import Server
from tests.support.simulation import driver_with, provider


class Ended(Process):
    """A stand-in for a driver's process."""

    def __init__(self, status):
        self.status = status

    def write(self, data):
        pass

    def close_input(self):
        pass

    def output(self):
        return iter(())

    def wait(self):
        return self.status

    def signal(self, signal):
        pass


@pytest.fixture(params=[None, False, ""])
def launcher(request, tmp_path):
    class Launcher(NodeLauncher):
        launch = list_instances = None

        def execute(self, instance, command):
            return Ended(request.param)

    return Launcher(Driver(Options(), {}, Context(provider="p", state_dir=tmp_path)))


def test_an_image_does_not_pass_its_check(launcher):
    call = SimpleNamespace(instance=None, command="false", timeout=60)
    with pytest.raises(DriverError, match="as the exit status"):
        image_calls.check(launcher, call, SimpleNamespace(redact=str, text=str))


def test_keys_are_not_taken_for_installed(launcher):
    with pytest.raises(DriverError, match="as the exit status"):
        launcher.grant(None, ["ssh-ed25519 AAAA"])


def test_a_client_gets_an_error():
    drivers = {"fake": driver_with("launcher", execute=lambda *_: Ended(False))}
    with (
        Server({"providers": {"p": provider()}}, drivers=drivers) as server,
        server.client.lease("small") as lease,
        pytest.raises(APIError, match="as the exit status"),
    ):
        server.client.run(lease.node.id, ["false"])


def test_a_late_command_is_a_time_out_even_if_the_kill_is_not_confirmed():
    killed = threading.Event()

    class Unreachable(Ended):
        def signal(self, signal):
            killed.set()

        def wait(self):
            killed.wait()
            raise DriverError("cut off")

    with pytest.raises(TimeoutError):
        Unreachable(None).collect(0)
