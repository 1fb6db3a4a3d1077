"""A rate limit that concerns one kind of call."""

from nodeyard.sdk import RateLimited
from tests.support.simulation import provider


def throttle(sim, name, seconds=100):
    sim.cloud.fail(name, RateLimited(retry_after=seconds, this_kind_only=True))


def test_throttled_launches_do_not_stop_deletes_and_no_node_is_launched_twice(simulate):
    sim, names = simulate(launch_timeout="30s", launch_retries=0), []
    held, create = sim.active(), sim.cloud.create
    sim.cloud.create = lambda kind, name, *a, **k: names.append(name) or create(kind, name, *a, **k)
    throttle(sim, "create server")
    waiting = sim.lease()
    sim.run(1)
    sim.release(held)
    assert sim.until(lambda: not sim.servers()) < 5
    assert "a pause in launches" in sim.explain(waiting)
    assert 95 < sim.until_state(waiting, "active") < 105
    assert len(names) == len(set(names)) == 2


def test_throttled_deletes_do_not_stop_launches(simulate):
    sim = simulate()
    throttle(sim, "delete")
    sim.release(sim.active())
    sim.run(1)
    assert sim.until_state(sim.lease(), "active") < 2
    assert 95 < sim.until(lambda: len(sim.servers()) == 1) < 115
    assert len(sim.calls("delete server")) == 2


def test_throttled_listings_are_not_repeated_early(simulate):
    sim = simulate()
    throttle(sim, "list server")
    sim.until(lambda: sim.kinds("provider.rate-limited"))
    before = len(sim.calls("list server"))
    assert 99 < sim.until(lambda: len(sim.calls("list server")) > before) < 102


def test_a_lease_goes_to_another_provider_while_launches_are_throttled(simulate):
    sim = simulate({"a": provider(), "b": provider(priority=200)})
    throttle(sim, "create server")
    assert sim.node_of(sim.active()).provider == "b"
