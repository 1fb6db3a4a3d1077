"""A Mesos cluster's hosts and their work, on the stand-in."""

import pytest

from nodeyard.sdk import DriverError, Host, Owner, ScaleManager, Unsupported
from nodeyard_mesos.workloads import MOST_WAITING
from tests.support.mesos.cluster import Executor
from tests.support.mesos.driving import Manager, run_app, run_task
from tests.support.mesos.server import Response

pytest_plugins = ["tests.support.mesos.driving"]

MIB = 1 << 20
THEIR_TAGS = Owner(installation="theirs", provider="other", node="n-1").tags()


@pytest.fixture
def manager(mesos_manager):
    return mesos_manager


@pytest.fixture
def agent(mesos):
    return mesos.cluster.agents[0]


def removable(manager, drain=True):
    """Return whether the first agent can go."""
    return ScaleManager.removal_candidates(manager.survey(), ["S1"], 1, drain=drain).remove != []


def volume(**fields):
    return {"container": {"volumes": [{"containerPath": "data", "mode": "RW", **fields}]}}


# Hosts


def test_an_agent_is_a_host_with_its_repeated_resources_added_up(mesos, manager):
    agent = mesos.cluster.add_agent(cpus=4, mem=1024, disk=2048, gpus=1, instance_id="i-7")
    agent.reserved = {"db": {"cpus": 1.5, "mem": 24}}
    agent.resources["cpus_revocable"] = 9
    assert manager.host(agent) == Host(
        id="S3",
        name="agent-3.invalid",
        instance_id="i-7",
        addresses=("127.1.0.3", "agent-3.invalid"),
        capacity={"cores": 4, "memory": 1024 * MIB, "disk": 2048 * MIB, "gpus": 1},
    )


@pytest.mark.parametrize(("written", "read"), [("1200", "1200"), ("4520031799277581759", None)])
def test_an_instance_id_that_mesos_takes_for_a_number_is_exact_or_absent(
    mesos, manager, written, read
):
    assert manager.host(mesos.cluster.add_agent(instance_id=written)).instance_id == read


def test_a_cluster_may_have_nothing_to_list(mesos, manager):
    mesos.cluster.agents.clear()
    survey = manager.survey()
    assert (survey.hosts, survey.failure) == ({}, None)


@pytest.mark.parametrize("fault", [{"recovered": True}, {"connected": False}])
def test_an_agent_that_is_out_of_touch_is_not_empty(manager, agent, fault):
    vars(agent).update(fault)
    assert (manager.host(agent).alive, manager.jobs(agent)) == (False, None)
    assert not removable(manager)


@pytest.mark.parametrize("ours", [True, False], ids=["TASK_UNREACHABLE", "TASK_LOST"])
def test_an_unreachable_agent_is_known_by_its_tasks(mesos, manager, agent, tmp_path, ours):
    run_app(mesos, unreachableStrategy="disabled") if ours else run_task(mesos, agent)
    before = manager.host(agent)
    agent.reachable = False
    for _ in range(2):
        host = manager.host(agent)
        assert (host.alive, host.name, host.addresses) == (False, before.name, before.addresses)
    assert Manager(mesos, tmp_path).host(agent) == Host(id="S1", name="S1", alive=False)
    with manager.driver.call():
        assert [each.host for each in manager.scaler.list_workloads()] == ["S1"]


def test_the_leader_is_found_and_given_the_same_call(mesos, manager):
    mesos.leading_master = mesos.masters[2]
    assert list(manager.survey().hosts) == ["S1", "S2"]
    assert mesos.masters[1].requests == []


@pytest.mark.parametrize("body", [{}, {"type": "GET_STATE", "get_state": {}}, "<html>"])
def test_a_strange_answer_is_no_empty_cluster(mesos, manager, body):
    mesos.masters[0].meddle = lambda request, serve: Response(200, body)
    with pytest.raises(DriverError, match="its answer is not"):
        manager.survey()


def test_without_masters_the_missing_option_is_named(reach_mesos):
    driver = reach_mesos(options={"mesos": None}).driver
    with pytest.raises(Unsupported, match="provider cloud needs the option `mesos`"):
        driver.scaler(driver).survey()


# Work


def test_every_task_of_another_framework_counts_and_is_pinned(mesos, manager, agent):
    tasks = [run_task(mesos, agent, f"job-{number}", cpus=0.1, mem=3) for number in range(150)]
    tasks[0].pending, tasks[1].state = True, "TASK_KILLING"
    jobs = manager.jobs(agent)
    assert [each.id for each in jobs] == [f"spark/{each.id}" for each in tasks]
    assert all(each.cost == {"cores": 0.1, "memory": 3 * MIB} for each in jobs)
    assert all("not the provider's Marathon" in each.pinned for each in jobs)
    assert not removable(manager)


