"""No tenant's leases, stacks, jobs or events can use up the server."""

import tracemalloc

import pytest

from nodeyard.engine.auth import permissions
from nodeyard.engine.leases import leases
from nodeyard.engine.nodes import holds
from nodeyard.engine.state.caller import ADMIN, Caller
from nodeyard.engine.state.errors import Refused
from nodeyard.model.records import Request
from nodeyard.model.token_records import Role
from nodeyard.util import limits
from tests.support.stacks import Stacks, stack

RED, BLUE = (Caller("ci", Role.USER, tenant) for tenant in ("red", "blue"))
AS_RED = {"tenant": "red", "restricted": True}


def full_metadata(number):
    length = limits.METADATA_LENGTH
    items = range(limits.METADATA_ITEMS)
    return {f"{n}": f"{number} {n}".ljust(length, "x") for n in items}


def make_and_cancel(sim, count, metadata=lambda number: {}):
    def some(state, numbers):
        for number in numbers:
            request = Request(nodes={"small": 1}, metadata=metadata(number))
            leases.release(state, leases.create(state, "red", request, None, restricted=True).id)

    for first in range(0, count, 50):
        sim.do(some, range(first, min(first + 50, count)))
        sim.events.clear()


def stored(sim, prefix):
    return [key for key in sim.store.items if key.startswith(prefix)]


def test_making_and_cancelling_10000_leases_erases_nobody_elses_history(simulate):
    sim = simulate()
    sim.release(lease := sim.active(tenant="blue"))
    sim.run(30)
    before = list(sim.state.journal.history.oldest_first(BLUE))
    make_and_cancel(sim, 10_050)
    sim.restart()
    history = sim.state.journal.history
    assert list(history.oldest_first(BLUE)) == before
    assert sim.state_of(lease) == "released"
    assert len(list(history.oldest_first(RED))) == limits.EVENTS_KEPT
    assert len(stored(sim, "events/")) == len(list(history.oldest_first(ADMIN)))


def test_when_all_histories_together_are_too_long_the_longest_gives_way(simulate, monkeypatch):
    monkeypatch.setattr(limits, "ALL_EVENTS_KEPT", 30)
    sim = simulate()
    make_and_cancel(sim, 20)
    sim.release(sim.active(tenant="blue"))
    history = sim.state.journal.history
    assert list(history.oldest_first(BLUE)) == [
        each for each in sim.events if each.tenant == "blue"
    ]
    ids = [event.id for event in history.oldest_first(ADMIN)]
    assert len(ids) == len(stored(sim, "events/")) == 30
    assert [event.id for event in history.newest_first(ADMIN)] == ids[::-1] == sorted(ids)[::-1]
    for index in (0, 3, 27, 29):
        assert [each.id for each in history.oldest_first(ADMIN, ids[index])] == ids[index + 1 :]


@pytest.mark.slow
def test_3000_leases_with_full_metadata_leave_a_bounded_amount_behind(simulate):
    """The memory that is counted includes the store, which is a dict here."""
    sim = simulate()
    tracemalloc.start()
    try:
        make_and_cancel(sim, 1_000, full_metadata)
        early = tracemalloc.get_traced_memory()[0]
        make_and_cancel(sim, 2_000, full_metadata)
        late, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 100 << 20
    assert late - early < 5 << 20, "only the events should still grow"
    assert len(stored(sim, "leases/")) == len(sim.state.leases) < 300


def test_the_oldest_ended_leases_go_first_but_not_one_with_a_held_node(simulate, monkeypatch):
    monkeypatch.setattr(limits, "ENDED_LEASES", 5)
    sim = simulate()
    with_hold, other = sim.active(**AS_RED), sim.active(tenant="blue")
    sim.do(holds.hold, sim.node_of(with_hold).id, "for a look", 600)
    sim.release(with_hold), sim.release(other)
    sim.release(first := sim.lease(key="first", **AS_RED))
    sim.run(30)
    make_and_cancel(sim, 10)
    sim.restart()
    assert {with_hold, other} < sim.state.leases.keys()
    assert first not in sim.state.leases
    assert len(sim.state.leases_of["red"].by_id) == 5
    sim.run(2 * leases.KEPT_SECONDS)
    assert (stored(sim, "leases/"), +sim.state.leases_of["red"].counts) == ([], {})


