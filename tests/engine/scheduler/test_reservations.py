"""A lease reserves no capacity that waiting cannot bring it."""

import pytest

from nodeyard.engine.nodes import holds
from nodeyard.engine.state.caller import Caller
from nodeyard.model.token_records import Role
from tests.support.clusters import Cluster
from tests.support.simulation import provider
from tests.support.stacks import Stacks, stack

RED = Caller("ci", Role.USER, "red")
TEN = {"instances": 10}


def test_a_lease_that_a_stack_leaves_no_room_for_blocks_neither_leases_nor_repairs(simulate):
    site = Stacks(sim := simulate(limits=TEN))
    site.ready(stack(db=("small", 2)))
    large = sim.lease({"small": 10})
    assert sim.until_state(sim.lease(), "active") < 5
    sim.cloud.vanish(site.server("db-0").id)
    site.settle(state="changing")
    site.settle(within=60)
    assert "would not fit even if the other leases ended" in sim.explain(large)


def test_it_reserves_again_once_the_stack_has_gone(simulate):
    site = Stacks(sim := simulate(limits=TEN))
    site.ready(stack(db=("small", 2)))
    large, passing = sim.lease({"small": 10}), sim.active()
    site.delete()
    later = sim.lease()
    sim.run(60)
    sim.release(passing)
    sim.until_state(large, "active")
    assert sim.state_of(later) == "pending"


def test_nor_does_one_that_a_cluster_leaves_no_room_for(simulate):
    cluster = Cluster(simulate, provider={"limits": TEN})
    cluster.scale(2)
    cluster.sim.lease({"small": 10})
    assert cluster.sim.until_state(cluster.sim.lease(), "active") < 30


@pytest.mark.parametrize(("seconds", "expected"), [(7 * 86_400, "active"), (600, "pending")])
def test_a_hold_is_waited_for_only_if_it_is_short(simulate, seconds, expected):
    sim = simulate(limits=TEN)
    lease = sim.active()
    sim.do(holds.hold, sim.node_of(lease).id, "to look at", seconds)
    sim.release(lease)
    sim.lease({"small": 10})
    later = sim.lease()
    sim.run(60)
    assert sim.state_of(later) == expected


def test_the_same_goes_for_a_tenants_limits(simulate):
    sim = simulate({"cloud": provider()}, sections={"tenants": {"red": {"limits": TEN}}})
    site = Stacks(sim)
    site.apply(stack(db=("small", 2)), caller=RED)
    site.settle()
    sim.lease({"small": 10}, tenant="red")
    assert sim.until_state(sim.lease(tenant="red"), "active") < 5
