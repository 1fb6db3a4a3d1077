"""Runner pools on a real server with local nodes. GitHub and its runner are stand-ins."""

from contextlib import closing

import pytest

from tests.support.forges import pools
from tests.support.forges.github import GitHub
from tests.support.forges.pools import LONG, pool
from tests.support.processes import eventually

pytestmark = pytest.mark.timeout(4 * LONG)


@pytest.fixture
def github():
    with closing(GitHub()) as stand_in:
        yield stand_in


def test_a_matrix_of_20_runs_through_a_pool_of_5_although_the_server_is_killed(
    github, yard, tmp_path
):
    seen, gate = tmp_path / "seen", tmp_path / "gate"
    seen.mkdir()
    pools.start(pools.configure(yard, small=pool("github", github.url, github.token, max=5)))
    step = f"touch {seen}/$NODEYARD_NODE; until test -e {gate}; do sleep 0.2; done"
    jobs = [github.queue("small", step, f"test ({number})") for number in range(20)]

    eventually(lambda: len(pools.described_runners(yard)) == 5, LONG)
    arguments = pools.all_arguments()
    assert f"{github.url}/app/actions/runs/" in yard.cli("runner", "list").stdout
    yard.kill()
    pools.start(yard)
    gate.touch()
    eventually(lambda: sum(job.state == "completed" for job in jobs) >= 8, LONG)
    yard.kill()
    pools.start(yard)

    eventually(lambda: [job.result for job in jobs] == ["succeeded"] * 20, LONG)
    pools.wait_until_empty(yard)
    assert github.runners == {}
    assert len(list(seen.iterdir())) == 20
    assert pools.most_leases_at_once(yard) == github.capacity == 5
    pools.assert_no_secret_is_kept(yard, github.secrets, arguments)
    yard.server.terminate()
    yard.server.wait()
    assert (len(github.sets), github.sessions) == (1, {})


def test_a_runner_that_exits_at_once_raises_an_alarm_that_quotes_it(github, yard):
    command = ["sh", "-c", "echo Runner version v2.1 is deprecated >&2"]
    pools.start(
        pools.configure(yard, small=pool("github", github.url, github.token, command=command))
    )
    job = github.queue("small")
    alarm = pools.alarm(yard, "runner-pool")
    assert "exited with status 0 before it took a job" in alarm
    assert "Runner version v2.1 is deprecated" in alarm

    pools.configure(yard, small=pool("github", github.url, github.token)).reload()
    eventually(lambda: job.result == "succeeded", LONG)
    pools.wait_until_empty(yard)
    assert github.runners == {}
