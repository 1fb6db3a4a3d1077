"""`nodeyard run` and `node exec` on real local nodes."""

import os
import random
import shlex
import shutil
import signal
import subprocess

import pytest

from nodeyard.client import APIError
from nodeyard.client.renewal import Renewal
from nodeyard_local import procfs
from nodeyard_local.machine import KEEPER_MARK, Machine
from tests.support.processes import NODEYARD, PATIENCE, ROOT, eventually, is_running, nodeyard
from tests.support.teams import as_a_user, serve_local_nodes

# It leaves a process that has escaped its session, its parent and its environment.
DAEMON = "(setsid env -i sleep 1000 </dev/null >/dev/null 2>&1 & echo $!)"


def sh(script):
    return ("--", "sh", "-c", script)


def test_the_example_config_does_the_main_job_with_no_server(yard):
    shutil.copy(ROOT / "etc/nodeyard.yaml", yard.config)
    script = f"cat; echo oops >&2; nproc; pwd; {DAEMON}; exit 7"
    done = nodeyard("run", "-c", yard.config, "-q", "small", *sh(script), input=b"hi\n", status=7)
    echoed, cores, directory, daemon = done.stdout.split()
    assert (echoed, cores, done.stderr) == ("hi", "1", "oops\n")
    assert directory.startswith(str(yard.state_dir))
    assert not is_running(daemon)
    assert yard.local_files() == []


def test_a_hosted_run_warms_no_pool_and_leaves_nothing_when_it_fails(yard):
    yard.fake(pools={"small": {"min-ready": 3}}, options={"delete-time": "0.3s"})
    yard.cli("run", "small", "--", "true", status=125)
    assert yard.instances() == []


def test_what_a_killed_hosted_run_left_is_removed_by_the_next(yard):
    first = yard.local().spawn("run", "small", *sh(f"{DAEMON}; echo $$; exec sleep 1000"))
    daemon, command = int(first.stdout.readline()), int(first.stdout.readline())
    first.kill()
    eventually(lambda: not is_running(command))
    assert is_running(daemon)

    yard.cli("run", "small", "--", "true")
    assert not is_running(daemon)
    assert yard.local_files() == []


def test_a_hosted_server_outlasts_the_runs_that_join_it_and_serves_nobody_else(yard):
    host = yard.local().spawn("run", "small", *sh("echo up; cat"))
    host.stdout.readline()
    guest = yard.spawn("run", "-q", "small", *sh("echo joined; cat"))
    eventually(lambda: len(yard.json("lease", "list")["items"]) == 2)
    assert "start `nodeyard serve`" in yard.cli("lease", "create", "small", status=1).stderr

    host.stdin.close()
    assert host.stdout.read() == b""  # it lets go of its end of a pipeline
    assert guest.communicate(b"still served", PATIENCE)[0] == b"joined\nstill served"
    assert (guest.returncode, host.wait(PATIENCE)) == (0, 0)
    assert yard.local_files() == []


def test_a_commands_own_options_are_never_taken_for_ours(yard):
    refused = yard.local().cli("run", "small", "grep", "-q", "x", "file", status=2)
    assert "then --, then the command" in refused.stderr
    assert yard.cli("run", "small", "echo", "plain").stdout == "plain\n"


def test_a_background_job_is_not_stopped_for_reading_its_terminal(yard):
    command = shlex.join(
        [*NODEYARD, "run", "-c", str(yard.local().config), "small", "--", "sleep", "1"]
    )
    ours, theirs = os.openpty()
    # With -m the shell gives the job a group of its own, and `wait` returns if the job stops.
    shell = ["setsid", "--ctty", "--wait", "bash", "-mc", f"{command} & wait $!"]
    with open(ours), open(theirs, "r+b", buffering=0) as terminal:
        done = subprocess.run(shell, stdin=terminal, stderr=terminal, timeout=PATIENCE, check=False)
    assert done.returncode == 0


