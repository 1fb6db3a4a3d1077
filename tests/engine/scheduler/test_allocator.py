import math

import pytest

from nodeyard.engine.leases import leases
from nodeyard.engine.scheduler import allocator
from nodeyard.model.records import Request
from nodeyard.sdk import DriverError, NoCapacity, Rejected
from tests.support.simulation import provider

SIZES = {"small": {"cores": 1}, "large": {"cores": 4}}


def served_in_turn(sim, holder, waiting):
    """Release each holder in turn, and return the order in which the waiting became active."""
    order = []
    for _ in waiting:
        sim.release(holder)
        sim.run(10)
        (holder,) = (lease for lease in waiting if sim.state_of(lease) == "active")
        order.append(holder)
    return order


def test_leases_are_served_by_priority_then_arrival_even_across_a_restart(simulate):
    sim = simulate(labels=["small", "other"], limits={"instances": 1})
    holder = sim.active()
    a, b, c, d = (
        sim.lease("small", priority=100),
        sim.lease("other", priority=100),
        sim.lease("other", priority=5),
        sim.lease("small", priority=100),
    )
    sim.restart()
    assert served_in_turn(sim, holder, [a, b, c, d]) == [c, a, b, d]


def test_a_large_lease_is_not_starved_by_small_ones(simulate):
    sim = simulate(labels=SIZES, limits={"cores": 4}, options={"delete_time": "20s"})
    holders = [sim.active() for _ in range(4)]
    large, later = sim.lease("large"), []
    for holder in holders:
        later.append(sim.lease())
        sim.release(holder)
        sim.run(15)
    sim.until_state(large, "active", within=30)
    assert sim.states_of(*later) == ["pending"] * 4


def test_a_lease_of_two_scarce_labels_is_not_starved_by_turns(simulate):
    one = {"limits": {"instances": 1}}
    sim = simulate(labels={"a": one, "b": one})
    a, b = sim.active("a"), sim.active("b")
    both = sim.lease({"a": 1, "b": 1})
    for holder, label in ((a, "a"), (b, "b")):
        sim.lease(label)
        sim.release(holder)
        sim.run(10)
    assert sim.state_of(both) == "active"


def test_a_lease_that_waits_for_its_labels_limit_holds_up_no_other_label(simulate):
    sim = simulate(
        labels={"gpu": {"limits": {"instances": 1}}, "small": {}}, limits={"instances": 2}
    )
    sim.active("gpu")
    sim.lease("gpu", priority=0)
    assert sim.until_state(sim.lease("small"), "active") < 1


def test_a_lease_that_waits_for_one_resource_holds_up_none_that_needs_others(simulate):
    sim = simulate(labels={"gpu": {"resources": {"gpus": 1}}, "small": {}}, limits={"gpus": 1})
    sim.active("gpu")
    sim.lease("gpu")
    assert sim.until_state(sim.lease("small"), "active") < 1


def test_a_lease_that_only_other_tenants_could_make_room_for_holds_up_nobody(simulate):
    sim = simulate(options={"quota": {"instances": 5}, "foreign": {"instances": 3}})
    large = sim.lease({"small": 4})
    assert sim.until_state(sim.lease(), "active") < 1
    sim.cloud.behave(foreign={})
    sim.until_state(large, "active", within=40)


def test_the_best_provider_is_filled_first_and_the_next_takes_the_overflow(simulate):
    sim = simulate(
        {"dear": provider(priority=2), "cheap": provider(priority=1, limits={"instances": 2})}
    )
    assert [sim.node_of(sim.active()).provider for _ in range(3)] == ["cheap", "cheap", "dear"]


def test_a_slow_first_listing_does_not_send_a_lease_to_a_worse_provider(simulate):
    sim = simulate({"best": provider(priority=1), "next": provider()}, start=False)
    sim.latency = lambda call: 2 if call.provider == "best" else 0.01
    sim.start()
    assert sim.node_of(sim.active()).provider == "best"


def test_all_nodes_come_from_one_provider_unless_the_lease_says_otherwise(simulate):
    sim = simulate({name: provider(limits={"instances": 3}) for name in "ab"})
    sim.active({"small": 2})
    sim.active({"small": 2})
    together = sim.lease({"small": 2})
    sim.run(60)
    assert sim.state_of(together) == "pending"
    sim.release(together)

    anywhere = sim.active({"small": 2}, same_provider=False)
    assert [node.provider for node in sim.nodes_of(anywhere)] == ["a", "b"]


