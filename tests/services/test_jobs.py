"""Jobs on real local nodes, through the Python client."""

import hashlib
import os
import random
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from nodeyard.client import APIError, Client
from nodeyard.util import limits
from tests.support.processes import eventually, is_running
from tests.support.teams import as_a_user

UNTIL_GO = "until [ -e go ]; do sleep 0.1; done"


def sh(script):
    return ["sh", "-c", script]


def spool_of(yard):
    (directory,) = yard.state_dir.glob("drivers/local/spools/*/.nodeyard-job-*")
    return directory


def let_go(yard):
    """End the command's wait in UNTIL_GO."""
    (home,) = yard.state_dir.glob("drivers/local/nodes/*")
    (home / "go").touch()


def log_of(client, job, **how):
    return b"".join(part.data for part in client.job_logs(job.id, **how))


def test_any_bytes_go_through_in_both_directions(served, node):
    data = random.Random(1).randbytes(9_000_000) + b"\x01"
    result = served.client.run(node, sh("tee /dev/stderr"), input=data)
    assert (result.status, result.stdout == data, result.stderr == data) == (0, True, True)


def test_a_reply_that_ends_like_the_start_of_a_mark_is_not_held_back(served, node):
    with served.client.start(node, sh(r"printf 'a\001'; read answer")) as process:
        output, seen = process.output(), b""
        while seen != b"a\x01":
            seen += next(output)[1]


def test_a_job_finds_the_surroundings_of_a_plain_command(served, node):
    script = (
        "grep -E '^Sig(Ign|Blk)' /proc/self/status; ls /proc/$$/fd; umask; cat /dev/stdin; ls -A"
    )
    result = served.client.run(node, sh(script))
    mask = os.umask(0)
    os.umask(mask)
    _, blocked, _, ignored, *rest = result.stdout.decode().split()
    # glibc keeps signals 32 and 33 for itself. Under make they are ignored, and cannot be reset.
    assert (int(blocked, 16), int(ignored, 16) & ~(0b11 << 31)) == (0, 0)
    assert rest == ["0", "1", "2", f"{mask:04o}"]
    env = {"PATH": "/nowhere", "odd.name": "a\nb", "dir": "'$x'"}
    printed = served.client.run(node, ["/usr/bin/printenv", *env], env=env).stdout
    assert printed == b"/nowhere\na\nb\n'$x'\n"


def test_merged_streams_keep_their_order(served, node):
    with served.client.start(node, sh("echo 1; echo 2 >&2; echo 3"), merge=True) as process:
        assert b"".join(data for _, data in process.output()) == b"1\n2\n3\n"


def test_a_leftover_child_neither_delays_the_result_nor_dies_with_the_job(served, node):
    child = int(served.client.run(node, sh("sleep 1000 & echo $!")).stdout)
    eventually(lambda: not list(served.state_dir.glob("drivers/local/spools/*/.*")))
    assert is_running(child)


def test_a_job_waits_while_nobody_reads_its_output_and_loses_none(served, node):
    size = 3 * limits.SPOOL_BYTES
    with served.client.start(node, sh(f"head -c {size} /dev/zero; touch finished")) as process:
        eventually((spool_of(served) / "full1").exists)
        assert sum(file.stat().st_size for file in spool_of(served).glob("1.*")) < size / 2
        assert not list(served.state_dir.glob("drivers/local/nodes/*/finished"))
        assert sum(len(data) for _, data in process.output()) == size
    assert process.status == 0


def test_input_that_nobody_reads_does_not_pile_up_on_the_node(served, node):
    size, script = 40_000_000, f"{UNTIL_GO}; sha256sum"
    result = []
    job = threading.Thread(
        target=lambda: result.append(served.client.run(node, sh(script), input=bytes(size)))
    )
    job.start()
    pieces = "drivers/local/spools/*/.*/in.*"
    eventually(lambda: len(list(served.state_dir.glob(pieces))) >= 2)
    served.client.run(node, ["true"])
    assert sum(piece.stat().st_size for piece in served.state_dir.glob(pieces)) < size / 8
    served.client.run(node, ["touch", "go"])
    job.join()
    assert result[0].stdout.split()[0].decode() == hashlib.sha256(bytes(size)).hexdigest()


def test_closing_a_process_kills_its_job_and_removes_its_files(served, node):
    with served.client.start(node, sh("echo $$; exec sleep 1000")) as process:
        pid = int(next(process.output())[1])
    eventually(lambda: not is_running(pid))
    eventually(lambda: not list(served.state_dir.glob("drivers/local/spools/*/.*")))
    assert served.client.get_job(process.job).state == "cancelled"


