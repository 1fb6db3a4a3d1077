"""The static driver, against real OpenSSH servers on loopback."""

import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from nodeyard.client import APIError
from nodeyard.testing import Server
from tests.support.processes import NODEYARD, PATIENCE, eventually, is_running, nodeyard
from tests.support.sshd import SLOW_KEY_LOOKUPS, make_key
from tests.support.static import DAEMON, Lab


@pytest.fixture
def lab(yard):
    with ExitStack() as opened:
        yield Lab(yard, opened)


def test_it_passes_the_conformance_kit_and_leaves_the_machines_as_they_were(lab):
    one, two = lab.sshd("m1"), lab.sshd("m2")
    keys = one.authorized_keys.read_text()
    yard = lab.configure({"m1": one.machine(slots=2), "m2": two.machine()})
    checked = yard.spawn("driver", "check", "lab")
    report = checked.communicate(timeout=280)[0].decode()
    assert report.endswith("32 passed, 0 failed, 18 skipped\n"), report
    assert "the driver lists no side resources" in report
    for machine in (one, two):
        assert (list(machine.nodes.iterdir()), machine.authorized_keys.read_text()) == ([], keys)


def test_run_works_on_a_static_machine_and_cleans_up(lab):
    machine = lab.sshd()
    yard = lab.configure({"m1": machine.machine()})
    (yard.directory / "in").write_text("copied")
    script = f'cat; echo "$V" >&2; pwd; {DAEMON}; cp in out; sleep 1000 & exit 255'
    done = yard.cli(
        *("run", "-q", "--env", "V=a 'b' $c", "--copy-in", "in", "--copy-out", "out", "small"),
        *("--", "sh", "-c", script),
        input=b"hi\n",
        cwd=yard.directory,
        status=255,
    )
    echoed, directory, daemon = done.stdout.split()
    assert (echoed, done.stderr) == ("hi", "a 'b' $c\n")
    assert directory.startswith(str(machine.nodes))
    assert (yard.directory / "out").read_text() == "copied"
    assert not is_running(daemon)
    assert list(machine.nodes.iterdir()) == []


def test_24_commands_at_once_all_run_on_a_stock_sshd_with_slow_key_lookups(lab):
    machine, runs = lab.sshd(settings=SLOW_KEY_LOOKUPS), lab.yard.directory / "runs"
    client = lab.configure({"m1": machine.machine(slots=24)}).start().client
    nodes = [node.id for node in client.acquire({"small": 24}).nodes]
    (machine.directory / "delay").write_text("0.5")

    command = ["sh", "-c", f"echo $NODEYARD_NODE >> {runs}"]
    with ThreadPoolExecutor(24) as pool:
        assert list(pool.map(lambda node: client.run(node, command).status, nodes)) == [0] * 24
    assert sorted(runs.read_text().split()) == sorted(nodes)


def test_a_signal_reaches_the_command_through_a_jump_host(lab):
    machine, jump = lab.sshd(), lab.sshd("jump")
    yard = lab.configure({"m1": machine.machine()}, jump=jump.host())
    script = "trap 'exit 42' INT; echo up; while :; do sleep 0.1; done"
    run = yard.spawn("run", "small", "--", "sh", "-c", script)
    assert run.stdout.readline() == b"up\n"
    run.send_signal(signal.SIGINT)
    assert run.wait(PATIENCE) == 42
    assert "Accepted publickey" in (jump.directory / "log").read_text()


@pytest.mark.parametrize("impostor", ["machine", "jump host"])
def test_a_host_key_that_is_not_pinned_is_refused(lab, impostor):
    machine, jump = lab.sshd(), lab.sshd("jump")
    wrong = {"host-keys": [make_key(lab.yard.directory / "other")]}
    machines = {"m1": machine.machine(**wrong if impostor == "machine" else {})}
    yard = lab.configure(machines, jump=jump.host(**wrong if impostor != "machine" else {})).start()
    lab.alarm("is not a pinned one")
    lease = yard.client.create_lease("small")
    assert "machine m1 is down: the host key" in yard.cli("explain", lease.id).stdout
    assert "Accepted" not in (machine.directory / "log").read_text()


