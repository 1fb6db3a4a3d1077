"""What an event costs must not grow with the fleet or the queue. Work is counted, never timed."""

import sys
from collections import Counter

import pytest

from nodeyard.engine.leases import leases
from nodeyard.engine.reconcile import instances
from nodeyard.model.records import Request
from tests.support.simulation import provider
from tests.support.stacks import LABELS, Stacks, hosts, lab, stack

pytestmark = pytest.mark.slow

FEW, MANY = 20, 400


def work(sim, action):
    """Count the engine's lines, the commits, the records in them, and the cloud's requests."""
    counts, run_batch = Counter(), sim.coordinator.run_batch

    def trace(frame, event, argument):
        counts["lines"] += event == "line"
        return trace

    def traced(take_in):
        outer = sys.gettrace()
        sys.settrace(trace)
        try:
            return run_batch(take_in)
        finally:
            sys.settrace(outer)

    sim.coordinator.run_batch = traced
    sim.store.written = lambda changes: counts.update(commits=1, records=len(changes))
    sim.cloud.calls.clear()
    action()
    sim.coordinator.run_batch = run_batch
    return counts + Counter(call.name for call in sim.cloud.calls)


def ask(sim, label, count):
    request = Request(nodes={label: 1}, ttl=86_400)
    return sim.do(lambda state: [leases.create(state, "t", request, None).id for _ in range(count)])


@pytest.fixture
def fleet(simulate):
    def start(held=0, waiting=0):
        labels = {"small": {}, "warm": {}, "scarce": {"limits": {"instances": 1}}}
        sim = simulate({"cloud": provider(labels)}, pools={"warm": {"min-ready": 2}})
        sim.checks.clear()
        sim.holder = sim.active("scarce")
        ask(sim, "small", held)
        ask(sim, "scarce", waiting)
        sim.until(lambda: sim.state.lease_counts["active"] == held + 1)
        sim.run(130)
        return sim

    return start


def cycle(sim, label):
    sim.release(sim.active(label))
    sim.run(3)


EVENTS = {
    "a warm lease": lambda sim: cycle(sim, "warm"),
    "a launch": lambda sim: cycle(sim, "small"),
    "a release at the limit": lambda sim: (sim.release(sim.holder), sim.run(3)),
    "a minute of listings": lambda sim: sim.run(60),
}


@pytest.mark.parametrize("event", EVENTS)
def test_an_event_costs_as_much_beside_many_nodes_and_leases_as_beside_few(fleet, event):
    sims = [fleet(held=size, waiting=size) for size in (FEW, MANY)]
    few, many = (work(sim, lambda sim=sim: EVENTS[event](sim)) for sim in sims)
    assert many.pop("lines") < 1.1 * few.pop("lines")
    assert many == few


def test_the_count_would_show_a_listing_that_looks_at_every_node(fleet, monkeypatch):
    monkeypatch.setattr(instances, "_is_steady", lambda *_: False)
    sims = [fleet(held=size) for size in (FEW, MANY)]
    few, many = (work(sim, lambda sim=sim: sim.run(60)) for sim in sims)
    assert many["lines"] > 3 * few["lines"]


def test_a_warm_lease_is_active_after_one_commit(fleet):
    sim = fleet()
    assert work(sim, lambda: sim.lease("warm"))["commits"] == 1
    assert sim.state.lease_counts["active"] == 2


def test_a_burst_costs_the_same_for_each_lease_whatever_its_size(fleet):
    def burst(size):
        sim = fleet()
        return work(sim, lambda: (ask(sim, "small", size), sim.run(5)))

    few, many = burst(FEW), burst(MANY)
    assert many["create server"] == MANY
    assert many["list server"] <= few["list server"] + 1
    for measure in ("lines", "commits", "records"):
        assert many[measure] / MANY < 1.1 * few[measure] / FEW


def test_a_start_writes_no_lease_again_that_keeps_its_time(fleet):
    sim, written = fleet(held=FEW), []
    sim.store.written = written.extend
    sim.restart()
    sim.run(1)
    assert sum(key.startswith("leases/") for key in written) <= 1


def test_a_mass_loss_is_taken_in_slices_and_in_full(fleet, monkeypatch):
    monkeypatch.setattr(instances, "_CHUNK_SIZE", 10)
    sim, sizes = fleet(held=100), []
    sim.store.written = lambda changes: sizes.append(sum("leases/" in key for key in changes))
    spared, *lost = (node for node in sim.nodes("in-use"))
    for node in lost:
        sim.cloud.vanish(node.instance_id)
    sim.restart()
    sim.run(60)
    assert max(sizes) == 10
    assert (sim.state.lease_counts["failed"], sim.nodes("in-use")) == (100, [spared])


