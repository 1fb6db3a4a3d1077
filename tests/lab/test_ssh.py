"""The SDK's defaults for SSH, as any driver inherits them, against a real server."""

import getpass
import os
import signal
import socket
from pathlib import Path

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


def sleeper(sshd, launcher):
    """Start a command, and return it with its output, its pid and its wrapper's."""
    script = "echo $$ $PPID; exec sleep 1000"
    process = launcher.execute(instance_on(sshd), Command(argv=("sh", "-c", script)))
    output = process.output()
    return process, output, *map(int, next(output)[1].split())


def parent_of(pid):
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])


@pytest.mark.parametrize("victim", ["the client", "the connection", "the wrapper"])
def test_a_session_that_is_cut_off_gives_no_status(sshd, launcher, victim):
    process, output, pid, wrapper = sleeper(sshd, launcher)
    pids = {
        "the client": process._client.process.pid,
        "the connection": parent_of(wrapper),
        "the wrapper": wrapper,
    }
    os.kill(pids[victim], signal.SIGKILL)
    eventually(lambda: not is_running(pids[victim]))
    if victim == "the wrapper":
        os.kill(pid, signal.SIGKILL)  # sshd waits for all that have its pipes
    list(output)
    if victim != "the wrapper":
        os.kill(pid, signal.SIGKILL)
    with pytest.raises(DriverError, match="was cut off"):
        process.wait()


def test_a_kill_that_did_not_reach_the_machine_is_not_the_commands_status(sshd, launcher):
    process, output, pid, _ = sleeper(sshd, launcher)
    sshd.stop()  # it takes no new login, and the session goes on
    process.signal(signal.SIGKILL)
    assert (list(output), is_running(pid)) == ([], True)
    os.kill(pid, signal.SIGKILL)
    with pytest.raises(DriverError, match="the command's result is unknown"):
        process.wait()


def listening_at(path):
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(str(path))
    listener.listen()
    listener.settimeout(60)
    return listener


def connected_to(path):
    peer = socket.socket(socket.AF_UNIX)
    peer.settimeout(60)
    peer.connect(str(path))
    return peer


@pytest.mark.parametrize("way", ["direct", "through a jump host"])
def test_a_forward_carries_each_connection_both_ways_until_it_ends(sshd, launcher, tmp_path, way):
    jump = {"jump_address": "127.0.0.1", "jump_port": str(sshd.port)}
    ssh = launcher.ssh(instance_on(sshd, details={} if way == "direct" else jump))
    path = tmp_path / "a:b 1%\\"
    with listening_at(path) as listener:
        with ssh.forward(str(path), 60) as local:
            for _ in range(2):
                with connected_to(local) as near, listener.accept()[0] as far:
                    near.sendall(b"?")
                    far.sendall(b"!")
                    assert (far.recv(1), near.recv(1)) == (b"?", b"!")
            left_open, far = connected_to(local), listener.accept()[0]
        with left_open, far:
            assert (left_open.recv(1), far.recv(1), local.parent.exists()) == (b"", b"", False)


def test_an_error_of_the_callers_own_passes_through_a_forward(sshd, launcher):
    with pytest.raises(KeyError), launcher.ssh(instance_on(sshd)).forward("/nowhere", 60):
        raise KeyError


@pytest.mark.parametrize(
    ("settings", "name", "cause"),
    [
        ("AllowStreamLocalForwarding no", "live", "sshd forbids forwarding"),
        ("AllowTcpForwarding no", "live", "sshd forbids forwarding"),
        ("", "missing", "there is no such socket"),
        ("", "stale", "nothing listens on it"),
    ],
)
def test_a_forward_that_the_machine_refuses_says_why(launcher, tmp_path, settings, name, cause):
    def greeting_from(path):
        with (
            launcher.ssh(instance_on(sshd)).forward(path, 60) as local,
            connected_to(local) as near,
        ):
            if not near.recv(1):
                raise EOFError

    sshd = Sshd(tmp_path / "machine", make_key(tmp_path / "key"), settings=settings)
    listening_at(tmp_path / "stale").close()
    try:
        with listening_at(tmp_path / "live"), pytest.raises(DriverError, match=f"\\d: {cause}"):
            greeting_from(str(tmp_path / name))
    finally:
        sshd.stop()