def test_a_task_that_has_ended_does_not_count(mesos, manager, agent):
    task = run_task(mesos, agent)
    mesos.cluster.end(task, "TASK_FINISHED")
    mesos.cluster.unacknowledged.append(task)
    assert manager.jobs(agent) == []


def test_an_executor_with_no_task_keeps_its_host(mesos, manager, agent):
    mesos.cluster.executors.append(Executor("e1", "spark-id", "batch", {"cpus": 2}, agent))
    (job,) = manager.jobs(agent)
    assert (job.id, job.cost) == ("spark/executor/e1", {"cores": 2})
    assert not removable(manager)


def test_a_volume_keeps_its_host_but_a_bare_reservation_does_not(mesos, manager, agent):
    agent.reserved = {"db": {"disk": 500}}
    assert manager.jobs(agent) == []
    agent.volumes = {"db": {"data": 100}}
    assert [each.id for each in manager.jobs(agent)] == ["volume/data"]
    assert not removable(manager)

    mesos.cluster.hidden_roles.add("db")
    (job,) = manager.jobs(agent)
    assert "may not view" in job.pinned


@pytest.mark.parametrize("resources", [{"cpus": 0.001}, {"cpus_revocable": 1}])
def test_work_that_our_user_may_not_view_keeps_its_host(mesos, manager, agent, resources):
    run_app(mesos)
    run_task(mesos, agent, **resources)
    mesos.cluster.hidden_frameworks.add("spark-id")
    seen, unseen = manager.jobs(agent)
    assert seen.pinned is None
    assert "may not view" in unseen.pinned
    assert not removable(manager)


def test_while_marathon_is_away_all_work_is_unknown(mesos, manager):
    mesos.marathon_has_leader = False
    assert "Marathon is unavailable" in manager.survey().failure
    assert not removable(manager)


# What can move


@pytest.mark.parametrize("fields", [{}, volume(hostPath="/etc", mode="RO"), volume(hostPath="x")])
def test_an_ordinary_app_can_move(mesos, manager, agent, fields):
    app = run_app(mesos, cpus=2, **fields)
    (job,) = manager.jobs(agent)
    assert (job.id, job.pinned, job.allowed_hosts) == (f"marathon/{app.task.id}", None, None)
    assert job.cost == {"cores": 2, "memory": 128 * MIB}
    assert removable(manager)
    assert not removable(manager, drain=False)


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"labels": THEIR_TAGS}, "a Nodeyard node"),
        (volume(persistent={"size": 10}), "local volume"),
        (volume(hostPath="/srv"), "local volume"),
        ({"requirePorts": True}, "fixed port"),
        ({"container": {"portMappings": [{"hostPort": 80}]}}, "fixed port"),
        ({"instances": 2, "constraints": [["hostname", "UNIQUE"]]}, "hostname:UNIQUE"),
        ({"instances": 2, "constraints": [["rack", "CLUSTER"]]}, "rack:CLUSTER"),
        ({"instances": 2, "constraints": [["rack", "MAX_PER", "1"]]}, "rack:MAX_PER:1"),
    ],
)
def test_an_app_that_would_not_survive_a_move_is_pinned(mesos, manager, agent, fields, reason):
    run_app(mesos, **fields)
    (job,) = manager.jobs(agent)
    assert reason in job.pinned
    assert not removable(manager)


@pytest.mark.parametrize(
    "pattern", [r"\p{Lower}1", "[a-z&&[^b]]1", "(r+)+1", "(?i)R1", "r[", ".*" * 9, r"\Qr\E1"]
)
def test_a_pattern_that_python_may_misread_or_labour_over_pins(mesos, manager, agent, pattern):
    run_app(mesos).definition["constraints"] = [["rack", "LIKE", pattern]]
    assert "cannot tell where" in manager.jobs(agent)[0].pinned


def test_a_marathon_task_with_no_app_behind_it_is_pinned(mesos, manager, agent):
    mesos.cluster.kill_seconds = 10
    deleted, stopped = run_app(mesos, "deleted"), run_app(mesos, "stopped")
    mesos.marathon.delete(deleted.id, force=True)
    mesos.marathon.update(stopped.id, {"instances": 0}, force=True)
    run_task(mesos, agent, "of-a-pod").framework = mesos.marathon.framework_id
    assert ["lists no app" in each.pinned for each in manager.jobs(agent)] == [True] * 3