def test_streams_carry_any_bytes_and_arguments_stay_text(yard):
    yard.local().start(env={"CLOUD_PASSWORD": "secret", "NODEYARD_TOKEN": "the-token"})
    how = {"env": {"NODEYARD_TOKEN": "the-token", "PASSED": "on"}}
    data = random.Random(1).randbytes(8_000_000)
    assert yard.cli("run", "small", "--", "cat", input=data, **how).raw == data

    words = ["a b", "$(x); *", "--json", "", "caf\udce9"]
    printed = yard.cli("run", "small", "--", "printf", "%s|", *words, **how).raw
    assert printed == os.fsencode("|".join(words) + "|")

    env = yard.cli("run", "--env", "A=b=c", "-e", "PASSED", "small", "--", "env", **how).stdout
    assert {"A=b=c", "PASSED=on"} <= set(env.splitlines())
    assert "secret" not in env
    assert "the-token" not in env

    missing = yard.cli("run", "small", "--", "no-such-program", status=127, **how)
    assert "cannot run 'no-such-program'" in missing.stderr
    yard.cli("run", "small", *sh("kill -9 $$"), status=137, **how)


@pytest.mark.parametrize("name", ["INT", "TERM", "HUP"])
def test_a_signal_reaches_the_command_even_behind_unread_input(yard, name):
    script = f"trap 'echo caught; exit 42' {name}; echo up; while :; do sleep 0.1; done"
    with open("/dev/zero", "rb") as endless:
        run = yard.local().spawn("run", "small", *sh(script), stdin=endless)
    assert run.stdout.readline() == b"up\n"
    run.send_signal(signal.Signals[f"SIG{name}"])
    assert run.communicate(timeout=PATIENCE)[0] == b"caught\n"
    assert run.returncode == 42
    assert yard.local_files() == []


@pytest.mark.parametrize("script", ["exec yes", "trap '' PIPE; exec yes"])
def test_a_reader_that_goes_away_ends_the_command_and_holds_nothing(yard, script):
    run = yard.local().spawn("run", "-q", "--hold-on-failure", "small", *sh(script))
    run.stdout.readline()
    run.stdout.close()
    assert run.wait(PATIENCE) == 128 + signal.SIGPIPE
    assert (run.stderr.read(), yard.local_files()) == (b"", [])


def test_a_signal_ends_a_run_whose_output_nobody_takes(yard):
    run = yard.local().spawn("run", "small", "--", "yes")
    run.stdout.readline()
    run.terminate()
    assert run.wait(PATIENCE) == 128 + signal.SIGTERM
    assert yard.local_files() == []


def test_a_third_signal_ends_a_command_that_ignores_them(yard):
    run = yard.local().spawn(
        "run", "small", *sh("trap 'echo no' INT; echo up; while :; do sleep 0.1; done")
    )
    for expected in (b"up\n", b"no\n", b"no\n"):
        assert run.stdout.readline() == expected
        run.send_signal(signal.SIGINT)
    assert run.wait(PATIENCE) == 130
    assert yard.local_files() == []


def test_a_dot_copies_the_contents_but_never_the_servers_token(yard):
    (yard.directory / "Makefile").touch()
    copies = ("--copy-in", ".", "--copy-in", "Makefile:~/other/")
    done = yard.local().cli("run", *copies, "small", *sh("ls . other"), cwd=yard.directory)
    assert done.stdout.split() == [".:", "Makefile", "nodeyard.yaml", "other", "other:", "Makefile"]
    assert "state was not copied" in done.stderr


def test_files_are_copied_in_and_out_and_a_failed_node_is_held(yard):
    yard.local().start()
    source = yard.directory / "my src"
    (source / "sub").mkdir(parents=True)
    (source / "sub/data").write_text("payload")
    (source / "job").write_text("#!/bin/sh\nmkdir out; cat */sub/data conf/x >out/result; exit 3")
    (source / "job").chmod(0o755)

    done = yard.cli(
        *("run", "--copy-in", "my src", "--copy-in", "my src/sub/data:conf/x", "--hold-on-failure"),
        *("--copy-out", "missing", "--copy-out", "out", "--copy-out", "out/result:a/renamed"),
        *("small", "--", "my src/job"),
        cwd=yard.directory,
        status=3,
    )
    for name in ("out/result", "a/renamed"):
        assert (yard.directory / name).read_text() == "payloadpayload"
    assert "could not copy missing from the node" in done.stderr

    (node,) = yard.client.nodes()
    assert (node.state, node.reason) == ("held", "my src/job exited with status 3")
    assert f"nodeyard node exec -c {yard.config} {node.id} --" in done.stderr
    assert yard.cli("node", "exec", node.id, "--", "ls", "out").stdout == "result\n"
    yard.client.delete_node(node.id)

    yard.cli("run", "--hold-on-failure", "--copy-out", "nothing", "small", "--", "true", status=125)
    eventually(lambda: not yard.local_files())
    yard.cli("run", "--copy-in", "nothing", "small", "--", "true", status=2)


