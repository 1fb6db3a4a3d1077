"""A node's life as a Marathon app, on the stand-in."""

import json
from dataclasses import replace

import pytest

from nodeyard.sdk import DriverError, NoCapacity, Rejected, State
from tests.support.mesos.driving import MesosSimulation
from tests.support.mesos.server import Response

pytest_plugins = ["tests.support.mesos.driving"]

GIB = 1 << 30


def sent(mesos):
    return json.loads(mesos.requests("POST")[-1].body)


def task_of(mesos, instance):
    return mesos.marathon.apps[instance.id].task


# Launching


def test_a_command_becomes_an_app_with_one_task_and_no_port(mesos, reach_mesos):
    provider = reach_mesos(label={"memory": "1GB", "environment": {"A": "$b"}, "user": "ci"})
    spec = provider.spec()
    instance = provider.instance(provider.launch(spec))
    app = sent(mesos)
    assert (app["id"], app["instances"]) == (f"/nodeyard/{spec.name}", 1)
    assert (app["cmd"], app["user"], app["role"]) == ("sleep 1000", "ci", "nodeyard")
    assert app["env"] == {"A": "$b", "NODEYARD_NODE": spec.tags["nodeyard-node"]}
    assert (app["cpus"], app["mem"]) == (0.5, 954)
    assert task_of(mesos, instance).ports == []
    assert (instance.state, instance.host) == (State.RUNNING, "agent-1.invalid")
    assert instance.tags == spec.tags
    assert instance.cost["memory"] == provider.quota().costs["small"]["memory"] == 954 << 20


def test_a_container_gets_its_constraints_and_ports(mesos, reach_mesos):
    label = {
        "image": "nginx:1",
        "command": ["nginx", "-g", "daemon off;"],
        "constraints": [["rack", "IS", "r2"]],
        "network": "bridge",
        "ports": {"http": {"container-port": 80}, "dns": {"protocol": "udp"}},
    }
    instance = reach_mesos(label=label).started()
    app, link = sent(mesos), instance.connection
    assert (app["args"], "cmd" in app) == (label["command"], False)
    assert app["container"] == {
        "type": "DOCKER",
        "docker": {"image": "nginx:1"},
        "portMappings": [
            {"name": "http", "protocol": "tcp", "containerPort": 80, "hostPort": 0},
            {"name": "dns", "protocol": "udp", "containerPort": 0, "hostPort": 0},
        ],
    }
    assert (link.type, link.address, link.port) == ("mesos", "agent-2.invalid", 31000)
    assert (link.details["port/http"], link.details["port/dns"]) == ("31000", "31001")


def test_ports_on_the_host_network_are_named_too(reach_mesos):
    link = reach_mesos(label={"ports": {"debug": {}}}).started().connection
    assert (link.port, link.details["port/debug"]) == (31000, "31000")


def test_a_bridge_with_no_ports_gets_none(mesos, reach_mesos):
    instance = reach_mesos(label={"image": "i", "network": "bridge"}).started()
    assert task_of(mesos, instance).ports == []


def test_an_instance_starts_until_its_task_runs(mesos, reach_mesos):
    mesos.cluster.start_seconds = 20
    provider = reach_mesos()
    instance = provider.started()
    assert (instance.state, instance.error) == (State.STARTING, None)
    mesos.cluster.clock.advance(20)
    assert provider.instance(instance.id).state is State.RUNNING


def test_a_refused_app_is_rejected_in_marathons_words(mesos, reach_mesos):
    provider = reach_mesos(label={"constraints": [["rack", "LIKE", "r["]]})
    words = r"HTTP 422: Object is not valid \(/constraints\(0\): is not a valid regular expression"
    with pytest.raises(Rejected, match=words):
        provider.launch()
    assert mesos.contents() == []


# Waiting


