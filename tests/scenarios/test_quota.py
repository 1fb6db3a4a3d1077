"""Failures of similar tools in counting against quota."""

import math

import pytest

from nodeyard.engine.state.caller import ADMIN
from nodeyard.sdk import DriverError, QuotaExceeded
from nodeyard.services import overview


def test_leaked_and_foreign_servers_count_against_the_quota(simulate):
    sim = simulate(options={"quota": {"instances": 10}})
    retired = sim.retired_ids(2)
    sim.active({"small": 4})
    sim.cloud.fail("delete server", DriverError("stuck"), times=math.inf)
    for tags in [*map(sim.tags, retired), {}, {}, {}]:
        sim.cloud.plant("server", tags, cost={"instances": 1})
    sim.run(60)

    waiting = [sim.lease() for _ in range(3)]
    sim.run(900)

    assert sim.states_of(*waiting) == ["active", "pending", "pending"]
    assert not any(call.error for call in sim.calls("create"))
    use = overview.status(sim.state, ADMIN).providers[0].quota["instances"]
    assert (use.ours, use.leaked, use.foreign, use.provider_limit, use.free) == (5, 2, 3, 10, 0)
    assert "other users of the provider (3), leaked instances (2)" in sim.explain(waiting[1])
    assert "stuck-leak" in sim.alarms()


@pytest.mark.parametrize("never_ready", [0, 1])
def test_launches_in_flight_count_against_a_limit(simulate, never_ready):
    options = {"boot_time": "5m", "listing_lag": "30s", "faults": {"never-ready": never_ready}}
    sim = simulate(limits={"instances": 3}, options=options)
    most = set()
    sim.checks.append(lambda: most.add(len(sim.servers())))

    asked = [sim.lease(ttl=60) for _ in range(50)]
    sim.run(4000)

    assert max(most) == 3
    assert len(sim.calls("create server")) > 9
    assert ("expired" in sim.states_of(*asked)) == (not never_ready)


@pytest.mark.parametrize("after_acceptance", [False, True])
def test_quota_refusals_wait_and_use_no_retries(simulate, after_acceptance):
    options = {
        "quota": {"instances": 1},
        "foreign": {"instances": 1},
        "reports_quota": False,  # so it says -1
        "late_quota_check": after_acceptance,
    }
    sim = simulate(options=options, launch_retries=3)

    lease = sim.lease()
    sim.until(lambda: len(sim.kinds("node.launch-failed")) == 5)
    assert {event.details["error"] for event in sim.kinds("node.launch-failed")} == {
        "quota-exceeded"
    }
    assert sim.state_of(lease) == "pending"
    sim.cloud.behave(foreign={})

    sim.until_state(lease, "active", within=60)
    assert sim.state.leases[lease].failures == {}
    assert overview.status(sim.state, ADMIN).providers[0].quota["instances"].provider_limit is None


def test_a_side_resources_quota_refusal_uses_no_retries_either(simulate):
    sim = simulate(labels={"small": {"ports": 1, "address": True}}, launch_retries=0)
    sim.cloud.fail("create port", QuotaExceeded("ports"), times=3)
    sim.cloud.fail("create address", QuotaExceeded("addresses"), times=2)

    sim.active()
    sim.run(60)

    assert sorted(thing.kind for thing in sim.cloud.things()) == ["address", "port", "server"]


def test_broken_warm_servers_are_replaced_and_their_message_is_kept(simulate):
    sim = simulate(pools={"small": {"min-ready": 2}})
    sim.until(lambda: len(sim.nodes("ready")) == 2)
    broken = sim.nodes()
    for node in broken:
        sim.cloud.change(node.instance_id, fault="the hypervisor is on fire")
    sim.cloud.behave(faults={"boot_failure": 1})
    sim.cloud.calls.clear()

    sim.run(600)
    assert 4 < len(sim.calls("create server")) < 40
    sim.cloud.behave(faults={})
    sim.run(120)

    assert [node.state for node in sim.nodes()] == ["ready", "ready"]
    assert [server.fault for server in sim.servers()] == [None, None]
    sim.restart()
    for node in broken:
        history = overview.explain(sim.state, node.id, ADMIN).events
        assert any("the hypervisor is on fire" in event.message for event in history)
