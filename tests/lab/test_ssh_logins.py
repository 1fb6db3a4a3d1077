"""Logins to a real sshd that is busy, and with keys as people really have them."""

import getpass
import signal
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest

from nodeyard.sdk import SSH, AuthFailed, Command, Connection, DriverError, Rejected, ssh_login
from tests.support.installing import call
from tests.support.processes import PATIENCE, eventually
from tests.support.sshd import SLOW_KEY_LOOKUPS, Sshd, make_key


@pytest.fixture
def key(tmp_path, monkeypatch):
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    make_key(tmp_path / "key")
    return tmp_path / "key"


@pytest.fixture
def serve(tmp_path, key):
    with ExitStack() as opened:

        def serve(name="machine", settings=""):
            trusted = key.with_suffix(".pub").read_text().strip()
            server = Sshd(tmp_path / name, trusted, settings=settings)
            opened.callback(server.stop)
            return server

        yield serve


def ssh_to(machine, key, jump=None, connect_timeout=PATIENCE, **changes):
    link = {"address": "127.0.0.1", "port": machine.port, "host_keys": (machine.host_key,)}
    if jump:
        link["details"] = {
            "jump_address": "127.0.0.1",
            "jump_port": str(jump.port),
            "jump_host_keys": jump.host_key,
        }
    connection = Connection(type="ssh", user=getpass.getuser(), **link | changes)
    return SSH(connection, identity_file=key, connect_timeout=connect_timeout)


def run(ssh, script="echo ran", timeout=PATIENCE):
    return ssh.start(Command(argv=("sh", "-c", script)), timeout).collect(PATIENCE)


RAN = (0, b"ran\n", b"")


def log_of(server):
    return (server.directory / "log").read_text()


@contextmanager
def full(server):
    """Be another client, which takes the only place of a server with `MaxStartups 1`."""

    def take_place():
        other = socket.create_connection(("127.0.0.1", server.port))
        return other if other.recv(4) == b"SSH-" else other.close()

    with eventually(take_place):
        yield


def drops_by(server):
    return log_of(server).count("past MaxStartups")


ONE_PLACE = "MaxStartups 1\nLogLevel VERBOSE"


def test_many_logins_through_one_jump_host_run_once_each_and_leave_room_for_others(serve, key):
    jump, machines = serve("jump", SLOW_KEY_LOOKUPS), [serve(name) for name in "abc"]
    (jump.directory / "delay").write_text("0.3")

    def count(number):
        return run(ssh_to(machines[number % 3], key, jump), f"echo {number} >> {key}.runs", 240)

    with ThreadPoolExecutor(24) as pool:
        assert list(pool.map(count, range(24))) == [(0, b"", b"")] * 24
    assert sorted(map(int, Path(f"{key}.runs").read_text().split())) == list(range(24))
    assert drops_by(jump) == 0


@pytest.mark.parametrize("busy", ["a machine", "a jump host", "a machine behind a jump host"])
def test_a_command_and_its_signal_wait_while_other_clients_fill_sshd(serve, key, busy, monkeypatch):
    monkeypatch.setattr(ssh_login, "_SILENT_DROP_SECONDS", 0)
    server, other = serve("busy", ONE_PLACE), serve()
    ssh = {
        "a machine": ssh_to(server, key),
        "a jump host": ssh_to(other, key, server),
        "a machine behind a jump host": ssh_to(server, key, other),
    }[busy]

    def after_two_drops(action, *arguments):
        with ThreadPoolExecutor() as pool:
            with full(server):
                before, result = drops_by(server), pool.submit(action, *arguments)
                eventually(lambda: drops_by(server) >= before + 2 or result.done())
            return result.result()

    script = "trap 'exit 42' TERM; echo up; while :; do sleep 0.1; done"
    process = after_two_drops(ssh.start, Command(argv=("sh", "-c", script)), PATIENCE)
    output = process.output()
    assert next(output)[1] == b"up\n"
    after_two_drops(process.signal, signal.SIGTERM)
    list(output)
    assert process.wait() == 42


def test_an_sshd_that_stays_full_is_named_at_the_time_out(serve, key):
    machine = serve(settings=ONE_PLACE)
    with full(machine), pytest.raises(TimeoutError, match="sshd kept answering"):
        run(ssh_to(machine, key), timeout=12)


@contextmanager
def port_that(act):
    """Yield a port on which `act` gets each connection."""

    def accept():
        with suppress(OSError):
            while True:
                act(listener.accept()[0])

    with socket.create_server(("127.0.0.1", 0)) as listener:
        (thread := threading.Thread(target=accept)).start()
        try:
            yield listener.getsockname()[1]
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            thread.join()


@pytest.mark.parametrize("way", ["direct", "through a jump host"])
def test_a_port_that_closes_without_a_word_is_tried_again_only_briefly(serve, key, way):
    machine, calls = serve(), []
    with port_that(lambda peer: calls.append(peer.close())) as port:
        ssh = ssh_to(machine, key, None if way == "direct" else machine, port=port)
        # The time-out is longer than the test may take.
        with pytest.raises(DriverError, match=f"port {port}: .*(Connection|Broken pipe)"):
            run(ssh, timeout=3600)
    assert len(calls) > 1


