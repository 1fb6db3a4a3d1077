"""Jobs that outlive the server, and `nodeyard job`, on real local nodes."""

import os
import signal
import socket
import threading
import time
from contextlib import suppress
from datetime import timedelta

import pytest

from tests.support import jobs
from tests.support.gitlab import BUILD_FAILURE, Try, finish
from tests.support.processes import PATIENCE, eventually, is_running
from tests.support.teams import serve_local_nodes


def sh(script):
    return ("--", "sh", "-c", script)


class Proxy:
    """Stands between a client and the server, and can cut or freeze the connections."""

    def __init__(self, yard):
        self._target = ("127.0.0.1", yard.port)
        self._listener, self._links, self._frozen = (
            socket.create_server(("127.0.0.1", 0)),
            [],
            set(),
        )
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        for link in list(self._links):
            with suppress(OSError):
                link.shutdown(socket.SHUT_RDWR)

    def freeze(self):
        self._frozen.update(self._links)

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self.cut()
        for each in (self._listener, *self._links):
            each.close()

    def _accept(self):
        with suppress(OSError):
            while pair := (self._listener.accept()[0], socket.create_connection(self._target)):
                self._links += pair
                for ends in (pair, pair[::-1]):
                    threading.Thread(target=self._copy, args=ends, daemon=True).start()

    def _copy(self, source, target):
        with suppress(OSError):
            while data := source.recv(65536):
                if source not in self._frozen:
                    target.sendall(data)
            if source not in self._frozen:
                target.shutdown(socket.SHUT_WR)


def test_a_job_runs_on_through_a_stop_and_a_kill(yard):
    jobs.check_through_restarts(yard.local().start(), "small")
    assert yard.local_files() == []


def test_a_job_runs_on_through_a_connection_that_is_cut_or_goes_silent(yard):
    proxy = Proxy(yard.local().start())
    try:
        where = ["--url", proxy.url, "--token", yard.token]
        jobs.check_numbered_job(yard.directory, where, "small", [proxy.cut, proxy.freeze])
    finally:
        proxy.close()


def test_a_job_that_ends_while_the_server_is_down_keeps_its_result(yard):
    script = "echo $$; until [ -e go ]; do sleep 0.1; done; echo last; exit 3"
    run = yard.local().start().spawn("run", "--timeout", "8s", "small", *sh(script))
    pid = int(run.stdout.readline())
    timed_out_at = time.monotonic() + 8
    yard.kill()
    (home,) = yard.state_dir.glob("drivers/local/nodes/*")
    (home / "go").touch()
    eventually(lambda: not is_running(pid))
    assert b"waiting to attach to it again" in run.stderr.readline()
    eventually(lambda: time.monotonic() > timed_out_at)
    yard.restart()
    assert (run.communicate(timeout=PATIENCE)[0], run.returncode) == (b"last\n", 3)


def test_a_copy_that_the_server_breaks_off_is_made_again(yard):
    client = yard.local().start().client
    node = client.acquire("small").nodes[0].id
    (home,) = yard.state_dir.glob("drivers/local/nodes/*")
    with (yard.directory / "large").open("wb") as file:
        file.seek(200_000_000)
        file.write(b"the end")
    copying = yard.spawn("node", "cp", yard.directory / "large", f"{node}:")
    eventually((home / "large").exists)
    jobs.kill(yard)
    assert copying.wait(PATIENCE) == 0, copying.stderr.read()
    assert yard.client.run(node, ["tail", "-c", "+200000001", "large"]).stdout == b"the end"


def test_a_gitlab_script_runs_on_through_a_kill(yard, tmp_path):
    serve_local_nodes(yard)
    job = Try(tmp_path, {"NODEYARD_URL": yard.url, "NODEYARD_TOKEN": yard.token})
    job.call("prepare")
    stage = job.start("run", job.script("echo up; sleep 1; echo later; exit 7"), "build_script")
    assert stage.stdout.readline() == "up\n"
    jobs.kill(yard)
    # If the restart is slow, the stage also remarks that the server is out of reach.
    assert next(line for line in stage.stdout if not line.startswith("nodeyard: ")) == "later\n"
    finish(stage, BUILD_FAILURE)
    assert job.exit_code.read_text() == "7\n"


def test_a_client_gives_up_on_a_server_that_stays_away_and_ctrl_c_does_not_wait_for_it(yard):
    node = yard.local().start().client.acquire("small").nodes[0].id
    script = sh("echo up; sleep 1000")
    impatient = yard.spawn("node", "exec", "--reconnect-timeout", "1s", node, *script)
    interrupted = yard.spawn("node", "exec", node, *script)
    assert impatient.stdout.readline() == interrupted.stdout.readline() == b"up\n"
    yard.kill()
    interrupted.send_signal(signal.SIGINT)
    assert (impatient.wait(PATIENCE), interrupted.wait(PATIENCE)) == (125, 130)
    assert b"the result of job j-" in impatient.stderr.read()


