"""Real Debian guests. One of them boots, and all the others resume from its snapshot."""

import json
import subprocess
import time
from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest

from tests.support import jobs, ports
from tests.support.etcd import Etcd
from tests.support.forges import pools
from tests.support.forges.gitea import Gitea
from tests.support.guests import guest_image
from tests.support.installing import call
from tests.support.processes import Yard, eventually
from tests.support.qemu import BOOT_SECONDS, GUEST, cut_power, leftovers, provider
from tests.support.sshd import Sshd, make_key

pytestmark = pytest.mark.timeout(2 * BOOT_SECONDS)

IDENTITY = """
hostname; cat /etc/machine-id; cut -d' ' -f1,2 /etc/ssh/ssh_host_*.pub | xargs
head -c 16 /dev/urandom | base64; date +%s
"""
PING = "timeout 4 bash -c 'head -c 4 < /dev/tcp/$0/22' {}"


def identity_of(yard, node):
    began = time.time()
    result = yard.client.run(node.id, ["sh", "-ec", IDENTITY])
    name, machine_id, host_key, random, clock = result.stdout.decode().splitlines()
    assert (name, [host_key]) == (node.instance_id, list(node.connection.host_keys))
    assert began - 5 < int(clock) < time.time() + 5
    return {name, machine_id, host_key, random}


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """Boots the label once, on a host that is reached over SSH."""
    directory = tmp_path_factory.mktemp("first")
    key, cache = directory / "key", directory / "vms"
    labels = {"vm": GUEST | {"image": str(guest_image())}}
    with ExitStack() as undo:
        undo.callback(cut_power, directory)
        host = Sshd(directory / "host", trusted := make_key(key))
        undo.callback(host.stop)
        hosts = {"one": host.host(directory=str(cache))}
        yard = undo.enter_context(closing(Yard(directory)))
        yard.configure({"lab": provider(labels, hosts=hosts, **{"identity-file": str(key)})})
        with yard.start().client.lease("vm") as lease:
            node, identity = lease.node, identity_of(yard, lease.node)
            yard.client.run(node.id, ["touch", "left-by-the-first-holder"])
        eventually(lambda: not leftovers(cache))
    assert node.connection.details["started_from"] == "image"

    def host_with_snapshot(path):
        call("cp", "-al", cache, path)
        return path

    def providers(**options):
        return {"lab": provider(labels, **{"identity-file": str(key)}, **options)}

    return SimpleNamespace(
        identity=identity,
        trusted=trusted,
        new_host=host_with_snapshot,
        providers=providers,
        configure=lambda yard, **options: yard.configure(providers(**options)),
    )


def test_each_copy_has_its_own_identity_and_reaches_only_its_own_lease(yard, first):
    directory = first.new_host(yard.directory / "host")
    first.configure(yard, directory=str(directory)).start()
    ours, theirs = (yard.client.acquire({"vm": 2}) for _ in range(2))
    nodes = [*ours.nodes, *theirs.nodes]
    assert {node.connection.details["started_from"] for node in nodes} == {"snapshot"}
    assert len(first.identity.union(*(identity_of(yard, node) for node in nodes))) == 5 * 4
    assert yard.client.run(nodes[0].id, ["ls"]).stdout == b""
    assert "resumed from a snapshot" in yard.client.node_console(nodes[0].id).text

    def answer(source, target):
        ping = PING.format(target.connection.details["lease_address"])
        return yard.client.run(source.id, ["sh", "-c", ping]).stdout

    yard.kill()
    yard.restart()
    assert answer(nodes[0], nodes[1]) == answer(nodes[3], nodes[2]) == b"SSH-"
    assert answer(nodes[0], nodes[2]) == b""
    gateway = PING.format("10.213.0.2").replace("/22", f"/{nodes[2].connection.port}")
    assert yard.client.run(nodes[0].id, ["sh", "-c", gateway]).stdout == b""

    for lease in (ours, theirs):
        yard.client.release(lease.id)
    eventually(lambda: not list(yard.client.nodes()))
    assert leftovers(directory) == []


def test_a_job_runs_on_through_a_stop_and_a_kill(yard, first):
    first.configure(yard, directory=str(first.new_host(yard.directory / "host"))).start()
    jobs.check_through_restarts(yard, "vm", BOOT_SECONDS)


def test_a_job_runs_on_through_a_failover(tmp_path, first):
    providers = first.providers(directory=str(first.new_host(tmp_path / "host")))
    with Etcd(tmp_path) as etcd:
        jobs.check_through_failover(tmp_path, etcd.url("jobs"), providers, "vm", BOOT_SECONDS)


