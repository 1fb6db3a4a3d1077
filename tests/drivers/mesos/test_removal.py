"""Cordoning, draining and forgetting Mesos agents, on the stand-in."""

import pytest

from nodeyard.sdk import DriverError, Host, NotFound, Refusal, Rejected
from tests.support.mesos.cluster import Executor
from tests.support.mesos.driving import run_app, run_task
from tests.support.mesos.server import Response

pytest_plugins = ["tests.support.mesos.driving"]


@pytest.fixture
def manager(mesos_manager):
    return mesos_manager


@pytest.fixture
def agent(mesos):
    return mesos.cluster.agents[0]


@pytest.fixture
def app(mesos):
    mesos.cluster.kill_seconds = 5
    return run_app(mesos, backoffSeconds=300)


@pytest.fixture
def drain(manager, agent, app):
    """Cordon the app's agent, and return what drains it of the work that it has now."""
    host = manager.host(agent)
    manager.call("set_cordon", host, True)
    jobs = manager.jobs(agent)
    return lambda: manager.call("drain", host, jobs)


def test_a_cordon_keeps_the_work_and_turns_new_work_away(mesos, manager, agent, app):
    for _ in range(2):
        manager.call("set_cordon", manager.host(agent), True)
    assert (manager.host(agent).cordoned, manager.host(agent).alive) == (True, True)
    assert len(manager.jobs(agent)) == 1
    assert run_app(mesos, "second").task.agent is not agent

    for _ in range(2):
        manager.call("set_cordon", manager.host(agent), False)
    assert not manager.host(agent).cordoned
    assert run_app(mesos, "third").task.agent is agent


@pytest.mark.parametrize(
    "call", [("set_cordon", True), ("set_cordon", False), ("drain", []), ("forget",)], ids=str
)
def test_an_unknown_agent_is_not_found(manager, call):
    with pytest.raises(NotFound, match="Mesos has no agent S9"):
        manager.call(call[0], Host(id="S9", name="agent-1.invalid"), *call[1:])


def test_a_wrong_url_is_not_taken_for_a_missing_agent(mesos, manager, agent):
    host = manager.host(agent)
    mesos.masters[0].meddle = lambda request, serve: Response(404, "Not Found")
    with pytest.raises(Rejected, match="HTTP 404"):
        manager.call("forget", host)


def test_a_missing_right_is_named(mesos, manager, agent):
    mesos.cluster.forbidden_calls.add("DEACTIVATE_AGENT")
    with pytest.raises(Rejected, match="HTTP 403, to DEACTIVATE_AGENT"):
        manager.call("set_cordon", manager.host(agent), True)


def test_an_unreachable_agent_is_uncordoned_despite_the_409(mesos, manager, agent):
    run_task(mesos, agent)
    host, agent.deactivated, agent.reachable = manager.host(agent), True, False
    with pytest.raises(DriverError, match="409") as caught:
        manager.call("set_cordon", host, False)
    assert not isinstance(caught.value, Refusal)
    manager.call("set_cordon", host, False)
    assert not agent.deactivated


def test_a_drain_moves_an_app_and_cannot_be_called_off(mesos, manager, agent, app, drain):
    assert manager.scaler.drain_is_final
    drain()
    drain()
    assert mesos.calls("DRAIN_AGENT") == [
        {"type": "DRAIN_AGENT", "drain_agent": {"agent_id": {"value": "S1"}}}
    ]
    assert [each.pinned for each in manager.jobs(agent)] == [None]
    with pytest.raises(Rejected, match="still in the DRAINING state"):
        manager.call("set_cordon", manager.host(agent), False)

    mesos.cluster.clock.advance(5)
    assert manager.jobs(agent) == []
    assert app.task.agent.id == "S2"
    manager.call("set_cordon", manager.host(agent), False)
    assert agent.active


def a_late_app(mesos, agent):
    agent.deactivated = False
    run_app(mesos, "late")
    agent.deactivated = True


def a_hidden_task(mesos, agent):
    run_task(mesos, agent)
    mesos.cluster.hidden_frameworks.add("spark-id")


def an_executor(mesos, agent):
    mesos.cluster.executors.append(Executor("e", "spark-id", "batch", {}, agent))


def a_changed_app(mesos, agent):
    mesos.marathon.find("web").definition["requirePorts"] = True


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (run_task, "would kill spark/job, which cannot move"),
        (a_late_app, "would kill marathon/late.*, which was not asked to leave"),
        (a_hidden_task, "would kill unlisted work"),
        (an_executor, "would kill spark/executor/e"),
        (a_changed_app, "fixed port"),
        (lambda _, agent: setattr(agent, "deactivated", False), "has been reactivated"),
        (lambda _, agent: setattr(agent, "recovered", True), "does not answer"),
        (lambda _, agent: setattr(agent, "in_maintenance", True), "maintenance schedule"),
    ],
)
def test_a_drain_looks_once_more_and_kills_nothing(mesos, agent, drain, change, message):
    change(mesos, agent)
    with pytest.raises(Rejected, match=message):
        drain()
    assert agent.drain is None
    assert {task.state for task in mesos.cluster.tasks} == {"TASK_RUNNING"}


def test_work_on_other_hosts_stops_no_drain(mesos, agent, drain):
    run_task(mesos, mesos.cluster.agents[1])
    drain()
    assert agent.drain == "DRAINING"


def test_a_drain_that_has_begun_is_never_refused_for_its_work(mesos, agent, drain):
    drain()
    run_task(mesos, agent)
    mesos.marathon_has_leader = False
    drain()
    assert len(mesos.calls("DRAIN_AGENT")) == 1


def test_a_failed_look_leaves_no_doubt(mesos, agent, drain):
    mesos.marathon_has_leader = False
    with pytest.raises(Refusal, match="Marathon is unavailable"):
        drain()
    assert agent.drain is None


def test_a_drain_whose_reply_is_lost_is_no_refusal(mesos, agent, drain):
    def hang_up(request, serve):
        response = serve()
        return None if b"DRAIN_AGENT" in request.body else response

    mesos.masters[0].meddle = hang_up
    mesos.masters[1].meddle = lambda request, serve: Response(403, "")
    with pytest.raises(DriverError) as caught:
        drain()
    assert not isinstance(caught.value, Refusal)
    assert agent.drain == "DRAINING"


def test_forgetting_waits_out_a_transition_and_is_repeatable(mesos, manager, agent):
    host, agent.reachable, agent.in_transition = manager.host(agent), False, True
    with pytest.raises(DriverError, match="503") as caught:
        manager.call("forget", host)
    assert not isinstance(caught.value, Refusal)
    agent.in_transition = False
    for _ in range(2):
        manager.call("forget", host)
    assert mesos.cluster.gone == {"S1"}
    assert list(manager.survey().hosts) == ["S2"]