def test_a_refused_hold_costs_neither_the_status_nor_the_files(yard):
    env = as_a_user(serve_local_nodes(yard))
    job = sh("echo report > out; read go; exit 3")
    options = ("--hold-on-failure", "--copy-out", "out")
    run = yard.spawn("run", *options, "small", *job, env=env, cwd=yard.directory)
    (node,) = eventually(lambda: list(yard.client.nodes(states=["in-use"])))
    yard.client.hold_node(node.id, reason="an admin's, which a user cannot change")
    _, said = run.communicate(b"go\n", timeout=PATIENCE)
    assert f"node {node.id} could not be held" in said.decode()
    assert (run.returncode, (yard.directory / "out").read_text()) == (3, "report\n")


def test_a_command_ends_with_its_lease_or_its_client(yard):
    client = yard.local().start().client
    lease = client.acquire("small", ttl="10s")
    renewal = Renewal(client, lease, on_end=print)
    renewal.start()
    node = lease.nodes[0].id
    abandoned, evicted = (
        yard.spawn("node", "exec", node, *sh("echo $$; exec sleep 1000")) for _ in "ab"
    )
    pids = [int(each.stdout.readline()) for each in (abandoned, evicted)]

    abandoned.kill()
    eventually(lambda: not is_running(pids[0]))

    client.hold_node(node, reason="so that only the lease's end can stop the command")
    renewal.stop()
    client.release(lease.id)
    assert b"the command was ended: lease" in evicted.communicate(timeout=PATIENCE)[1]
    assert evicted.returncode == 125
    eventually(lambda: not is_running(pids[1]))


def test_input_that_comes_after_the_end_costs_no_output(yard):
    client = yard.local().start().client
    node = client.acquire("small").nodes[0].id
    # More messages than the client reads ahead, and few enough for the kernel to hold.
    script = "for n in $(seq 40); do echo $n; sleep 0.01; done; touch over; exit 3"
    with client.start(node, ["sh", "-c", script]) as process:
        eventually(lambda: client.run(node, ["test", "-e", "over"]).status == 0)
        for _ in range(4):
            process.write(b"late")
            client.status()
        output = b"".join(data for _, data in process.output())
    assert (output.split()[-1], process.status) == (b"40", 3)


def test_no_command_runs_on_a_warm_node(yard):
    here = {"driver": "local", "labels": {"small": {"memory": "64MiB"}}}
    client = yard.configure({"here": here}, labels={"small": {"min-ready": 1}}).start().client
    (warm,) = eventually(lambda: list(client.nodes(states=["ready"])))
    with pytest.raises(APIError, match="is ready; only leased and held nodes can be reached"):
        client.run(warm.id, ["true"])


def test_a_node_outlives_a_crash_of_the_server_and_its_release_ends_everything(yard):
    client = yard.local().start().client
    lease = client.acquire("small", ssh_keys=["ssh-ed25519 AAAA $(reboot)"])
    node = lease.nodes[0].id
    daemon = int(client.run(node, ["sh", "-c", f"echo kept >file; {DAEMON}"]).stdout)

    yard.kill()
    client = yard.start().client

    files = client.run(node, ["cat", "file", ".ssh/authorized_keys"])
    assert files.stdout == b"kept\nssh-ed25519 AAAA $(reboot)\n"
    assert is_running(daemon)
    client.release(lease.id)
    eventually(lambda: not yard.local_files())
    assert not is_running(daemon)


def test_a_command_starts_a_local_node_that_has_stopped(yard):
    client = yard.local().start().client
    node = client.acquire("small").nodes[0].id
    yard.cli("node", "exec", node, "--", "sh", "-c", "echo kept > file")
    ((record, _),) = Machine(yard.state_dir / "drivers/local", None).nodes()
    procfs.kill(procfs.started_with(KEEPER_MARK, record.mark))
    eventually(lambda: client.get_node(node).instance_state == "stopped")
    assert yard.cli("node", "exec", node, "--", "cat", "file").stdout == "kept\n"
    eventually(lambda: client.get_node(node).instance_state == "running")
    assert client.get_lease(client.get_node(node).lease).state == "active"