@pytest.mark.parametrize(
    ("label", "reasons"),
    [
        ({"memory": "300GiB"}, "InsufficientMemory (2)"),
        (
            {"gpus": 1, "constraints": [["rack", "UNLIKE", "r1"]]},
            "UnfulfilledConstraint (1), InsufficientGpus (1)",
        ),
    ],
)
def test_declined_offers_give_the_reason_for_waiting(reach_mesos, label, reasons):
    instance = reach_mesos(label=label).started()
    assert (instance.state, type(instance.error)) == (State.STARTING, NoCapacity)
    assert str(instance.error) == f"Marathon declined the offers of Mesos: {reasons}"


def test_a_role_at_its_quota_gets_no_offers(mesos, reach_mesos):
    mesos.cluster.launch("theirs", "nodeyard", {"cpus": 100})
    error = reach_mesos().started().error
    assert isinstance(error, NoCapacity)
    assert "made no offer" in str(error)


def test_a_queued_pod_is_passed_over(mesos, reach_mesos):
    def with_a_pod(request, serve):
        response = serve()
        if request.path == "/v2/queue":
            response.body["queue"].insert(0, {"pod": {"id": "/nodeyard/pod"}, "count": 1})
        return response

    mesos.marathons[0].meddle = with_a_pod
    assert "InsufficientCpus" in str(reach_mesos(label={"cores": 65}).started().error)


def test_a_lease_that_fits_nowhere_explains_itself_and_is_served_later(mesos, tmp_path):
    simulation = MesosSimulation(mesos, tmp_path, label={"cores": 80})
    lease = simulation.lease()
    simulation.run(10)
    assert "declined the offers of Mesos: InsufficientCpus (2)" in simulation.explain(lease)
    mesos.cluster.add_agent(cpus=96)
    simulation.until_state(lease, "active")


# Listing


def test_a_listing_is_one_request_however_many_apps_run(mesos, reach_mesos):
    provider = reach_mesos()
    for _ in range(5):
        provider.launch()
    before = len(mesos.requests())
    assert len(provider.listing().ours) == 5
    assert [str(each) for each in mesos.requests()[before:]] == ["GET /v2/apps"]


def test_only_the_apps_of_the_group_are_listed(mesos, reach_mesos):
    provider = reach_mesos()
    ours = provider.started()
    for app_id in ("/copy/nodeyard/a", "/nodeyard/deeper/a"):
        mesos.marathon.create({"id": app_id, "cmd": "true", "labels": dict(ours.tags)})
    mesos.marathon.create({"id": "/nodeyard/theirs", "cmd": "true"})
    listing = provider.listing()
    assert [each.id for each in listing.ours] == [ours.id]
    assert [each.id for each in listing.foreign] == ["/nodeyard/theirs"]


# Losing


@pytest.mark.parametrize(
    ("state", "at_first", "later"),
    [
        ("TASK_FAILED", "on agent-1.invalid with TASK_FAILED: out of memory", "out of memory"),
        ("TASK_FINISHED", "a node's command must keep running", "Marathon started another"),
        ("TASK_KILLED", "its task ended", "Marathon started another"),
    ],
)
def test_any_end_of_the_task_is_a_failure(mesos, reach_mesos, state, at_first, later):
    first = reach_mesos().started()
    with mesos.now():
        mesos.cluster.end(task_of(mesos, first), state, "out of memory")
    # A new driver, since it must not depend on what it has seen.
    provider = reach_mesos()
    mesos.cluster.clock.advance(600)
    ended = provider.instance(first.id)
    assert (ended.state, ended.incarnation) == (State.FAILED, None)
    assert at_first in str(ended.error)

    mesos.cluster.clock.advance(3600)
    again = provider.instance(first.id)
    assert task_of(mesos, first).state == "TASK_RUNNING"
    assert again.state is State.FAILED
    assert again.incarnation not in (None, first.incarnation)
    assert later in str(again.error)