def test_a_signal_that_does_not_interrupt_the_clients_wait_is_still_heeded(yard):
    node = yard.local().start().client.acquire("small").nodes[0].id
    client = yard.spawn("node", "exec", node, *sh("echo up; sleep 1000"))
    assert client.stdout.readline() == b"up\n"
    yard.kill()
    assert b"waiting to attach to it again" in client.stderr.readline()
    # Linux gives the signal to the thread that is named, so the main thread sleeps on. The same
    # happens by chance when a signal comes just before the main thread blocks.
    threads = map(int, os.listdir(f"/proc/{client.pid}/task"))
    os.kill(min(thread for thread in threads if thread != client.pid), signal.SIGTERM)
    assert client.wait(PATIENCE) == 143


def test_a_detached_job_needs_no_client_and_its_log_outlives_node_and_server(yard):
    script = "seq 3; until [ -e go ]; do sleep 0.1; done; seq 4 6; echo oops >&2; exit 7"
    options = ("--detach", "--metadata", "commit=abc")
    job = yard.local().start().cli("run", *options, "small", *sh(script)).stdout.strip()
    # So short a ttl could run out before the job has started.
    yard.client.renew(yard.client.get_job(job).lease, ttl="1s")
    following = yard.spawn("job", "logs", "--follow", job)
    assert following.stdout.readline() == b"1\n"
    jobs.kill(yard)
    assert yard.cli("job", "logs", job).stdout == "1\n2\n3\n"
    assert yard.cli("job", "list").stdout.splitlines()[1].split()[:2] == [job, "running"]

    yard.client.run(yard.client.get_job(job).node, ["touch", "go"])
    assert yard.cli("job", "wait", job, status=7).stdout.startswith(f"Job {job} failed: ")
    assert following.stdout.read() == b"2\n3\n4\n5\n6\n"
    eventually(lambda: not yard.local_files())
    jobs.stop_cleanly(yard)
    logs = yard.cli("job", "logs", job)
    assert (logs.stdout.split(), logs.stderr) == (list("123456"), "oops\n")
    shown = yard.json("job", "show", job)
    assert (shown["status"], shown["metadata"]) == (7, {"commit": "abc"})


def test_a_job_that_ends_while_the_server_is_down_has_its_real_end_time(yard):
    client, go = yard.local().start().client, yard.directory / "go"
    lease = client.acquire("small")
    job = client.start_job(lease.nodes[0].id, sh(f"until [ -e {go} ]; do sleep 0.1; done")[1:])
    yard.kill()
    go.touch()
    eventually(lambda: any(f.read_text() for f in yard.state_dir.rglob("status.0")))
    time.sleep(1)
    yard.restart()
    ended_at = yard.client.wait_for_job(job.id).ended_at
    (noticed,) = (event for event in yard.client.events() if event.kind == "job.succeeded")
    assert job.started_at <= ended_at <= noticed.time - timedelta(seconds=1)
    assert yard.client.get_lease(lease.id).state == "active"


def test_a_detached_job_can_be_cancelled_or_leave_its_node_held(yard):
    yard.local().start()
    job = yard.cli("run", "-d", "small", "--", "sleep", "1000").stdout.strip()
    assert "was cancelled: admin cancelled it" in yard.cli("job", "cancel", job).stdout
    yard.cli("job", "wait", job, status=143)
    job = yard.cli("run", "-d", "--hold-on-failure", "small", "--", "false").stdout.strip()
    assert yard.client.get_node(yard.client.wait_for_job(job).node).state == "held"


def test_a_log_cannot_steer_the_terminal_of_its_reader(yard):
    text = r"\033[31mred\033]0;title\007\n"
    job = yard.local().start().cli("run", "-d", "small", "--", "printf", text).stdout.strip()
    with jobs.in_terminal(yard, "job", "logs", "-f", job) as screen:
        assert screen.expect("\n") == "\x1b[31mred\\x1b]0;title\\x07\r"


@pytest.mark.parametrize(
    ("options", "status", "cause"),
    [
        (["-d", "--copy-out", "x", "small"], 2, "--detach leaves no client"),
        (["-d", "small"], 125, "no server is running"),
        (["--exclude", "x", "small"], 2, "apply only to --copy-in"),
        (["--copy-in", ".", "--exclude", "!x", "small"], 125, "cannot bring excluded files back"),
        (["small:0"], 2, "with a count from 1 up"),
    ],
)
def test_options_that_cannot_work_are_refused_before_a_node_is_leased(yard, options, status, cause):
    assert cause in yard.local().cli("run", *options, "--", "true", status=status).stderr
    assert not yard.state_dir.exists()