def test_a_spread_lease_gives_a_rare_label_its_room_first(simulate):
    one = {"instances": 1}
    sim = simulate({"a": provider(["any", "rare"], limits=one), "b": provider(["any"], limits=one)})
    lease = sim.active({"any": 1, "rare": 1}, same_provider=False)
    assert {node.label: node.provider for node in sim.nodes_of(lease)} == {"rare": "a", "any": "b"}


@pytest.mark.parametrize("error", [Rejected("bad image"), NoCapacity("full"), DriverError("500")])
def test_a_lease_falls_over_to_the_next_provider_when_launches_fail(simulate, error):
    sim = simulate({"broken": provider(priority=1), "sound": provider(priority=2)})
    sim.cloud.fail("create server", error, times=math.inf)
    lease = sim.lease({"small": 3})
    assert sim.until_state(lease, "active") < 10
    assert {node.provider for node in sim.nodes_of(lease)} == {"sound"}


def test_one_failed_node_is_replaced_and_the_rest_are_kept(simulate):
    sim = simulate({name: provider(options={"boot_time": "30s"}) for name in "ab"})
    sim.cloud.fail("create server", Rejected("a hiccup"))
    lease = sim.active({"small": 4})
    assert {node.provider for node in sim.nodes_of(lease)} == {"a"}
    assert len(sim.calls("create server")) == 5


def test_a_half_launched_lease_moves_whole_when_its_provider_cannot_finish_it(simulate):
    sim = simulate({name: provider(["small", "large"]) for name in "ab"})
    create = sim.cloud.create

    def no_large_ones(kind, name, tags, cost):
        if tags["nodeyard-label"] == "large":
            raise NoCapacity("no host is large enough")
        return create(kind, name, tags, cost)

    sim.cloud.create = no_large_ones
    lease = sim.active({"small": 2, "large": 1})
    sim.run(30)
    assert {node.provider for node in sim.nodes_of(lease)} == {"b"}
    assert sim.servers("a") == []


def test_two_half_launched_leases_do_not_wait_for_each_other(simulate):
    options = {"quota": {"instances": 2}, "reports_quota": False}
    sim = simulate(options=options, workers=1, labels=["a", "b"])
    first, second = sim.lease({"a": 1, "b": 1}, ttl=30), sim.lease({"a": 2}, ttl=30)
    sim.until(lambda: sim.states_of(first, second) == ["expired"] * 2, within=900)


def test_a_lease_fails_with_the_cause_when_every_provider_has_used_its_attempts(simulate):
    options = {"faults": {"boot-failure": 1}}
    sim = simulate({name: provider(options=options, launch_retries=1) for name in "ab"})
    lease = sim.lease()
    sim.until_state(lease, "failed")
    sim.run(30)
    assert sim.reason_of(lease) == (
        "its launches failed after 4 attempts, the last on b: the server failed to boot"
    )
    assert [len(sim.calls("create server", cloud)) for cloud in sim.clouds.values()] == [2, 2]
    assert sim.nodes() == []


def test_nodes_that_fail_together_use_one_attempt(simulate):
    sim = simulate(launch_retries=1)
    sim.cloud.fail("create server", Rejected("a bad moment"), times=5)
    assert sim.state.leases[sim.active({"small": 5})].failures == {"cloud": 1}


@pytest.mark.slow
def test_a_queue_of_100000_costs_a_release_or_another_label_next_to_nothing(simulate, monkeypatch):
    sim = simulate(labels={"small": {"limits": {"instances": 1}}, "other": {}})
    holder, request = sim.active(), Request(nodes={"small": 1})
    sim.store.commit = lambda changes: written.append(len(changes))
    written, turns = [], []
    waiting = sim.do(
        lambda state: [leases.create(state, "t", request, None) for _ in range(100_000)]
    )
    take_turn = allocator._try_to_serve
    monkeypatch.setattr(
        allocator, "_try_to_serve", lambda *args: turns.append(1) or take_turn(*args)
    )
    written.clear()

    sim.release(holder)
    sim.active("other")
    sim.until_state(waiting[0].id, "active")

    assert len(turns) < 30
    assert sum(written) < 80
    assert "99,998 leases are ahead of it" in sim.explain(waiting[-1].id)


def test_a_lease_of_1000_nodes_is_served_within_the_workers(simulate):
    sim = simulate(options={"boot_time": "30s"}, workers=4)
    running = sim.state.providers["cloud"].running
    busiest = set()
    sim.checks = [lambda: busiest.add(len(running["launch"]))]
    assert len(sim.nodes_of(sim.active({"small": 1000}))) == 1000
    assert max(busiest) == 4
    assert len(sim.calls("list server")) < 60
