"""Failures of similar tools in which something in use was destroyed."""

import pytest

from nodeyard.engine.control import admin
from nodeyard.engine.state.calls import Observe
from nodeyard.engine.state.errors import Refused


def test_a_cloud_that_ignores_filters_loses_only_our_leaked_port(simulate):
    sim = simulate(labels={"small": {"ports": 1}}, options={"ignores_filters": True})
    (retired,) = sim.retired_ids()
    sim.active({"small": 10})
    for _ in range(3):
        sim.cloud.plant("port")
    for _ in range(2):
        sim.cloud.plant("port", sim.tags(retired) | {"nodeyard-installation": "another"})
    innocent = list(sim.cloud.things("port"))
    sim.cloud.plant("port", sim.tags(retired))
    sim.cloud.calls.clear()

    sim.run(600)

    assert len(innocent) == 15
    assert sim.cloud.things("port") == innocent
    assert [call.name for call in sim.calls("delete")] == ["delete port"]


def test_a_sweep_of_an_unusual_share_halts_until_an_operator_agrees(simulate):
    sim = simulate(labels={"small": {"ports": 1}})
    retired = sim.retired_ids(11)
    sim.active({"small": 2})
    for node_id in retired:
        sim.cloud.plant("port", sim.tags(node_id))

    sim.run(600)
    assert len(sim.cloud.things("port")) == 13
    assert "11 leaks for 2 nodes" in sim.alarms()["sweep-halted"]

    sim.do(admin.resume, "cloud")
    sim.run(60)
    assert len(sim.cloud.things("port")) == 2
    assert sim.alarms() == {}


@pytest.mark.parametrize("slow_half", ["request", "reply"])
def test_a_server_launched_during_a_listing_is_neither_leak_nor_loss(simulate, slow_half):
    sim = simulate()
    delays = iter([20, 0.01] if slow_half == "request" else [0.01, 20])
    sim.latency = lambda call: next(delays, 0.01) if isinstance(call, Observe) else 0.01
    sim.run(31)
    assert sim.state.providers["cloud"].running["list"]

    lease = sim.active()
    sim.run(600)

    assert sim.state_of(lease) == "active"
    assert sim.calls("delete") == []


def test_one_empty_listing_ends_no_lease(simulate):
    sim = simulate()
    held = [sim.active() for _ in range(5)]
    sim.run(5)
    sim.cloud.calls.clear()
    sim.cloud.list = lambda kind: []

    sim.until(lambda: all(watch.misses == 1 for watch in sim.state.statuses.values()))
    del sim.cloud.list
    sim.run(600)

    assert sim.states_of(*held) == ["active"] * 5
    assert sim.calls("delete") == []


def test_a_node_that_was_given_up_for_lost_is_not_swept_from_under_its_holder(simulate):
    sim = simulate()
    lease = sim.active()
    sim.cloud.list = lambda kind: []
    sim.until_state(lease, "failed")
    del sim.cloud.list

    sim.run(600)
    sim.restart()
    sim.run(600)
    assert len(sim.servers()) == 1

    sim.release(lease)
    sim.run(60)
    assert sim.servers() == []


def test_a_warm_node_picked_for_removal_is_never_handed_over(simulate):
    pools = {"small": {"min-ready": 1, "max-ready-age": "1m"}}
    sim = simulate(pools=pools, options={"delete_time": "30s"})
    sim.until(lambda: sim.nodes("deleting"))
    (doomed,) = sim.nodes("deleting")

    assert sim.node_of(sim.active()).id != doomed.id


def test_a_warm_node_that_just_took_work_is_not_removed_for_its_age(simulate):
    sim = simulate(pools={"small": {"min-ready": 1, "max-ready-age": "1m"}})
    sim.until(lambda: sim.nodes("ready"))
    (warm,) = sim.nodes()
    sim.run(sim.state.statuses[warm.id].ready_since + 59.99 - sim.now)

    lease = sim.lease()
    sim.run(600)

    assert sim.node_of(lease).id == warm.id
    assert warm.instance_id in [server.id for server in sim.servers()]


def test_a_server_deleted_by_hand_costs_no_other_node(simulate):
    sim = simulate()
    victim, *others = (sim.active() for _ in range(4))
    sim.cloud.vanish(sim.node_of(victim).instance_id)

    sim.run(600)

    assert sim.states_of(victim, *others) == ["failed", "active", "active", "active"]
    assert len(sim.servers()) == 3


def test_a_lease_lasts_while_it_is_renewed_and_a_late_call_harms_nobody(simulate):
    sim = simulate(limits={"instances": 1})
    lease = sim.active(ttl=60)
    for _ in range(8 * 60 * 3):
        sim.run(20)
        sim.renew(lease)
    successor = sim.lease()

    sim.run(59.9)
    assert sim.state_of(lease) == "active"
    assert sim.calls("delete") == []
    sim.run(0.2)
    assert sim.state_of(lease) == "expired"

    sim.until_state(successor, "active")
    with pytest.raises(Refused, match="expired: it was not renewed within its ttl of 1m"):
        sim.renew(lease)
    sim.release(lease)
    sim.run(60)
    assert sim.states_of(lease, successor) == ["expired", "active"]
    assert len(sim.servers()) == 1


@pytest.mark.parametrize("outage", ["down", "frozen"])
def test_holders_get_time_to_renew_after_an_outage_of_the_server(simulate, outage):
    sim = simulate()
    alive, dead = sim.active(ttl=60), sim.active(ttl=60)
    if outage == "down":
        sim.restart(downtime=300)
    else:
        sim.clock.advance(300)

    sim.run(59)
    assert sim.states_of(alive, dead) == ["active", "active"]
    sim.renew(alive)
    sim.run(2)
    assert sim.states_of(alive, dead) == ["active", "expired"]
