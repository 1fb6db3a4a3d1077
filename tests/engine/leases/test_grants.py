"""A driver that has `assign` learns which lease gets each node."""

import pytest

from nodeyard.engine.state.calls import Check, Grant
from nodeyard.sdk import DriverError, Holder, Rejected
from tests.support.clusters import Cluster
from tests.support.simulation import driver_with

POOL = {"small": {"min-ready": 1}}


def assigning(told, errors=()):
    errors = list(errors)

    def assign(self, instance, holder):
        told.append((instance.id, holder))
        if errors:
            raise errors.pop()

    return driver_with("launcher", assign=assign)


def test_each_node_is_assigned_before_its_lease_is_active(simulate):
    told = []
    sim = simulate(pools=POOL, labels=("small", "large"), driver=assigning(told))
    sim.run(5)
    assert told == []
    lease = sim.active({"small": 2, "large": 1}, tenant="web")
    holder = Holder(tenant="web", lease=lease, nodes=3)
    assert dict(told) == {node.instance_id: holder for node in sim.nodes_of(lease)}
    assert sim.calls("update server") == []


def test_a_node_that_may_have_been_assigned_serves_no_other_lease(simulate):
    sim = simulate(pools=POOL, driver=assigning([]))
    sim.hangs = lambda call: isinstance(call, Grant)
    lease = sim.lease()
    sim.run(1)
    first = sim.node_of(lease)
    sim.restart()
    sim.release(lease)
    sim.unhang()
    assert sim.node_of(sim.active()).id != first.id


def test_a_passing_error_is_retried_on_the_same_node(simulate):
    told = []
    sim = simulate(driver=assigning(told, [DriverError("busy")] * 2))
    sim.active()
    assert (len(told), len(set(told))) == (3, 1)


def test_a_refusal_fails_the_launch_with_its_cause(simulate):
    sim = simulate(driver=assigning([], [Rejected("no network is left")]), launch_retries=0)
    lease = sim.lease()
    sim.until_state(lease, "failed")
    assert "node was not assigned: no network is left" in sim.reason_of(lease)


@pytest.mark.parametrize("error", [Rejected("no"), DriverError("busy")])
def test_a_worker_is_not_deleted_for_a_failed_assignment(simulate, error):
    told = []
    cluster = Cluster(simulate, driver=assigning(told, [error] * 6))
    assert len(cluster.scale(1)) == 1
    cluster.sim.until(lambda: cluster.sim.nodes("in-use"))
    assert (len(told), len(set(told))) == (7, 1)


def test_a_worker_is_assigned_once_its_hung_calls_return(simulate):
    told = []
    cluster = Cluster(simulate, driver=assigning(told))
    cluster.sim.hangs = lambda call: isinstance(call, Check)
    cluster.order(1)
    cluster.sim.until(lambda: cluster.sim.nodes("ready"), 1000)
    cluster.sim.run(100)
    assert told == []
    cluster.sim.unhang()
    cluster.sim.run(1)
    assert len(told) == len(cluster.sim.nodes("in-use")) == 1
