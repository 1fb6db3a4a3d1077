"""Each second of a machine's life is counted once, in one phase and for one payer."""

import pytest

from nodeyard.engine.nodes import holds
from nodeyard.sdk import DriverError, NoCapacity
from tests.support import usage
from tests.support.simulation import Crash

SMALL = {"small": {"cores": 2, "price": 3.6}}
TIMES = {"boot_time": "60s", "delete_time": "30s"}


def seconds(figures):
    phases = ("busy", "idle", "booting", "held", "deleting")
    return {each: round(getattr(figures, f"{each}_node_hours") * 3600) for each in phases}


def about(busy=0, idle=0, booting=0, held=0, deleting=0):
    """Listings are some seconds apart."""
    phases = {"busy": busy, "idle": idle, "booting": booting, "held": held, "deleting": deleting}
    return pytest.approx(phases, abs=7)


def finish(sim, lease):
    nodes = {node.id for node in sim.nodes_of(lease)}
    sim.release(lease)
    sim.until(lambda: not nodes & sim.state.nodes.keys(), within=10_000)


def test_a_cold_lease_pays_for_its_boot_its_use_and_its_deletion(simulate):
    sim = simulate(labels=SMALL, options=TIMES)
    lease = sim.active(tenant="ci")
    sim.run(600)
    finish(sim, lease)
    sim.run(1000)
    ((name, figures),) = usage.groups(sim).items()
    assert (name, seconds(figures)) == ("ci", about(booting=60, busy=600, deleting=30))
    assert (figures.leases, figures.launches, figures.warm_share) == (1, 1, 0)
    assert figures.wait_p50 == pytest.approx(60, abs=7)
    assert figures.node_hours == pytest.approx(sim.cloud.server_hours(), rel=0.01)
    assert figures.core_hours == pytest.approx(2 * figures.node_hours, abs=1e-5)
    assert figures.cost == pytest.approx(3.6 * figures.node_hours, abs=1e-5)


def test_a_warm_nodes_boot_and_idle_time_belong_to_no_tenant(simulate):
    sim = simulate(
        labels=SMALL, options=TIMES, pools={"small": {"min-ready": 1}}, limits={"instances": 1}
    )
    sim.run(360)
    sim.active(tenant="ci")
    sim.run(100)
    found = usage.groups(sim)
    assert seconds(found[None]) == about(booting=60, idle=300)
    assert seconds(found["ci"]) == about(busy=100)
    assert (found["ci"].warm_share, found["ci"].wait_p95, found["ci"].launches) == (1, 0, 0)
    assert found[None].idle_cost == pytest.approx(0.3, abs=0.01)
    for by in ("token", "metadata.repo"):
        assert usage.groups(sim, by)["(warm pools)"].node_hours == found[None].node_hours


def test_a_held_node_keeps_its_leases_metadata_after_the_lease_is_forgotten(simulate):
    sim = simulate(idle_poll_interval="1h")
    lease = sim.active(metadata={"repo": "app"})
    sim.do(holds.hold, sim.node_of(lease).id, "debugging", 2 * 86_400)
    sim.release(lease)
    sim.run(3 * 86_400)
    assert not sim.state.leases
    ((name, figures),) = usage.groups(sim, "metadata.repo").items()
    assert (name, seconds(figures)) == ("app", about(held=2 * 86_400))


@pytest.mark.parametrize("error", [NoCapacity("none"), DriverError("no answer")])
def test_a_launch_that_made_no_machine_costs_nothing(simulate, error):
    sim = simulate(options={"listing_lag": "60s"})
    sim.cloud.fail("create server", error, times=100)
    lease = sim.lease(queue_timeout=200)
    sim.until_state(lease, "failed")
    sim.until(lambda: not sim.nodes())
    total = usage.report(sim).total
    assert (total.leases, total.unserved, total.launches, total.node_hours) == (1, 1, 0, 0)
    assert total.warm_share == 0


def test_a_node_goes_on_counting_while_no_server_runs(simulate):
    sim = simulate()
    lease = sim.active(ttl=10_000)
    sim.run(100)
    sim.restart(downtime=5000)
    sim.run(100)
    finish(sim, lease)
    assert seconds(usage.report(sim).total) == about(busy=5200)


def test_a_machine_that_went_while_no_server_ran_is_not_counted_for_the_outage(simulate):
    sim = simulate()
    sim.active(ttl=10_000)
    sim.run(100)
    sim.release(sim.lease())  # the last sign that the server ran
    sim.cloud.vanish(sim.servers()[0].id)
    sim.restart(downtime=5000)
    sim.run(200)
    assert seconds(usage.report(sim).total) == about(busy=100)


@pytest.mark.parametrize(("after", "deleting"), [(True, 0), (False, 5000)])
def test_an_outage_is_counted_only_if_the_delete_had_not_happened(simulate, after, deleting):
    sim = simulate()
    lease = sim.active()
    sim.cloud.fail("delete server", Crash(), after=after)
    sim.recover_from_crash = lambda: sim.restart(downtime=5000)
    finish(sim, lease)
    assert seconds(usage.report(sim).total) == about(deleting=deleting)
    assert sim.cloud.server_hours() * 3600 == pytest.approx(deleting, abs=7)


@pytest.mark.parametrize("jump", [-3 * 86_400, 3650 * 86_400])
def test_a_jump_of_the_wall_clock_changes_no_node_hours(simulate, jump):
    sim = simulate()
    lease = sim.active()
    sim.run(100)
    sim.clock.jump(jump)
    sim.run(100)
    finish(sim, lease)
    assert seconds(usage.report(sim).total) == about(busy=200)


def test_a_long_lease_moves_into_the_history_day_by_day(simulate):
    sim = simulate(idle_poll_interval="1h")
    usage.go_to(sim, 18)
    lease = sim.active(ttl=10 * 86_400)
    sim.restart()
    sim.run(2.5 * 86_400)
    assert sim.clock.time() - sim.node_of(lease).meter.since == pytest.approx(6 * 3600, abs=7)
    for _ in range(2):
        days = usage.groups(sim, "day").values()
        assert [round(each.busy_node_hours, 2) for each in days] == [6, 24, 24, 6]
        assert [(each.leases, each.launches) for each in days] == [(1, 1), (0, 0), (0, 0), (0, 0)]
        finish(sim, lease)
        sim.restart()


def test_a_leak_is_counted_for_as_long_as_it_is_listed(simulate):
    sim = simulate(labels=SMALL)
    (node,) = sim.retired_ids()
    before = usage.report(sim).total.node_hours
    sim.cloud.behave(faults={"ignored_delete": 1})
    sim.cloud.plant("server", sim.tags(node) | {"nodeyard-label": "small"}, cost={"cores": 2})
    sim.run(3600)
    sim.cloud.behave(faults={})
    sim.run(600)
    total = usage.report(sim).total
    assert total.node_hours - before == pytest.approx(1, abs=0.03)
    assert total.cost == pytest.approx(3.6, abs=0.1)