def test_a_leases_keys_work_until_its_release_and_slots_are_cleaned_apart(lab):
    machine = lab.sshd()
    machine.authorized_keys.write_text(
        before := machine.authorized_keys.read_text() + "# no newline"
    )
    client = lab.configure({"m1": machine.machine(slots=2)}).start().client
    keys = [lab.yard.directory / name for name in ("first", "second")]
    leases = [client.acquire("small", ssh_keys=[make_key(key)]) for key in keys]

    daemons = [int(machine.login(key, DAEMON).stdout) for key in keys]
    assert machine.login(keys[0], f"{keys[0]}.pub", "127.0.0.1:sent", program="scp").returncode == 0
    assert client.run(leases[0].nodes[0].id, ["ls"]).stdout == b"sent\n"

    client.release(leases[0].id)
    eventually(lambda: len(list(client.nodes())) == 1)
    assert [is_running(pid) for pid in daemons] == [False, True]
    assert [machine.login(key, "true").returncode for key in keys] == [255, 0]

    client.release(leases[1].id)
    lab.until_empty()
    assert not is_running(daemons[1])
    assert machine.authorized_keys.read_text() == before + "\n"


def test_work_under_a_key_that_two_leases_share_lasts_until_both_end(lab):
    machine, key = lab.sshd(), lab.yard.directory / "shared"
    client = lab.configure({"m1": machine.machine(slots=2)}).start().client
    public = make_key(key)
    first, second = (client.acquire("small", ssh_keys=[public]) for _ in range(2))
    daemon = int(machine.login(key, DAEMON).stdout)

    client.release(first.id)
    eventually(lambda: len(list(client.nodes())) == 1)
    assert is_running(daemon)
    assert (
        machine.login(key, "pwd").stdout.strip() == second.nodes[0].connection.details["directory"]
    )
    client.release(second.id)
    lab.until_empty()
    assert not is_running(daemon)


def test_installations_with_other_directories_share_a_keys_file_and_a_key_safely(lab):
    machine, key = lab.sshd(), lab.yard.directory / "shared"
    before, public = machine.authorized_keys.read_text(), make_key(key)

    def config(name):
        machines = {"m1": machine.machine(slots=4, directory=str(machine.directory / name))}
        options = {"machines": machines, "identity-file": lab.identity}
        return {
            "providers": {"lab": {"driver": "static", "options": options, "labels": {"small": {}}}}
        }

    with Server(config("a")) as first, Server(config("b")) as second, ThreadPoolExecutor() as pool:
        early, _ = pool.map(
            lambda each: each.client.acquire({"small": 4}, ssh_keys=[public]), (first, second)
        )
        assert machine.authorized_keys.read_text().count("nodeyard:") == 8
        daemon = int(machine.login(key, DAEMON).stdout)
        first.client.release(early.id)
        eventually(lambda: not list(first.client.nodes()))
        assert is_running(daemon)
        first.client.acquire({"small": 4}, ssh_keys=[make_key(key.with_name("other"))])
        list(pool.map(Server.close, (first, second)))
    assert not is_running(daemon)
    assert machine.authorized_keys.read_text() == before


def test_a_holder_who_removes_things_and_a_changed_config_do_not_defeat_the_clean_up(lab):
    machine, key = lab.sshd(), lab.yard.directory / "key"
    before = machine.authorized_keys.read_text()
    client = lab.configure({"m1": machine.machine()}).start().client
    lease = client.acquire("small", ssh_keys=[make_key(key)])
    (node,) = lease.nodes
    daemon = int(machine.login(key, f'{DAEMON}; rm -r "$PWD"').stdout)

    env = {"PATH": "/nowhere", "mark": "mine"}
    shown = client.run(node.id, ["/bin/sh", "-c", 'echo "$PWD $mark $PATH"'], env=env).stdout
    assert shown.decode() == f"{node.connection.details['directory']} mine /nowhere\n"

    lab.configure({"m1": machine.machine(**{"authorized-keys": "elsewhere"})}).reload()
    # In one step, since a check creates its lock file again in a directory that is being emptied.
    machine.nodes.parent.rename(machine.home / "aside")
    client.release(lease.id)
    lab.until_empty()
    assert (is_running(daemon), machine.authorized_keys.read_text()) == (False, before)


def test_a_node_of_another_machine_with_the_same_home_takes_no_slot_here(lab):
    machine = lab.sshd()
    theirs = machine.nodes / "nodeyard-other-1"
    theirs.mkdir(parents=True)
    (theirs / "host").write_text("another-machine\n")
    lab.configure({"m1": machine.machine()}).cli(
        "run", "--queue-timeout", "30s", "small", "--", "true"
    )
    assert list(machine.nodes.iterdir()) == [theirs]


