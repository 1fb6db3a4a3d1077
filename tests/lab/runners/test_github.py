"""Runner pools on a real server with local nodes. GitHub and its runner are stand-ins."""

from contextlib import closing

import pytest

from nodeyard.client import Client
from nodeyard.config.loading import load_config
from nodeyard.engine.control import configuration
from nodeyard.server import BackgroundServer, Server
from tests.support.forges import pools
from tests.support.forges.github import GitHub
from tests.support.forges.pools import LONG, pool
from tests.support.processes import Yard, eventually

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


@pytest.mark.parametrize("status", [0, 7])
def test_a_runner_that_exits_at_once_raises_an_alarm_that_quotes_it(github, yard, status):
    github.assigns_directly = True
    command = ["sh", "-c", f"echo Runner version v2.1 is deprecated >&2; exit {status}"]
    pools.start(
        pools.configure(yard, small=pool("github", github.url, github.token, command=command))
    )
    job = github.queue("small")
    alarm = pools.alarm(yard, "runner-pool")
    assert f"exited with status {status} before it took a job" in alarm
    assert "Runner version v2.1 is deprecated" in alarm

    pools.configure(yard, small=pool("github", github.url, github.token)).reload()
    eventually(lambda: job.result == "succeeded", LONG)
    pools.wait_until_empty(yard)
    assert github.runners == {}


def test_a_job_outlives_the_servers_loss_of_contact_with_its_node(github, yard, tmp_path):
    small, gate = pool("github", github.url, github.token, min_idle=1, max=2), tmp_path / "gate"
    pools.start(pools.configure(yard, small=small))
    job = github.queue("small", f"until test -e {gate}; do sleep 0.2; done")
    eventually(lambda: sorted(each.state for each in pools.runners(yard)) == ["busy", "idle"], LONG)
    yard.kill()
    pools.configure(yard, {"unreachable-timeout": "1s"}, small=small)
    pools.start(yard, BOXES_ARE_OUT_OF_REACH="1")

    # Once the idle runner has been given up, the busy one's time has run out too.
    eventually(lambda: "could not be reached" in yard.log and "runner.gone" in yard.log, LONG)
    (busy,) = pools.runners(yard, "busy")
    assert yard.client.get_job(busy.job).state == "running"
    gate.touch()
    eventually(lambda: job.result == "succeeded", LONG)


def test_a_pool_that_leaves_the_config_leaves_nothing_on_github(github, monkeypatch, tmp_path):
    monkeypatch.setattr(configuration, "GRACE_SECONDS", 0.1)
    here = {"driver": "local", "labels": {"box": {"memory": "256MiB"}}}
    small = pool("github", github.url, github.token, min_idle=1)
    with closing(Yard(tmp_path)) as yard:
        yard.configure({"here": here}, runners={"small": small})
        with closing(BackgroundServer(Server(load_config(yard.config)))) as server:
            yard.client = Client(server.url, server.token)
            eventually(lambda: pools.runners(yard, "idle"), LONG)
            yard.configure({"here": here})
            yard.client.reload()
            eventually(lambda: not list(yard.client.runner_pools()), LONG)
            pools.wait_until_empty(yard)
            yard.client.close()
    assert (github.sets, github.sessions, github.runners) == ({}, {}, {})