def test_a_task_that_somebody_kills_has_failed(mesos, reach_mesos):
    mesos.cluster.kill_seconds = 5
    provider = reach_mesos()
    instance = provider.started()
    mesos.cluster.kill(task_of(mesos, instance))
    assert "being killed" in str(provider.instance(instance.id).error)


def test_a_missing_image_fails_in_the_words_of_mesos(mesos, reach_mesos):
    mesos.cluster.missing_images.add("typo")
    instance = reach_mesos(label={"image": "typo"}).started()
    assert (instance.state, type(instance.error)) == (State.FAILED, DriverError)
    assert "no such image typo" in str(instance.error)


def test_a_task_replaced_without_a_trace_fails_its_lease(mesos, tmp_path):
    simulation = MesosSimulation(mesos, tmp_path)
    lease = simulation.active()
    (task,) = mesos.cluster.tasks
    task.id = task.id.replace(".instance-", ".instance-0")
    simulation.until_state(lease, "failed")
    assert "restarted its instance" in simulation.reason_of(lease)


def test_an_unreachable_task_is_unknown_and_is_not_replaced(mesos, reach_mesos):
    provider = reach_mesos()
    instance = provider.started()
    mesos.cluster.agents[0].reachable = False
    assert provider.instance(instance.id).state is State.UNKNOWN
    mesos.cluster.agents[0].reachable = True
    assert provider.instance(instance.id) == instance


def test_a_task_that_was_reported_lost_and_still_runs_has_not_failed(mesos, reach_mesos):
    provider = reach_mesos()
    instance = provider.started()
    mesos.marathon.apps[instance.id].failed = replace(task_of(mesos, instance), state="TASK_LOST")
    assert provider.instance(instance.id) == instance


def test_the_first_task_counts_if_somebody_scales_the_app_up(mesos, reach_mesos):
    def with_a_second(request, serve):
        response = serve()
        (first,) = tasks = response.body["apps"][0]["tasks"]
        tasks.insert(0, first | {"id": "second", "stagedAt": "2099-01-01T00:00:00.000Z"})
        return response

    provider = reach_mesos()
    instance = provider.started()
    mesos.marathons[0].meddle = with_a_second
    assert provider.instance(instance.id) == instance


# Deleting


def test_a_task_that_is_being_killed_stays_ours_across_a_restart(mesos, reach_mesos):
    mesos.cluster.kill_seconds = 30
    provider = reach_mesos()
    instance = provider.started()
    provider.delete(instance)
    provider = reach_mesos()
    provider.delete(instance)
    assert provider.instance(instance.id).state is State.DELETING
    assert provider.resources() == []
    assert provider.quota().foreign["cores"] == 0

    mesos.cluster.clock.advance(30)
    assert provider.instance(instance.id) is None
    provider.remove(instance)
    assert mesos.contents() == []


def test_room_is_given_out_again_only_when_the_task_is_dead(mesos, tmp_path):
    mesos.cluster.kill_seconds = 40
    simulation = MesosSimulation(mesos, tmp_path, limits={"instances": 1})
    first, second = simulation.active(), simulation.lease()
    most = []
    simulation.checks.append(lambda: most.append(len(mesos.cluster.tasks)))
    simulation.release(first)
    assert 40 <= simulation.until_state(second, "active") < 60
    assert (max(most), len(mesos.marathon.apps)) == (1, 1)


def test_an_emptied_app_is_removed_after_a_crash(mesos, tmp_path):
    mesos.cluster.kill_seconds = 40
    simulation = MesosSimulation(mesos, tmp_path)
    simulation.release(simulation.active())
    simulation.until(lambda: mesos.requests("PATCH"))
    simulation.restart(downtime=60)
    simulation.until(lambda: not simulation.nodes())
    assert mesos.contents() == []


def test_an_app_that_waits_can_be_deleted_despite_its_lock(mesos, reach_mesos):
    provider = reach_mesos(label={"cores": 65})
    provider.remove(provider.started())
    assert mesos.contents() == []
    assert not any("//" in request.path for request in mesos.requests())