def test_no_slice_is_put_off_that_a_hosts_books_need(simulate, monkeypatch):
    monkeypatch.setattr(instances, "_CHUNK_SIZE", 1)
    sim = simulate({"cloud": lab(hosts(1))})
    sim.restart(providers={"cloud": provider(LABELS)})
    sim.active({"small": 4})
    sim.restart(providers={"cloud": lab(hosts(1))})
    waiting = sim.lease()
    sim.run(20)
    assert not [each for each in sim.kinds("node.launching") if each.lease == waiting]


def test_one_large_lease_costs_the_same_for_each_node_whatever_its_size(fleet):
    def lines(size):
        sim = fleet()
        return work(sim, lambda: sim.active({"small": size}))["lines"] / size

    assert lines(MANY) < 1.1 * lines(FEW)


def test_probing_a_large_warm_lease_costs_the_same_for_each_node_whatever_its_size(simulate):
    def lines(size):
        sim = simulate(pools={"small": {"min-ready": size}}, options={"probe_before_lease": True})
        sim.checks.clear()
        sim.until(lambda: len(sim.state.providers["cloud"].warm) == size)
        return work(sim, lambda: sim.active({"small": size}))["lines"] / size

    assert lines(200) < 1.1 * lines(20)


FLOODS = {
    "over its own limit": ({"limits": {"instances": 600}}, {}),
    "over its own limit on cores": ({"limits": {"cores": 600}}, {}),
    "at a provider's limit": ({}, {"limits": {"instances": 600}}),
}


@pytest.mark.parametrize("flood", FLOODS)
def test_leases_of_500_shapes_do_not_double_what_another_tenants_lease_costs(simulate, flood):
    rules, limits = FLOODS[flood]
    sim = simulate(
        {"cloud": provider(), "other": provider(["a", "b"], **limits)},
        sections={"tenants": {"noisy": rules, "quiet": {}}},
    )
    sim.checks.clear()
    sim.active({"a": 600}, tenant="noisy", ttl=86_400)

    def cost():
        sim.run(130)
        return work(sim, lambda: (sim.release(sim.active(tenant="quiet")), sim.run(3)))["lines"]

    alone = cost()
    shapes = [Request(nodes={"a": 1 + n % 25, "b": 1 + n // 25}) for n in range(500)]
    sim.do(lambda state: [leases.create(state, "noisy", each, None) for each in shapes])
    assert len(sim.state.queue.tenants["noisy"].lines) == 500
    print(flood, cost() / alone)
    assert cost() < 2 * alone


def test_a_pass_costs_the_same_however_long_the_queues_of_several_tenants_are(simulate):
    def lines(size):
        sim = simulate(limits={"instances": 500})
        sim.checks.clear()
        holder = sim.active()
        sim.active({"small": 499})
        shapes = [Request(nodes={"small": 1 + n % 400}) for n in range(size)]
        for tenant in ("red", "blue", "green"):
            sim.do(lambda state, t=tenant: [leases.create(state, t, each, None) for each in shapes])
        sim.run(130)
        return work(sim, lambda: (sim.release(holder), sim.run(3)))["lines"]

    assert lines(2 * MANY) < 1.1 * lines(FEW)


@pytest.mark.parametrize("has_hosts", [False, True])
def test_launching_a_stack_costs_the_same_for_each_member_whatever_its_size(simulate, has_hosts):
    def lines(size):
        site = Stacks(sim := simulate({"cloud": lab(hosts(8, 64)) if has_hosts else provider()}))
        sim.checks.clear()
        kept = sim.state.lease_counts

        def launch():
            site.apply(stack(db=("small", size)))
            sim.until(lambda: kept["active"] == size)

        counted = work(sim, launch)["lines"]
        assert site.state() == "ready"
        return counted / size

    assert lines(MANY) < 1.1 * lines(FEW)


def test_a_pass_over_variants_costs_the_same_however_long_the_queue_is(simulate):
    def lines(size):
        variants = {f"v{n}": {"cores": n + 1, "list-price": n} for n in range(8)}
        sim = simulate(labels={"small": {"variants": variants}}, limits={"instances": 500})
        sim.checks.clear()
        holder = sim.active()
        sim.active({"small": 499})
        shapes = [Request(nodes={"small": 1 + n % 400}) for n in range(size)]
        sim.do(lambda state: [leases.create(state, "red", each, None) for each in shapes])
        sim.run(130)
        return work(sim, lambda: (sim.release(holder), sim.run(3)))["lines"]

    assert lines(2 * MANY) < 1.1 * lines(FEW)