def test_a_job_of_a_real_gitea_runs_in_a_guest(yard, first):
    directory = first.new_host(yard.directory / "host")
    with ExitStack() as undo:
        gitea = undo.enter_context(closing(Gitea()))
        command = ["python3", "-c", pools.RUNNER.read_text(), "gitea"]
        settings = pools.pool("gitea", gitea.organization("acme"), gitea.token, command=command)
        settings |= {"label": "vm", "allow-admins-only": False, "connect-timeout": "10m"}
        providers = first.providers(directory=str(directory))
        yard.configure(providers, runners={"small": settings}).start()
        gitea.push_workflow("acme", "grep -q QEMU /sys/class/dmi/id/sys_vendor")

        # The guest has no way out, so a tunnel leads from its loopback to Gitea.
        (runner,) = eventually(lambda: pools.runners(yard, "starting"), BOOT_SECONDS)
        config = yard.directory / "ssh_config"
        config.write_text(yard.cli("ssh-config", runner.node).stdout)
        forward = f"{gitea.port}:127.0.0.1:{gitea.port}"
        ssh = subprocess.Popen(["ssh", "-F", config, "-N", "-R", forward, runner.node])
        undo.enter_context(ssh)
        undo.callback(ssh.kill)

        eventually(lambda: gitea.results("acme") in (["success"], ["failure"]), BOOT_SECONDS)
        assert gitea.results("acme") == ["success"]
        eventually(lambda: not (pools.runners(yard) or leftovers(directory)), BOOT_SECONDS)
        assert gitea.runners("acme") == []


def test_a_developer_works_on_a_guest_through_the_server(yard, first):
    first.configure(yard, directory=str(first.new_host(yard.directory / "host"))).start()
    yard.client.acquire("vm", name="mybox")
    jobs.check_terminal(yard, "mybox")
    (config := yard.directory / "ssh_config").write_text(yard.cli("ssh-config").stdout)
    assert call("ssh", "-F", config, "mybox", "whoami") == "debian\n"
    ports.check_forward(yard, "mybox", ["python3", "-c", ports.ECHO_SERVER])


def test_a_job_reaches_its_peer_and_fails_with_the_cause_when_its_own_guest_dies(yard, first):
    directory = first.new_host(yard.directory / "host")
    first.configure(yard, directory=str(directory)).start()
    script = PING.format("$NODEYARD_PEERS") + "; echo; sleep 1000"
    run = yard.spawn("run", "-q", "vm:2", "--", "sh", "-c", script)
    assert run.stdout.readline() == b"SSH-\n"
    cut_power(directory / "vms")
    assert run.wait(BOOT_SECONDS) == 125
    assert b"its instance" in run.stderr.read()


def test_a_snapshot_that_cannot_be_resumed_is_given_up(yard, first):
    directory = first.new_host(yard.directory / "host")
    (state,) = directory.glob("snapshots/*/state")
    state.unlink()
    state.write_bytes(b"not a saved state")
    first.configure(yard, directory=str(directory)).start()
    lease = yard.client.create_lease("vm")

    def booting():
        return [vm for vm in directory.glob("vms/*/saved") if (vm.parent / "pid").exists()]

    assert not (eventually(booting)[0].parent / "resumed").exists()
    assert "migration" in (state.parent / "failed").read_text()
    assert any("could not resume the snapshot" in each.message for each in yard.client.events())
    yard.client.release(lease.id)


def test_a_stack_on_two_hosts_is_whole_again_after_one_dies(yard, first):
    with ExitStack() as undo:
        servers = {name: Sshd(yard.directory / name, first.trusted) for name in ("a", "b")}
        directories = {name: first.new_host(yard.directory / name / "qemu") for name in servers}
        for server in servers.values():
            undo.callback(server.stop)
        hosts = {name: servers[name].host(directory=str(directories[name])) for name in servers}
        first.configure(yard, hosts=hosts).start()
        stack = {
            "name": "shop",
            "strategy": "spread",
            "nodes": {"web": {"label": "vm", "count": 2}},
        }
        (file := yard.directory / "stack.json").write_text(json.dumps(stack))
        eventually(lambda: len(list(yard.client.hosts())) == 2)
        yard.cli("stack", "apply", file, timeout=BOOT_SECONDS)

        def serving():
            return [node for node in yard.client.nodes() if node.state == "in-use"]

        eventually(lambda: sorted(node.host for node in serving()) == ["a", "b"])
        servers["b"].stop()
        cut_power(directories["b"])
        eventually(lambda: [node.host for node in serving()] == ["a", "a"], BOOT_SECONDS)
        for node in serving():
            assert (
                yard.client.run(node.id, ["hostname"]).stdout.decode().strip() == node.instance_id
            )

        assert leftovers(directories["b"])
        servers["b"].start()
        eventually(lambda: not leftovers(directories["b"]))


def test_it_passes_the_conformance_kit(yard, first):
    directory = first.new_host(yard.directory / "host")
    first.configure(yard, directory=str(directory))
    check = yard.spawn("driver", "check", "lab", "--instances", 2)
    report = check.communicate(timeout=2 * BOOT_SECONDS)[0].decode()
    assert report.endswith("33 passed, 0 failed, 17 skipped\n"), report
    assert leftovers(directory) == []