def test_a_task_on_an_unreachable_host_does_not_hold_up_its_delete(mesos, reach_mesos):
    provider = reach_mesos()
    instance = provider.started()
    mesos.cluster.agents[0].reachable = False
    provider.delete(instance)
    provider.delete(instance)
    assert mesos.marathon.apps == {}
    mesos.cluster.agents[0].reachable = True
    assert mesos.contents() == []


def test_an_app_that_may_not_be_changed_is_deleted_outright(mesos, reach_mesos):
    provider = reach_mesos()
    instance = provider.started()
    mesos.marathons[0].meddle = lambda request, serve: (
        Response(403, {"message": "Not Authorized"}) if request.method == "PATCH" else serve()
    )
    provider.delete(instance)
    assert mesos.contents() == []


def test_another_app_under_the_same_id_is_not_touched(mesos, reach_mesos):
    provider = reach_mesos()
    instance = provider.started()
    mesos.marathon.delete(instance.id, force=True)
    assert mesos.contents() == []
    theirs = mesos.marathon.create({"id": instance.id, "cmd": "true"})
    copy = mesos.marathon.create({"id": "/copy", "cmd": "true", "labels": dict(instance.tags)})
    provider.delete(instance)
    provider.delete(replace(instance, id=copy.id))
    assert mesos.requests("PATCH") == mesos.requests("DELETE") == []
    assert theirs.task.state == "TASK_RUNNING"


# Quota


def test_the_quota_is_the_roles_and_others_use_is_counted(mesos, reach_mesos):
    mesos.cluster.quotas["nodeyard"] = {"cpus": 10, "mem": 8192, "licences": 3}
    mesos.cluster.launch("of-another-framework", "nodeyard", {"cpus": 2, "mem": 1024})
    mesos.cluster.launch("of-another-role", "other", {"cpus": 7})
    provider = reach_mesos()
    provider.launch()
    provider.launch(provider.spec(installation="theirs"))
    quota = provider.quota()
    assert quota.limits == {"cores": 10, "memory": 8 * GIB}
    assert quota.foreign == {"cores": 2.5, "memory": 1.25 * GIB}
    assert quota.costs == {"small": {"instances": 1, "cores": 0.5, "memory": GIB / 4}}


def test_what_mesos_does_not_count_hides_no_foreign_use(mesos, reach_mesos):
    mesos.cluster.launch("theirs", "nodeyard", {"cpus": 2}, mesos.cluster.agents[1])
    provider = reach_mesos()
    provider.launch()
    mesos.cluster.agents[0].reachable = False
    reach_mesos(label={"cores": 65}).launch()
    assert {each.state for each in provider.listing().ours} == {State.UNKNOWN, State.STARTING}
    assert provider.quota().foreign["cores"] == 2


def test_a_task_that_ends_after_the_listing_leaves_no_negative_use(mesos, reach_mesos):
    mesos.cluster.launch("theirs", "nodeyard", {"cpus": 0.1})
    provider = reach_mesos()
    instance, listing = provider.started(), provider.listing()
    mesos.cluster.end(task_of(mesos, instance), "TASK_FINISHED")
    assert provider.adapter.quota.snapshot(listing).foreign == {"cores": 0}


def test_without_masters_there_is_no_quota(mesos, reach_mesos):
    quota = reach_mesos(options={"mesos": None, "role": None}).quota()
    assert (quota.limits, quota.foreign) == ({}, {})
    assert not any(master.requests for master in mesos.masters)


def test_a_role_that_mesos_does_not_list_raises_an_alarm(mesos, reach_mesos):
    provider = reach_mesos(options={"role": "nodyard"})
    assert provider.quota().limits == {}
    assert "does not list the role nodyard" in "".join(provider.driver.alarms())
    mesos.cluster.quotas["nodyard"] = {"gpus": 0}
    assert provider.quota().limits == {"gpus": 0}
    assert list(provider.driver.alarms()) == []
