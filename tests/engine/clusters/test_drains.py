"""Removing busy hosts whose work can move."""

import math

import pytest

from nodeyard.sdk import DriverError, Rejected, Workload
from nodeyard_fake import FakeDriver
from tests.support.clusters import FINAL_DRAINS, Cluster
from tests.support.simulation import driver_with


@pytest.fixture
def cluster(simulate):
    return Cluster(simulate)


def test_a_drain_takes_the_least_loaded_host_whose_work_can_move_and_fits(cluster):
    pinned, heavy, light, full = cluster.scale(4)
    cluster.run(pinned, 0.5, pinned="it has local data")
    cluster.run(heavy, 3)
    cluster.run(light, 2)
    cluster.run(full, 4)
    plan = cluster.order(1, drain_for=600)
    assert (plan.remove, plan.shortfall) == ([light.id], 2)
    assert plan.reasons[pinned.id].endswith("cannot move: it has local data")
    assert plan.reasons[heavy.id].endswith("fits on no other host")

    assert [host.id for host in cluster.settle()] == [pinned.id, heavy.id, full.id]
    assert all(work.parent for work in cluster.work())
    assert cluster.state.record.drain is None


def test_no_host_is_drained_for_a_worker_that_has_yet_to_join(cluster):
    first, _ = cluster.scale(2)
    for host in cluster.hosts():
        cluster.run(host)
    cluster.order(3)
    cluster.sim.until(lambda: len(cluster.sim.servers()) == 3)
    assert len(cluster.scale(2, drain_for=600)) == 2
    assert (cluster.sim.calls("drain"), cluster.hosts()[0].id) == ([], first.id)


def draining(simulate, driver=None):
    """Return a cluster that has been told to drain a host, and the work on that host."""
    cluster = Cluster(simulate, driver) if driver else Cluster(simulate)
    stays, goes = cluster.scale(2)
    cluster.run(stays, 2, pinned="it is bare")
    work = cluster.run(goes)
    cluster.order(1, drain_for=300)
    return cluster, work


def test_a_drain_is_planned_again_after_the_cordon(simulate):
    cluster, work = draining(simulate)
    cluster.cloud.change(work.id, pinned="its budget allows none")
    cluster.settle()
    assert (cluster.sim.calls("drain"), cluster.cordoned(), cluster.state.shortfall) == ([], [], 1)


@pytest.mark.parametrize("shows", [True, False])
def test_the_room_for_work_that_is_on_its_way_is_not_given_away_again(simulate, shows):
    def drain(self, host, workloads):
        for work in workloads:
            self.driver.cloud.vanish(work.id)

    def list_workloads(self):
        on_its_way = len(self.driver.cloud.things("workload")) == 2 and shows
        waiting = [Workload(id="next", host=None, cost={"cores": 3})] * on_its_way
        return [*FakeDriver.scaler.list_workloads(self), *waiting]

    driver = driver_with("scaler", drain=drain, list_workloads=list_workloads)
    cluster = Cluster(simulate, driver)
    stays, *others = cluster.scale(3)
    cluster.run(stays, 1, pinned="it is bare")
    for host in others:
        cluster.run(host, 3)
    assert cluster.order(1, drain_for=600).shortfall == 1
    cluster.sim.until(lambda: cluster.sim.calls("delete server"))
    if not shows:
        cluster.run(stays, 3)
    assert (len(cluster.settle()), len(cluster.sim.calls("cordon"))) == (2, 1)


@pytest.mark.parametrize("restarts", [False, True])
def test_a_drain_that_misses_its_deadline_is_undone(simulate, restarts):
    cluster, _ = draining(simulate, driver_with("scaler", drain=lambda *_: None))
    cluster.sim.run(200)
    if restarts:
        cluster.sim.restart()
    cluster.sim.run(95)
    assert cluster.cordoned()
    cluster.sim.run(40)
    assert (cluster.cordoned(), len(cluster.hosts()), cluster.state.changing) == ([], 2, False)


def test_a_drain_that_cannot_be_undone_is_seen_through(simulate):
    cluster, work = draining(simulate, driver_with("scaler", FINAL_DRAINS, drain=lambda *_: None))
    cluster.cloud.fail("uncordon", Rejected("it is draining"), times=math.inf)
    cluster.sim.until(lambda: "cannot be undone" in cluster.sim.alarms().get("cluster", ""))
    assert cluster.order(2).add == 1
    cluster.cloud.vanish(work.id)
    assert work.parent not in [host.id for host in cluster.settle()]


def test_a_final_drain_that_never_began_leaves_no_cordon(simulate):
    cluster, _ = draining(simulate, FINAL_DRAINS)
    cluster.cloud.fail("drain", DriverError("503"), times=math.inf)
    assert (len(cluster.settle()), cluster.cordoned()) == (2, [])


def test_a_final_drain_that_is_refused_at_once_is_undone(simulate):
    cluster, _ = draining(simulate, FINAL_DRAINS)
    cluster.cloud.fail("drain", Rejected("it has another task"))
    assert (len(cluster.settle()), cluster.cordoned()) == (2, [])