@pytest.mark.parametrize(
    ("sabotage", "cause"),
    [
        ("kill -9 -$(ps -o pgid= -p $PPID | tr -d ' '); exit 0", "was killed"),
        # Unlike `rm -r`, a move cannot be undone by a file that the server adds meanwhile.
        ('mv "$HOME"/../../spools/*/.nodeyard* "$HOME"; exit 0', "files on the node are gone"),
        ("pkill -9 -x -s $(ps -o sid= -p $PPID) dd; sleep 0.5; exit 0", "output was lost"),
    ],
)
def test_a_job_whose_supervisor_is_harmed_is_no_success(served, node, sabotage, cause):
    with served.client.start(node, sh(f"echo up; {UNTIL_GO}; {sabotage}")) as process:
        output = process.output()
        next(output)  # the supervisor is at work, and the server follows it
        let_go(served)
        with pytest.raises(APIError, match=cause):
            list(output)
    (job,) = served.client.jobs(node=node)
    assert (job.state, job.status) == ("lost", 125)


def test_a_time_out_gives_124_even_if_the_command_exits_with_0(served, node):
    script = "trap 'echo bye; exit 0' TERM; while :; do sleep 0.1; done"
    result = served.client.run(node, sh(script), timeout=4)
    assert (result.status, result.stdout) == (124, b"bye\n")


def test_a_cancelled_job_tells_its_client_why(served, node):
    with served.client.start(node, sh("trap '' TERM; echo up; exec sleep 1000")) as process:
        next(process.output())
        served.client.cancel_job(process.job, force=True)
        assert not list(process.output())
    assert (process.status, process.stop_reason) == (128 + signal.SIGKILL, "admin cancelled it")


def test_a_detached_job_releases_its_node_and_leaves_a_log_with_the_gap_marked(served):
    client = served.client
    with client.lease("small") as lease:
        job = lease.detach(sh(f"{UNTIL_GO}; sleep 2.5; seq 1000000; echo oops >&2; exit 7"))
    client.renew(lease.id, ttl="1s")  # so short a ttl could run out before the job has started
    assert client.get_lease(lease.id).expires_at is None
    assert "A detached job keeps it" in " ".join(client.explain(lease.id).details)
    let_go(served)
    assert client.wait_for_job(job.id).status == 7
    eventually(lambda: not served.local_files())
    assert client.get_lease(lease.id).state == "released"
    whole = b"".join(b"%d\n" % n for n in range(1, 1_000_001))
    parts = list(client.job_logs(job.id))
    kept = b"".join(part.data for part in parts if part.stream == "stdout")
    assert (len(kept), parts[0].skipped) == (limits.LOG_BYTES - 5, len(whole) - len(kept))
    assert whole.endswith(kept)


def test_a_job_and_its_log_are_for_its_tenant_and_end_with_its_token(served):
    url, token = as_a_user(served).values()
    stranger = Client(url, served.new_token("stranger", tenant="others"))
    with Client(url, token) as owner, stranger:
        lease = owner.acquire("small")
        job = owner.start_job(lease.nodes[0].id, sh("echo $$; exec sleep 1000"), release=True)
        pid = int(next(owner.job_logs(job.id, follow=True)).data)
        assert not list(stranger.jobs())
        for call in (stranger.get_job, stranger.cancel_job, lambda id: list(stranger.job_logs(id))):
            with pytest.raises(APIError, match="there is no job"):
                call(job.id)
        served.client.revoke_token(owner.whoami().name)
    assert "was revoked" in served.client.wait_for_job(job.id).reason
    eventually(lambda: not is_running(pid) and not served.local_files())
    assert log_of(served.client, job) == b"%d\n" % pid


def test_a_token_that_is_revoked_while_it_waits_for_output_gets_none(served):
    url, token = as_a_user(served).values()
    login = {"Authorization": f"Bearer {served.new_token('reader', tenant='dev')}"}
    with (
        Client(url, token) as owner,
        owner.lease("small") as lease,
        owner.start(lease.node.id, ["cat"]) as process,
        ThreadPoolExecutor() as pool,
    ):
        path = f"/v1/jobs/{process.job}/log?wait=60"
        reading = pool.submit(served.http.get, path, headers=login)
        owner.run(lease.node.id, ["true"])
        served.client.revoke_token("reader")
        process.write(b"secret")
        assert reading.result().status_code == 401


def test_no_argument_variable_or_attached_output_reaches_the_store_or_the_log(served, node):
    served.client.run(node, sh('echo "$V" in-argument'), env={"V": "in-variable"})
    stored = b"".join(file.read_bytes() for file in served.state_dir.glob("nodeyard.db*"))
    assert b"in-argument" not in stored + served.log.encode()
    assert b"in-variable" not in stored + served.log.encode()
    (job,) = served.client.jobs(node=node)
    assert f"job-logs/{job.id}".encode() not in stored
    assert log_of(served.client, job) == b"in-variable in-argument\n"
