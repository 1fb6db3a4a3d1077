"""The SDK's defaults for SSH, as any driver inherits them, against a real server."""

import getpass
import signal

import pytest

from nodeyard.sdk import (
    SSH,
    AuthFailed,
    Command,
    Connection,
    Context,
    Driver,
    DriverError,
    Instance,
    NodeLauncher,
    Options,
    State,
)
from tests.support.processes import eventually, is_running
from tests.support.sshd import Sshd, make_key


@pytest.fixture
def sshd(tmp_path):
    server = Sshd(tmp_path / "machine", make_key(tmp_path / "key"))
    yield server
    server.stop()


@pytest.fixture
def launcher(tmp_path):
    class Launcher(NodeLauncher):
        launch = list_instances = None

        def ssh(self, instance):
            return SSH(instance.connection, identity_file=tmp_path / "key")

    return Launcher(Driver(Options(), {}, Context(provider="p", state_dir=tmp_path)))


def instance_on(sshd, **link):
    link = {"address": "127.0.0.1", "port": sshd.port, "user": getpass.getuser()} | link
    return Instance(id="i", tags={}, state=State.RUNNING, connection=Connection(type="ssh", **link))


def test_the_probe_passes_only_while_sshd_answers(sshd, launcher):
    jump = {
        "jump_address": "127.0.0.1",
        "jump_port": str(sshd.port),
        "jump_host_keys": sshd.host_key,
    }
    direct, behind_a_jump = instance_on(sshd), instance_on(sshd, details=jump)
    assert (launcher.probe(direct), launcher.probe(behind_a_jump)) == (True, True)
    sshd.stop()
    assert launcher.probe(direct) is False
    with pytest.raises(DriverError, match="Connection refused"):
        launcher.probe(behind_a_jump)


def test_execute_gives_the_commands_own_output_and_status(sshd, launcher):
    def run(*argv):
        return launcher.execute(instance_on(sshd), Command(argv=argv)).collect(60)

    assert run("sh", "-c", r"printf 'a\001'; printf b >&2; exit 255") == (255, b"a\x01", b"b")
    assert run("sh", "-c", "kill -9 $$") == (137, b"", b"")
    assert run("no-such-program")[0] == 127


def test_a_kill_ends_the_command_on_the_machine(sshd, launcher):
    process = launcher.execute(
        instance_on(sshd), Command(argv=("sh", "-c", "echo $$; exec sleep 1000"))
    )
    output = process.output()
    pid = int(next(output)[1])
    process.signal(signal.SIGKILL)
    assert (list(output), process.wait()) == ([], 137)
    eventually(lambda: not is_running(pid))


def test_grant_adds_each_key_once_and_as_text(sshd, launcher):
    keys = ["ssh-ed25519 AAAA $(touch pwned) 'x'", "ssh-rsa AAAB"]
    for _ in range(2):
        launcher.grant(instance_on(sshd), keys)
    assert (sshd.directory / ".ssh/authorized_keys").read_text().splitlines() == keys


def test_a_key_that_the_machine_does_not_trust_is_a_typed_error(sshd, launcher):
    sshd.authorized_keys.write_text("")
    with pytest.raises(AuthFailed, match="Permission denied"):
        launcher.execute(instance_on(sshd), Command(argv=("true",)))
