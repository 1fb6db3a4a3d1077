"""A real server resizes a cluster on the stand-in for Mesos. Its workers come from the fake."""

import math
from contextlib import closing

import pytest

from nodeyard.testing import Server
from tests.support.mesos import StandIn
from tests.support.mesos.driving import run_app, run_task, section
from tests.support.mesos.server import Response
from tests.support.mesos.workers import Workers
from tests.support.processes import PATIENCE, eventually

PACE = {"poll-interval": "0.05s", "idle-poll-interval": "0.2s"}
CLUSTERS = {"ci": {"manager": "masters", "label": "agent", "max-size": 5, "cordon-pause": "0.2s"}}


@pytest.fixture
def mesos():
    with closing(StandIn()) as stand_in:
        stand_in.cluster.agents.clear()
        yield stand_in


@pytest.fixture
def workers(mesos, tmp_path):
    with closing(Workers(mesos, tmp_path / "cloud")) as workers:
        yield workers


@pytest.fixture
def providers(mesos, workers, tmp_path):
    cloud = {"driver": "fake", "options": {"directory": str(tmp_path / "cloud")}}
    return {
        "cloud": cloud | {"labels": {"agent": {"cores": 4, "memory": "4GiB"}}} | PACE,
        "masters": section(mesos, options={"role": None}, labels={}, **PACE),
    }


@pytest.fixture
def client(providers):
    with Server({"providers": providers, "clusters": CLUSTERS}) as server:
        yield server.client


def settled(client):
    cluster = client.get_cluster("ci", wait=PATIENCE)
    assert not cluster.changing
    return cluster


def grow(client, workers, size):
    client.scale_cluster("ci", size)
    assert settled(client).workers == size
    return list(workers.agents.values())


def test_a_cluster_grows_and_shrinks_around_another_frameworks_task(mesos, workers, client):
    first, busy, third = grow(client, workers, 3)
    assert {each.name: each.state for each in client.providers()}["masters"] == "ok"
    with mesos.now():
        foreign = mesos.cluster.add_agent()
    task = run_task(mesos, busy)

    plan = client.scale_cluster("ci", 0, drain=True)
    assert (set(plan.remove), plan.shortfall) == ({first.hostname, third.hostname}, 1)
    assert "spark/job" in {host.name: host.reason for host in plan.hosts}[busy.hostname]
    cluster = settled(client)
    assert (cluster.workers, cluster.shortfall) == (1, 1)
    assert (workers.running(), mesos.cluster.gone) == ({busy.hostname}, {first.id, third.id})
    assert (task.state, busy.active, foreign.active) == ("TASK_RUNNING", True, True)
    assert mesos.calls("DRAIN_AGENT") == workers.casualties == []


@pytest.mark.parametrize("drain", [False, True], ids=["plain", "with drain"])
def test_a_host_that_takes_a_task_after_its_cordon_is_kept(mesos, workers, client, drain):
    (agent,) = grow(client, workers, 1)

    def accept_an_old_offer(request, serve):
        response = serve()
        if b"DEACTIVATE_AGENT" in request.body and not mesos.cluster.tasks:
            run_task(mesos, agent)
        return response

    mesos.masters[0].meddle = accept_an_old_offer
    assert client.scale_cluster("ci", 0, drain=drain).remove == [agent.hostname]
    cluster = settled(client)
    assert (cluster.workers, cluster.shortfall) == (1, 1)
    assert (agent.active, workers.running()) == (True, {agent.hostname})
    assert [task.state for task in mesos.cluster.tasks] == ["TASK_RUNNING"]
    assert mesos.calls("REACTIVATE_AGENT")


def test_a_drain_moves_a_marathon_task(mesos, workers, client):
    leaving, staying = grow(client, workers, 2)
    mesos.cluster.kill_seconds = 0.2
    app, task = run_app(mesos), run_task(mesos, staying)
    assert app.task.agent is leaving
    assert client.scale_cluster("ci", 1, dry_run=True).shortfall == 1

    assert client.scale_cluster("ci", 1, drain=True).remove == [leaving.hostname]
    assert settled(client).workers == 1
    assert (app.task.agent, app.task.state, task.state) == (staying, *["TASK_RUNNING"] * 2)
    assert (workers.running(), mesos.cluster.gone) == ({staying.hostname}, {leaving.id})
    assert workers.casualties == []


def test_a_server_killed_in_mid_drain_resumes(mesos, workers, providers, yard):
    yard.configure(providers, clusters=CLUSTERS).start()
    leaving, staying = grow(yard.client, workers, 2)
    mesos.cluster.kill_seconds = math.inf
    app = run_app(mesos)
    run_task(mesos, staying)
    yard.cli("cluster", "scale", "ci", 1, "--drain", "--no-wait")
    eventually(lambda: leaving.drain)
    yard.kill()

    looks = len(mesos.calls("GET_STATE"))
    yard.restart()
    eventually(lambda: len(mesos.calls("GET_STATE")) > looks + 4)
    assert yard.client.get_cluster("ci").changing
    assert leaving.hostname in workers.running()

    with mesos.now():
        app.task.due = 0
    assert settled(yard.client).workers == 1
    assert (app.task.agent, mesos.cluster.gone) == (staying, {leaving.id})
    assert (workers.running(), workers.casualties) == ({staying.hostname}, [])
    assert len(mesos.calls("DRAIN_AGENT")) == 1


def test_room_is_kept_for_a_drained_task_that_has_yet_to_restart(
    mesos, workers, client, monkeypatch
):
    *_, staying = grow(client, workers, 3)
    apps = [run_app(mesos, name, cpus=2.5) for name in "ab"]
    run_task(mesos, staying)
    with monkeypatch.context() as slow:
        slow.setattr(mesos.cluster, "offers", lambda role: [])
        assert client.scale_cluster("ci", 1, drain=True).shortfall == 1
        assert settled(client).workers == 2
    with mesos.now():
        assert all(app.task for app in apps)


def test_a_drain_that_never_began_leaves_no_cordon(mesos, workers, client):
    leaving, staying = grow(client, workers, 2)
    run_app(mesos)
    run_task(mesos, staying)

    def lose_the_leader(request, serve):
        if b"DRAIN_AGENT" not in request.body:
            return serve()
        run_task(mesos, leaving, "late")
        return Response(503, "No leader elected")

    mesos.masters[0].meddle = lose_the_leader
    client.scale_cluster("ci", 1, drain=True)
    eventually(lambda: mesos.calls("DRAIN_AGENT"))
    assert not leaving.active
    # Shorten the drain only now. On a slow machine, it could run out before its first request.
    client.scale_cluster("ci", 1, drain=True, timeout=1)
    eventually(lambda: leaving.active)