def test_silent_machines_delay_no_other_behind_the_same_jump_host(serve, key):
    machine, jump, peers = serve(), serve("jump"), []
    with ThreadPoolExecutor(8) as pool, port_that(peers.append) as port:
        silent = ssh_to(machine, key, jump, connect_timeout=3600, port=port)
        logins = [pool.submit(run, silent, timeout=3600) for _ in range(8)]
        eventually(lambda: len(peers) == 8)
        assert run(ssh_to(machine, key, jump), timeout=3600) == RAN
        assert not any(login.done() for login in logins)
        for peer in peers:
            peer.close()


def test_a_session_that_ends_like_a_dropped_login_is_not_started_again(serve, key):
    script = f"echo >> {key}.runs; echo Connection closed by remote host >&2"
    machine = serve(settings=f"ForceCommand {script}; echo Please go away")
    with pytest.raises(DriverError, match="Please go away"):
        run(ssh_to(machine, key))
    assert Path(f"{key}.runs").read_text() == "\n"


def test_a_jump_host_that_forbids_forwarding_is_named(serve, key):
    with pytest.raises(Rejected, match="the jump host forbids forwarding"):
        run(ssh_to(serve(), key, serve("jump", "AllowTcpForwarding no")))


def test_a_jump_host_that_refuses_the_key_is_named(serve, key):
    (jump := serve("jump")).authorized_keys.write_text("")
    with pytest.raises(AuthFailed, match=f"Permission denied.*the jump host .* port {jump.port}"):
        run(ssh_to(serve(), key, jump))


def test_a_key_that_ssh_cannot_use_is_named_even_while_the_machine_is_down(serve, key):
    ssh = ssh_to(machine := serve(), key)
    key.chmod(0o644)
    with pytest.raises(Rejected, match="chmod 600"):
        run(ssh)
    machine.stop()
    with pytest.raises(Rejected, match="chmod 600"):
        run(ssh)


def test_a_locked_key_or_its_public_half_works_through_the_agent(serve, key, monkeypatch):
    machine, agent_socket = serve(), key.with_name("agent")
    monkeypatch.setenv("SSH_AUTH_SOCK", str(agent_socket))
    with subprocess.Popen(["ssh-agent", "-Da", agent_socket], stdout=subprocess.DEVNULL) as agent:
        try:
            # The socket's file exists before the agent listens on it.
            eventually(lambda: subprocess.call(["ssh-add", key]) == 0)
            call("ssh-keygen", "-p", "-a", "1", "-N", "a passphrase", "-f", key)
            logins = [ssh_to(machine, file) for file in (key, key.with_suffix(".pub"))]
            assert [run(ssh) for ssh in logins] == [RAN, RAN]
            machine.authorized_keys.write_text("")
            for ssh in logins:
                with pytest.raises(AuthFailed, match="Permission denied"):
                    run(ssh)
        finally:
            agent.terminate()


def test_a_user_certificate_works_and_its_expiry_is_shown(serve, key):
    machine, authority = serve(), key.with_name("authority")
    machine.authorized_keys.write_text(f"cert-authority {make_key(authority)}\n")
    sign = ("ssh-keygen", "-s", authority, "-I", "test", "-n", getpass.getuser())
    call(*sign, f"{key}.pub")
    assert run(ssh_to(machine, key)) == RAN
    call(*sign, "-V", "20200101:20200102", f"{key}.pub")
    with pytest.raises(AuthFailed, match=r"certificate is valid from 2020-01-01.* to 2020-01-02"):
        run(ssh_to(machine, key))


def test_an_authority_vouches_only_for_the_names_in_a_host_certificate(serve, key):
    authority, host_key = key.with_name("authority"), key.with_name("certified")
    trust = (f"@cert-authority *.example.com {make_key(authority)}",)
    make_key(host_key)
    call("ssh-keygen", "-s", authority, "-I", "test", "-h", "-n", "127.0.0.1", f"{host_key}.pub")
    machine = serve(settings=f"HostKey {host_key}\nHostCertificate {host_key}-cert.pub")
    assert run(ssh_to(machine, key, host_keys=trust)) == RAN
    all_pub_files = tuple(Path(f"{host_key}{end}").read_text() for end in ("-cert.pub", ".pub"))
    assert run(ssh_to(machine, key, host_keys=all_pub_files)) == RAN
    with pytest.raises(AuthFailed, match=r"not a pinned one.*not a listed principal"):
        run(ssh_to(machine, key, host_keys=trust, address="localhost"))
    with pytest.raises(AuthFailed, match="not a pinned one"):
        run(ssh_to(serve("uncertified"), key, host_keys=trust))


def test_a_hashed_known_hosts_line_and_an_ipv6_address_work(serve, key):
    machine = serve()
    line = call("ssh-keyscan", "-H", "-t", "ed25519", "-p", machine.port, "127.0.0.1")
    keys = tuple(each for each in line.splitlines() if each.startswith("|1|"))
    assert len(keys) == 1
    for jump in (None, machine):
        assert run(ssh_to(machine, key, jump, address="::ffff:127.0.0.1", host_keys=keys)) == RAN