def test_a_long_clean_up_keeps_nobody_from_another_slot(lab):
    machine, began, go_on = lab.sshd(), lab.yard.directory / "began", lab.yard.directory / "go-on"
    # The last `sleep` is left behind, with the command's output still open.
    cleanup = f"touch {began}; until [ -e {go_on} ]; do sleep 0.1; done; sleep 30 &"
    options = {"cleanup": cleanup, "cleanup-timeout": "25s"}
    client = lab.configure({"m1": machine.machine(slots=2)}, **options).start().client
    first = client.acquire("small")
    client.release(first.id)
    eventually(began.exists)

    client.acquire("small")
    assert client.get_node(first.nodes[0].id).state == "deleting"
    go_on.touch()
    eventually(lambda: len(list(client.nodes())) == 1)
    assert "quarantined" not in lab.yard.log


def test_a_machine_is_quarantined_while_its_cleanup_fails(lab):
    machine, dirty = lab.sshd(), lab.yard.directory / "dirty"
    cleanup = f"if [ -e {dirty} ]; then echo the disk is stuck; exit 3; fi"
    yard = lab.configure({"m1": machine.machine(slots=2)}, cleanup=cleanup).start()
    lease = yard.client.acquire("small")
    dirty.touch()
    yard.client.release(lease.id)

    cause = "machine m1 is quarantined: the cleanup command exited with status 3: the disk is stuck"
    lab.alarm(cause)
    waiting = yard.client.create_lease("small", wait=1)
    assert waiting.state == "pending"
    assert cause in yard.cli("explain", waiting.id).stdout

    dirty.unlink()
    assert yard.client.get_lease(waiting.id, wait=PATIENCE).state == "active"


def test_an_unhealthy_machine_gets_no_new_node_and_keeps_its_holders(lab):
    machine, sick = lab.sshd(), lab.yard.directory / "sick"
    options = {"health-check": f"test ! -e {sick}"}
    client = lab.configure({"m1": machine.machine(slots=2)}, **options).start().client
    holder = client.acquire("small")
    sick.touch()
    lab.alarm("machine m1 is unhealthy: its health check exited with status 1")
    waiting = client.create_lease("small", wait=1)
    assert waiting.state == "pending"
    assert client.run(holder.nodes[0].id, ["true"]).status == 0

    sick.unlink()
    assert client.get_lease(waiting.id, wait=PATIENCE).state == "active"
    assert client.get_lease(holder.id).state == "active"


def test_a_machine_that_never_answers_delays_no_other(lab):
    live = lab.sshd()
    machines = {
        "dead": lab.silent_machine(live) | {"labels": ["a", "any"]},
        "live": live.machine(labels=["b", "any"]),
    }
    # Far longer than the test may take, so any wait for the dead machine would fail it.
    patient = {"connect-timeout": "1h", "settings": {"call-timeout": "1h", "workers": 1}}
    client = lab.configure(machines, ["a", "b", "any"], **patient).start().client

    waits = client.create_lease("a")
    for label in ("b", "any"):
        with client.lease(label, queue_timeout=PATIENCE) as lease:
            assert (lease.node.host, lease.run(["true"]).status) == ("live", 0)
    assert client.get_lease(waits.id).state == "pending"
    for nodes in ("c", {"b": 2}, {"a": 1, "any": 2}):
        with pytest.raises(APIError, match="can never be served"):
            client.create_lease(nodes)


def test_a_machine_that_is_given_another_address_keeps_its_holder_and_has_room(lab):
    old, new = lab.sshd("old"), lab.sshd("new")
    client = lab.configure({"m1": old.machine()}).start().client
    first = client.acquire("small")
    lab.configure({"m1": new.machine()}).reload()
    assert client.acquire("small", queue_timeout=PATIENCE).nodes[0].host == "m1"
    assert client.run(first.nodes[0].id, ["pwd"]).stdout.startswith(bytes(old.nodes))