def test_a_store_with_too_many_ended_leases_opens_whole_and_shrinks_in_steps(simulate, monkeypatch):
    sim = simulate()
    make_and_cancel(sim, 2_500)
    monkeypatch.setattr(limits, "ENDED_LEASES", 10)
    sim.restart()
    assert len(sim.state.leases) == 2_500
    make_and_cancel(sim, 1)
    assert len(sim.state.leases) == 1_501
    sim.run(5)
    assert len(sim.state.leases) == 10


def test_open_leases_may_hold_only_so_much_text(simulate, monkeypatch):
    monkeypatch.setattr(limits, "OPEN_LEASE_BYTES", 200_000)
    sim = simulate()
    first, _ = (sim.lease(metadata=full_metadata(n), **AS_RED) for n in range(2))
    sim.restart()
    with pytest.raises(Refused, match="open leases of tenant red would take more than") as refusal:
        sim.lease(metadata=full_metadata(2), **AS_RED)
    assert refusal.value.code == "tenant-limit"
    sim.lease(metadata=full_metadata(2), tenant="blue", restricted=True)
    sim.release(first)
    sim.lease(metadata=full_metadata(2), **AS_RED)


def test_a_tenant_may_wait_for_only_so_many_different_things(simulate, monkeypatch):
    monkeypatch.setattr(limits, "SHAPES_OF_TENANT", 3)
    sim = simulate(limits={"instances": 9})
    sim.active({"small": 9})
    for count in (1, 2, 3, 3):
        sim.lease({"small": count}, **AS_RED)
    with pytest.raises(Refused, match="3 different waiting requests of one tenant"):
        sim.lease({"small": 4}, **AS_RED)
    sim.lease({"small": 4}, tenant="blue", restricted=True)


@pytest.mark.parametrize(("rules", "days"), [({}, 1), ({"longest-queue-timeout": "3d"}, 3)])
def test_a_users_queue_timeout_is_bounded(simulate, rules, days):
    sim = simulate(sections={"tenants": {"red": rules}})
    sim.lease(queue_timeout=days * 86_400, **AS_RED)
    with pytest.raises(Refused, match=f"`longest-queue-timeout` of tenant red is {days}d"):
        sim.lease(queue_timeout=days * 86_400 + 1, **AS_RED)
    sim.lease(queue_timeout=30 * 86_400, tenant="red")


@pytest.mark.parametrize(("rules", "days"), [({}, 7), ({"longest-hold": "2d"}, 2)])
def test_a_users_hold_is_shortened_to_the_bound(simulate, rules, days):
    sim = simulate(sections={"tenants": {"red": rules}})
    node, year = sim.node_of(sim.active(**AS_RED)).id, 365 * 86_400
    assert permissions.authorize_hold(sim.state, RED, node, year) == days * 86_400
    assert permissions.authorize_hold(sim.state, ADMIN, node, year) == year


def test_empty_stacks_are_bounded_in_number_and_size(simulate, monkeypatch):
    monkeypatch.setattr(limits, "STACKS_OF_TENANT", 2)
    site = Stacks(simulate())
    for name in ("a", "b", "b"):
        site.apply(stack(name, db=("small", 0)), caller=RED)
    with pytest.raises(Refused, match="tenant red has reached the limit of 2 stacks"):
        site.apply(stack("c", db=("small", 0)), caller=RED)
    site.apply(stack("c", db=("small", 0)), caller=BLUE)
    monkeypatch.setattr(limits, "STACK_BYTES_OF_TENANT", 1_000)
    with pytest.raises(Refused, match="the stacks of tenant red would take more than"):
        site.apply(stack("b", **{f"n{n}": ("small", 0) for n in range(40)}), caller=RED)


def test_a_renewal_stores_a_few_bytes_whatever_the_lease_holds(simulate):
    sim, written = simulate(), []
    lease = sim.active(metadata=full_metadata(0), ttl=3600)
    sim.run(100)
    sim.store.written = lambda changes: written.extend(filter(None, changes.values()))
    sim.renew(lease, 7200)
    assert 0 < sum(map(len, written)) < 300
    expiry = sim.state.leases[lease].expires_at
    sim.restart()
    assert (sim.state.leases[lease].ttl, sim.state.leases[lease].expires_at) == (7200, expiry)
    sim.release(lease)
    assert stored(sim, "renewals/") == []


def test_a_later_change_to_a_lease_is_not_undone_by_its_stored_renewal(simulate):
    sim = simulate()
    lease = sim.active(ttl=3600)
    sim.renew(lease, 7200)
    sim.restart()
    sim.do(leases.stop_deadlines, sim.state.leases[lease])
    sim.restart()
    assert (sim.state.leases[lease].ttl, sim.state.leases[lease].expires_at) == (7200, None)
