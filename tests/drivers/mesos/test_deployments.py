"""Marathon's limit on deployments, on the stand-in."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from nodeyard.sdk import NoCapacity, Rejected, State
from tests.support.mesos.driving import MesosSimulation

pytest_plugins = ["tests.support.mesos.driving"]

TOO_LARGE = {"cores": 65}


def clog(mesos, total, group="/theirs"):
    """Have other people make apps that fit nowhere, until there are `total` deployments."""
    with mesos.now():
        while (count := len(mesos.marathon.deployments)) < total:
            mesos.marathon.create({"id": f"{group}/app-{count}", "cmd": "true", "cpus": 1000})


@pytest.mark.parametrize(("group", "most"), [("/nodeyard", 50), ("/theirs", 90)])
def test_launches_stop_well_below_the_limit(mesos, reach_mesos, group, most):
    clog(mesos, most - 1, group)
    provider = reach_mesos(label=TOO_LARGE)
    provider.launch()
    with pytest.raises(NoCapacity, match=f"has {most} deployments under way"):
        provider.launch()
    assert len(mesos.requests("POST")) == 1


def test_launches_at_one_moment_count_each_other(mesos, reach_mesos):
    provider = reach_mesos(label=TOO_LARGE, options={"deployment-limit": 10})
    all_have_looked = threading.Barrier(8)

    def hold_back(request, serve):
        response = serve()
        if request.path == "/v2/deployments":
            all_have_looked.wait(60)
        return response

    mesos.marathons[0].meddle = hold_back
    with ThreadPoolExecutor(8) as pool:
        outcomes = [pool.submit(provider.launch) for _ in range(8)]
    assert sum(isinstance(each.exception(), NoCapacity) for each in outcomes) == 3
    assert len(mesos.marathon.apps) == 5


def test_the_403_at_the_limit_is_a_lack_of_capacity(mesos, reach_mesos):
    mesos.marathon.deployment_limit = 3
    clog(mesos, 3)
    with pytest.raises(NoCapacity, match=r"HTTP 403: Max number \(3\) of running deployments"):
        reach_mesos().launch()


def test_a_lease_larger_than_the_limit_comes_and_goes_in_waves(mesos, tmp_path):
    mesos.marathon.deployment_limit = 10
    mesos.cluster.start_seconds = mesos.cluster.kill_seconds = 10
    simulation = MesosSimulation(mesos, tmp_path, options={"deployment-limit": 10})
    counts = []
    simulation.checks.append(lambda: counts.append(len(mesos.marathon.deployments)))
    lease = simulation.active({"small": 12})
    assert max(counts) == 5
    assert len(mesos.requests("POST")) == 12
    simulation.release(lease)
    simulation.until(lambda: not simulation.nodes())
    assert (max(counts), mesos.contents()) == (9, [])


def test_at_the_limit_an_app_that_waits_gives_up_its_own_deployment(mesos, reach_mesos):
    provider = reach_mesos(label=TOO_LARGE)
    other, waiting = provider.started(), provider.started()
    clog(mesos, 100)
    provider.remove(waiting)
    assert mesos.marathon.cancelled == [waiting.id]
    assert [each.id for each in provider.listing().ours] == [other.id]
    assert provider.resources() == []


def test_at_the_limit_another_launch_of_ours_makes_way_and_goes_on(mesos, reach_mesos):
    provider, large = reach_mesos(), reach_mesos(label=TOO_LARGE)
    large.launch(large.spec(installation="theirs"))
    running, waiting = provider.started(), large.started()
    clog(mesos, 100)
    provider.remove(running)
    assert running.id not in mesos.marathon.apps
    assert mesos.marathon.cancelled == [waiting.id]
    assert provider.instance(waiting.id).state is State.STARTING


def test_other_peoples_deployments_are_never_cancelled(mesos, reach_mesos):
    provider, large = reach_mesos(), reach_mesos(label=TOO_LARGE)
    running = provider.started()
    large.launch(large.spec(installation="theirs"))
    clog(mesos, 100, "/nodeyard")
    with pytest.raises(NoCapacity, match="none is a launch by this provider"):
        provider.delete(running)
    assert mesos.marathon.cancelled == []


def test_a_deployment_that_spans_other_apps_is_not_forced_aside(mesos, reach_mesos):
    provider = reach_mesos()
    instance = provider.started()
    clog(mesos, 1)
    shared = mesos.marathon.deploy(list(mesos.marathon.apps.values()), force=True)
    with pytest.raises(Rejected, match=f"the deployment {shared} locks this app and other apps"):
        provider.delete(instance)
    assert shared in mesos.marathon.deployments


def test_a_lock_that_comes_late_is_not_forced_either(mesos, reach_mesos):
    def lock_first(request, serve):
        if request.method == "PATCH":
            mesos.marathon.deploy(list(mesos.marathon.apps.values()), force=True)
        return serve()

    provider = reach_mesos()
    instance = provider.started()
    clog(mesos, 1)
    mesos.marathons[0].meddle = lock_first
    with pytest.raises(Rejected, match="HTTP 409: App is locked"):
        provider.delete(instance)
    assert instance.id not in mesos.marathon.cancelled
    assert mesos.requests("DELETE") == []
