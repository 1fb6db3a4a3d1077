"""Jobs, terminals, ports and `ssh-config` on static nodes, against a real OpenSSH server."""

import getpass
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from nodeyard.client import APIError, LeaseFailed
from nodeyard_local import procfs
from tests.support import jobs, ports
from tests.support.processes import PATIENCE, eventually, is_running
from tests.support.sshd import make_key
from tests.support.static import Lab


@pytest.fixture
def lab(yard):
    with ExitStack() as opened:
        yield Lab(yard, opened)


@pytest.fixture
def machine(lab):
    return lab.sshd()


@pytest.fixture
def served(lab, machine):
    return lab.configure({"m1": machine.machine()}).start()


def cut_connections(machine):
    """Kill sshd's process for each connection. The listener and the jobs stay."""
    children = procfs.descendants([machine._process.pid])
    names = {pid: procfs._read(f"{pid}/comm") for pid in children}
    procfs.kill(pid for pid, name in names.items() if name.startswith(b"sshd"))


def logins(machine):
    return (machine.directory / "log").read_text().count("Accepted publickey")


def test_a_job_runs_on_through_a_stop_and_a_kill(served, machine):
    jobs.check_through_restarts(served, "small")
    assert list(machine.nodes.iterdir()) == []


def test_a_job_runs_on_while_the_server_cannot_reach_the_machine(served, lab, machine):
    def outage():
        cut_connections(machine)
        machine.stop()
        lab.alarm("machine m1 is down")
        machine.start()

    where = ["-c", served.config]
    interruptions = [lambda: cut_connections(machine), outage]
    jobs.check_numbered_job(served.directory, where, "small", interruptions)


def test_a_job_whose_machine_stays_away_fails_with_the_cause_and_is_killed_later(lab, machine):
    yard = lab.configure({"m1": machine.machine()}, settings={"unreachable-timeout": "2s"}).start()
    node = yard.client.acquire("small").nodes[0].id
    command = yard.spawn("node", "exec", node, "--", "sh", "-c", "echo $$; exec sleep 1000")
    pid = int(command.stdout.readline())
    machine._process.send_signal(signal.SIGSTOP)
    cut_connections(machine)
    machine._process.kill()
    machine._process.wait()
    assert command.wait(PATIENCE) == 125
    said = command.stderr.read().decode()
    assert f"node {node} could not be reached for 2s" in said
    assert ("Connection refused" in said, is_running(pid)) == (True, True)
    machine.start()
    eventually(lambda: not is_running(pid))


def test_commands_share_logins_up_to_the_sessions_that_sshd_allows(lab, machine):
    yard = lab.configure({"m1": machine.machine()}, **{"check-interval": "1h"}).start()
    node = yard.client.acquire("small").nodes[0].id
    before = logins(machine)
    for _ in range(5):
        assert yard.client.run(node, ["true"]).status == 0
    assert logins(machine) == before

    wait = "touch up.$$; until [ $(ls up.* | wc -l) -ge 25 ]; do sleep 0.2; done"
    with ThreadPoolExecutor(25) as pool:
        results = list(pool.map(lambda _: yard.client.run(node, ["sh", "-c", wait]), range(25)))
    assert [result.status for result in results] == [0] * 25
    assert logins(machine) - before <= 4

    yard.kill()
    eventually(lambda: not procfs.descendants([machine._process.pid]))


def test_a_machine_that_allows_one_session_for_a_login_runs_jobs_too(lab):
    yard = lab.configure({"m1": lab.sshd(settings="MaxSessions 1").machine()}).start()
    assert yard.cli("run", "small", "--", "echo", "hi").stdout == "hi\n"


def test_a_shell_has_a_real_terminal_inside_the_node(served):
    node = served.client.acquire("small").nodes[0]
    jobs.check_terminal(served, node.id)
    done = served.cli("node", "exec", "-t", node.id, "--", "pwd")
    assert done.stdout == node.connection.details["directory"] + "\r\n"


def test_a_port_is_forwarded_until_the_lease_ends(served):
    node = served.client.acquire("small").nodes[0].id
    ports.check_forward(served, node, [sys.executable, "-c", ports.ECHO_SERVER])


def test_a_machine_that_forbids_forwarding_is_named_as_the_cause(lab):
    yard = lab.configure({"m1": lab.sshd(settings="AllowTcpForwarding no").machine()}).start()
    node = yard.client.acquire("small").nodes[0].id
    with pytest.raises(APIError, match="AllowTcpForwarding"):
        yard.client.connect(node, 1)


@pytest.mark.parametrize("has_jump_host", [False, True])
def test_rsync_scp_and_ssh_reach_a_node_through_the_server(lab, machine, has_jump_host):
    jump = {"jump": lab.sshd("jump").host()} if has_jump_host else {}
    yard = lab.configure({"m1": machine.machine(slots=2)}, **jump).start()
    lease, other = yard.client.acquire("small", name="mybox"), yard.client.acquire("small")
    (config := yard.directory / "ssh_config").write_text(yard.cli("ssh-config").stdout)
    assert f"User {getpass.getuser()}" in config.read_text()
    assert yard.token not in config.read_text()

    def call(*argv, status=0):
        done = subprocess.run(
            argv, cwd=yard.directory, capture_output=True, text=True, timeout=PATIENCE, check=False
        )
        assert done.returncode == status, done.stderr
        return done.stdout + done.stderr

    (yard.directory / "src").mkdir()
    (yard.directory / "src/data").write_bytes(content := os.urandom(3_000_000))
    call("rsync", "-a", "-e", f"ssh -F {config}", "src", "mybox:")
    call("scp", "-F", config, "mybox:src/data", "back")
    assert (yard.directory / "back").read_bytes() == content
    assert yard.client.run("mybox", ["ls", "src"]).stdout == b"data\n"
    assert "src" not in call("ssh", "-F", config, other.nodes[0].id, "ls")

    (pins,) = (yard.directory / "xdg-state").rglob(f"{other.nodes[0].id}/known_hosts")
    pins.write_text(f"* {make_key(yard.directory / 'impostor')}\n")
    refusal = call("ssh", "-F", config, other.nodes[0].id, "true", status=255)
    assert "Host key verification failed" in refusal

    yard.client.release(lease.id)
    call("ssh", "-F", config, "mybox", "true", status=255)
    eventually(lambda: len(list(yard.client.nodes())) == 1)
    assert "mybox" not in yard.cli("ssh-config").stdout
    assert not list((yard.directory / "xdg-state").rglob(lease.nodes[0].id))


def test_setup_runs_before_each_holder_and_what_it_starts_ends_with_the_node(lab, machine):
    setup = 'cd "$NODEYARD_NODE_DIRECTORY/work"; sleep 1000 & echo $! > helper'
    yard = lab.configure({"m1": machine.machine()}, setup=setup).start()
    with yard.client.lease("small") as lease:
        helper = int(lease.run(["cat", "helper"]).stdout)
        assert is_running(helper)
    lab.until_empty()
    assert not is_running(helper)


def test_a_failed_setup_fails_the_launch_and_is_cleaned_up(lab, machine):
    hooks = {"setup": "echo no disk; exit 3", "cleanup": f"touch {machine.directory}/cleaned"}
    yard = lab.configure({"m1": machine.machine()}, settings={"launch-retries": 0}, **hooks).start()
    with pytest.raises(LeaseFailed, match="the setup command exited with status 3: no disk"):
        yard.client.acquire("small")
    lab.until_empty()
    assert (list(machine.nodes.iterdir()), (machine.directory / "cleaned").exists()) == ([], True)