def test_a_lease_outlives_an_outage_and_a_restart_and_is_cleaned_when_the_machine_returns(lab):
    machine = lab.sshd()
    yard = lab.configure({"m1": machine.machine()}).start()
    lease = yard.client.acquire("small")
    daemon = int(yard.client.run(lease.nodes[0].id, ["sh", "-c", DAEMON]).stdout)

    machine.stop()
    yard.kill()
    client = yard.start().client
    lab.alarm("machine m1 is down")
    waiting = client.create_lease("small", wait=1)
    assert client.get_lease(lease.id).state == "active"
    client.release(lease.id)
    assert client.get_lease(waiting.id, wait=1).state == "pending"

    machine.start()
    assert client.get_lease(waiting.id, wait=PATIENCE).state == "active"
    assert not is_running(daemon)


def test_a_machine_that_left_the_config_still_has_its_holder_seen_out(lab):
    old, new = lab.sshd("old"), lab.sshd("new")
    client = lab.configure({"old": old.machine()}).start().client
    lease = client.acquire("small")
    lab.configure({"new": new.machine()}).reload()

    assert client.acquire("small").nodes[0].host == "new"
    daemon = int(client.run(lease.nodes[0].id, ["sh", "-c", DAEMON]).stdout)
    assert client.release(lease.id).state == "released"
    eventually(lambda: not list(old.nodes.iterdir()))
    assert not is_running(daemon)


def test_a_lost_installations_slot_stays_taken_until_it_is_purged(lab):
    machine = lab.sshd()
    yard = lab.configure({"m1": machine.machine()}).start()
    lost, node = yard.client.status().installation, yard.client.acquire("small").nodes[0]
    daemon = int(yard.client.run(node.id, ["sh", "-c", DAEMON]).stdout)
    yard.kill()
    yard.state_dir.rename(yard.directory / "lost")

    waiting = yard.start().client.create_lease("small", wait=1)
    assert (waiting.state, is_running(daemon)) == ("pending", True)
    yard.cli("provider", "purge", "lab", "--installation", lost, "--yes")
    assert not is_running(daemon)
    assert yard.client.get_lease(waiting.id, wait=PATIENCE).state == "active"


@pytest.mark.parametrize("way", ["direct", "through a jump host"])
def test_node_ssh_opens_a_shell_with_a_key_that_goes_with_the_lease(lab, way):
    machine = lab.sshd()
    before = machine.authorized_keys.read_text()
    options = {} if way == "direct" else {"jump": lab.sshd("jump").host()}
    yard = lab.configure({"m1": machine.machine()}, **options).start()
    lease = yard.client.acquire("small")
    (node,) = lease.nodes
    command = ["-c", str(yard.config), "node", "ssh", "-i", str(lab.identity), node.id]

    assert nodeyard(*command, "--", "echo", "a  $b").stdout == "a  $b\n"
    ours, theirs = os.openpty()
    with open(ours, "r+b", buffering=0) as terminal, open(theirs, "r+b", buffering=0) as line:
        shell = subprocess.Popen([*NODEYARD, *command], stdin=line, stdout=line, stderr=line)
        terminal.write(b"test -t 0 && touch interactive; exit 7\n")
        assert shell.wait(PATIENCE) == 7
    assert yard.client.run(node.id, ["ls"]).stdout == b"interactive\n"

    yard.client.release(lease.id)
    lab.until_empty()
    assert machine.authorized_keys.read_text() == before


def test_a_stack_keeps_to_its_racks_and_leaves_a_machine_that_dies(lab):
    racks = {"m1": "r1", "m2": "r2", "m3": "r2"}
    servers = {name: lab.sshd(name) for name in racks}
    machines = {name: servers[name].machine(rack=rack, slots=2) for name, rack in racks.items()}
    yard = lab.configure(machines, settings={"placement": {"dead-after": "1s"}}).start()
    eventually(lambda: [host.resources["slots"].free for host in yard.client.hosts()] == [2, 2, 2])
    (file := yard.directory / "stack.yaml").write_text(
        "name: shop\nnodes: {db: {label: small, count: 2}}\n"
        "groups: {apart: {type: diversity, level: rack, members: [db]}}\n"
    )
    yard.cli("stack", "apply", str(file))

    def serving():
        return {node.host for node in yard.client.nodes() if node.state == "in-use"}

    eventually(lambda: len(serving()) == 2)
    (doomed,) = serving() - {"m1"}
    servers[doomed].stop()
    eventually(lambda: serving() == racks.keys() - {doomed})
    servers[doomed].start()
    eventually(lambda: not list(servers[doomed].nodes.iterdir()))