def test_another_marathon_is_not_taken_for_ours(mesos, manager, agent):
    run_task(mesos, agent, run_app(mesos).task.id)
    assert [each.pinned is None for each in manager.jobs(agent)] == [True, False]


def test_nothing_moves_from_an_agent_that_cannot_drain(mesos, manager, agent):
    run_app(mesos)
    agent.can_drain = False
    assert "AGENT_DRAINING" in manager.jobs(agent)[0].pinned


@pytest.mark.parametrize(
    ("constraints", "hosts"),
    [
        ([["rack", "IS", "r1"]], "S1 S3"),
        ([["rack", "CLUSTER", "r2"]], "S2"),
        ([["rack", "LIKE", r"(r|s)\d"]], "S1 S2 S3"),
        ([["rack", "LIKE", "r"]], ""),
        ([["rack", "UNLIKE", "r2"]], "S1 S3 S4"),
        ([["rack", "IS", "r1"], ["@hostname", "UNLIKE", "agent-3.*"]], "S1"),
        ([["hostname", "UNIQUE"]], "S1 S2 S3 S4"),
        ([["rack", "UNIQUE"]], "S1 S2 S3"),
        ([["level", "IS", "10.0"]], "S3"),
        ([["level", "LIKE", "10"]], "S3"),
        ([["serial", "UNLIKE", "1.*"]], "S1 S2 S3"),
    ],
)
def test_the_allowed_hosts_follow_the_constraints(mesos, manager, agent, constraints, hosts):
    mesos.cluster.add_agent(rack="r1", level="10")
    mesos.cluster.add_agent(serial="1" * 20)
    run_app(mesos).definition["constraints"] = constraints
    assert manager.jobs(agent)[0].allowed_hosts == set(hosts.split())


def test_an_agent_in_another_region_is_no_refuge(mesos, manager, agent):
    agent.region = mesos.cluster.add_agent().region = "home"
    mesos.cluster.agents[1].region = "away"
    run_app(mesos).definition["constraints"] = [["@zone", "LIKE", ".*-a"]]
    assert manager.jobs(agent)[0].allowed_hosts == {"S1", "S3"}


def test_an_agent_that_is_reserved_for_another_role_is_no_refuge(mesos, manager, agent):
    mesos.cluster.agents[1].reserved = {"public": {"cpus": 64, "mem": 262_144}}
    app = run_app(mesos)
    assert manager.jobs(agent)[0].allowed_hosts == {"S1"}
    app.definition |= {"role": "public", "acceptedResourceRoles": ["public"]}
    assert manager.jobs(agent)[0].allowed_hosts == {"S2"}


# What waits


def test_the_launch_queue_is_the_waiting_work(mesos, manager):
    run_app(mesos, cpus=100, instances=2, constraints=[["rack", "IS", "r2"]])
    first, second = manager.survey().waiting
    assert (first.id, second.id) == ("/web (waiting, 1)", "/web (waiting, 2)")
    assert (first.cost, first.allowed_hosts) == ({"cores": 100, "memory": 128 * MIB}, {"S2"})


def test_a_huge_queue_is_cut_short(mesos, manager):
    run_app(mesos, cpus=100, instances=2**31 - 1)
    assert len(manager.survey().waiting) == MOST_WAITING


def test_a_task_that_is_held_back_after_failing_wants_no_host(mesos, manager):
    app = run_app(mesos)
    with mesos.now():
        mesos.cluster.end(app.task, "TASK_FAILED")
    assert app.queued
    assert manager.survey().waiting == []


def test_a_task_that_waits_for_its_volume_wants_no_host(mesos, manager):
    app = run_app(mesos, cpus=100)

    def as_resident(request, serve):
        response = serve()
        for item in response.body.get("queue", ()):
            for step in item["processedOffersSummary"]["rejectSummaryLastOffers"]:
                step["declined"] = int(step["reason"] == "NoCorrespondingReservationFound")
        return response

    mesos.marathons[0].meddle = as_resident
    survey = manager.survey()
    assert (app.queued, survey.waiting, survey.failure) == (True, [], None)


def test_only_what_its_roles_quota_has_room_for_wants_a_host(mesos, manager):
    mesos.cluster.quotas["nodeyard"] = {"cpus": 250}
    for name in "ab":
        run_app(mesos, f"nodeyard/{name}", role="nodeyard", cpus=100, instances=3)
    assert len(manager.survey().waiting) == 2
