"""A store that was restored from a backup, and is behind the providers."""

import math

import pytest

from nodeyard.engine.control import admin
from nodeyard.engine.nodes import holds
from nodeyard.engine.reconcile import restore_guard
from nodeyard.sdk import DriverError
from tests.support.simulation import PLAIN_DRIVER, provider
from tests.support.stacks import Stacks, lab, stack

DAY = 86_400


@pytest.fixture
def restored(simulate):
    """A store restored from a backup, which knows nothing of the newest node."""
    sim = simulate(pools={"small": {"min-ready": 1, "max-ready-age": "5m"}})
    backup = sim.backup()
    sim.active()  # takes the node that the backup has as warm
    sim.run(10)
    sim.restore(backup)
    return sim


def test_a_stray_suspends_its_provider_and_nothing_is_touched(restored):
    sim = restored
    sim.cloud.calls.clear()
    lease = sim.lease(queue_timeout=7200)
    sim.run(1800)
    sim.restart()
    sim.run(1800)

    assert sim.state_of(lease) == "pending"
    assert sim.calls("delete") == sim.calls("create") == []
    assert "it is suspended (it has 1 stray" in sim.explain(lease)


def test_a_node_that_the_backup_calls_warm_is_held_and_not_handed_out_again(restored):
    sim = restored
    (doubted,) = sim.nodes()
    sim.run(10)
    sim.do(admin.resume, "cloud")
    assert sim.node_of(sim.active()).id != doubted.id
    sim.run(3000)
    assert (doubted.state, doubted.reason) == (
        "held",
        "it may have been leased after this store's backup was made",
    )


def test_a_stray_outlasts_a_resume_and_goes_only_by_a_purge(restored):
    sim = restored
    sim.run(10)
    (stray,) = sim.state.providers["cloud"].orphans
    sim.do(admin.resume, "cloud")
    sim.restart()
    lease = sim.active()
    sim.run(900)
    assert stray in [server.tags["nodeyard-node"] for server in sim.servers()]
    assert "nodeyard provider purge cloud --installation term1" in sim.alarms()["strays"]
    assert "check whether anyone is using them" in sim.alarms()["strays"]

    sim.do(admin.purge, "cloud", "term1", [stray, sim.node_of(lease).id])
    sim.run(60)
    assert stray not in [server.tags["nodeyard-node"] for server in sim.servers()]
    sim.do(restore_guard.confirm, 60)
    assert (sim.state_of(lease), sim.alarms()) == ("active", {})


def test_a_warm_node_of_an_old_backup_is_not_aged_out_before_the_strays_are_seen(simulate):
    sim = simulate(pools={"small": {"min-ready": 1, "max-ready-age": "1h"}})
    backup = sim.backup()
    in_use = sim.node_of(sim.active(ttl=86_400))
    sim.run(4000)

    sim.restore(backup)
    sim.run(60)
    sim.do(admin.resume, "cloud")
    sim.run(600)
    assert in_use.instance_id in [server.id for server in sim.servers()]


def test_a_stray_on_one_provider_sets_aside_the_warm_nodes_of_all(simulate):
    providers = {"quick": provider(priority=1, limits={"instances": 1}), "slow": provider()}
    sim = simulate(providers, {"small": {"min-ready": 1}})
    backup = sim.backup()
    in_use = sim.node_of(sim.active())
    sim.run(60)

    sim.latency = lambda call: 2 if call.provider == "slow" else 0.01
    sim.restore(backup)
    lease = sim.lease()
    sim.run(60)
    assert (sim.state.nodes[in_use.id].state, sim.state_of(lease)) == ("held", "pending")


def test_a_node_that_was_launched_after_the_backup_is_not_launched_again(simulate):
    sim = simulate(workers=1)
    lease = sim.lease({"small": 3})
    backup = sim.backup()
    sim.until_state(lease, "active")

    sim.restore(backup)
    sim.run(600)
    assert len(sim.calls("create server")) == len(sim.servers()) == len(sim.nodes("held")) == 3
    assert "never launched" in sim.state.providers["cloud"].record.suspended


def instances(sim, name=None):
    return {server.id for server in sim.servers(name)}


@pytest.mark.parametrize(("others", "failures"), [({"b": provider()}, 1), ({}, 6)])
def test_queued_nodes_of_a_backup_outlast_failed_listings(simulate, others, failures):
    sim = simulate({"a": provider(priority=1, workers=1)} | others, driver=PLAIN_DRIVER)
    sim.lease(ttl=86_400)
    lease = sim.lease({"small": 2}, ttl=86_400)
    backup = sim.backup()
    sim.until_state(lease, "active")
    in_use = {node.instance_id for node in sim.nodes_of(lease)}

    sim.cloud.fail("list server", DriverError("502"), times=failures)
    sim.restore(backup)
    sim.run(300)
    assert in_use <= instances(sim, "a")


@pytest.mark.parametrize("stage", ["booting", "getting keys"])
def test_an_unfinished_node_of_a_backup_outlasts_its_deadline_in_an_outage(simulate, stage):
    sim = simulate(options={"boot_time": "20s"}, launch_timeout="2m")
    lease = sim.lease(ttl=86_400, ssh_keys=("ssh-ed25519 AAAA",))
    sim.until(lambda: sim.servers() if stage == "booting" else sim.node_of(lease).keys == "sent")
    backup = sim.backup()
    sim.until_state(lease, "active")
    sim.active(ttl=86_400)
    in_use = sim.node_of(lease).instance_id

    sim.cloud.fail("list server", DriverError("502"), times=math.inf)
    sim.restore(backup)
    sim.run(200)
    sim.cloud.mend()
    sim.until(lambda: sim.state.providers["cloud"].record.suspended)
    sim.do(admin.resume, "cloud")
    sim.run(60)
    assert in_use in instances(sim)


def test_one_failed_listing_does_not_end_the_wait_for_signs_of_a_restore(simulate):
    providers = {"a": provider(priority=1, limits={"instances": 1}), "b": provider()}
    sim = simulate(providers, {"small": {"min-ready": 1}})
    sim.run(5)
    backup = sim.backup()
    in_use = sim.node_of(sim.active())
    sim.run(60)

    sim.clouds["b"].fail("list server", DriverError("502"))
    sim.restore(backup)
    sim.lease()
    sim.run(30)
    assert sim.state.nodes[in_use.id].state == "held"


def test_a_restored_store_deletes_nothing_until_an_operator_confirms_it(simulate):
    sim = simulate(pools={"small": {"min-ready": 1, "max-ready-age": "1h"}})
    renewed, debugged = sim.active(ttl=12), sim.active(ttl=12)
    held = sim.node_of(sim.active(ttl=12))
    sim.do(holds.hold, held.id, "to look at", 30)
    sim.until(lambda: sim.nodes("ready"))
    backup, before = sim.backup(), instances(sim)
    sim.renew(renewed, 7 * DAY)
    sim.do(holds.hold, held.id, "to look at for longer", 7 * DAY)
    sim.do(holds.hold, sim.node_of(debugged).id, "held since the backup", 7 * DAY)
    sim.release(debugged)

    sim.restore(backup, noticed=True)
    sim.run(3000)
    sim.restart(downtime=8 * DAY)
    sim.run(3000)
    assert before <= instances(sim)
    assert "3 leases and 2 holds do not expire" in sim.alarms()["restored"]

    sim.do(restore_guard.confirm, 600)
    sim.restart()
    sim.run(590)
    assert (before <= instances(sim), sim.alarms()) == (True, {})
    sim.run(60)
    assert before.isdisjoint(instances(sim))


def test_a_holder_confirms_a_restored_lease_by_renewing_or_releasing_it(simulate):
    sim = simulate()
    renewed, released, silent = (sim.active(ttl=60) for _ in range(3))
    sim.restore(sim.backup(), noticed=True)
    assert "does not expire until it has been renewed" in sim.explain(silent)

    sim.renew(renewed)
    sim.release(released)
    sim.run(90)
    assert sim.states_of(renewed, released, silent) == ["expired", "released", "active"]
    assert len(sim.servers()) == 1


def test_a_stray_also_stops_the_deadlines_of_a_restore_that_nothing_else_shows(simulate):
    sim = simulate()
    lease = sim.active(ttl=12)
    backup = sim.backup()
    sim.renew(lease, 7 * DAY)
    sim.active()
    sim.restore(backup)
    sim.run(60)
    sim.do(admin.resume, "cloud")
    sim.run(600)
    assert (sim.state_of(lease), len(sim.servers())) == ("active", 2)


def test_a_restored_stack_is_not_repaired_until_the_store_is_confirmed(simulate):
    site = Stacks(sim := simulate({"lab": lab()}))
    site.ready(stack(db=("small", 2)))
    sim.restore(sim.backup(), noticed=True)
    sim.cloud.vanish(site.server("db-0").id)
    sim.run(600)
    assert len(sim.servers()) == 1
    assert "stacks and clusters stay as they are" in sim.alarms()["restored"]
    sim.do(restore_guard.confirm, 60)
    site.settle()
    assert len(sim.servers()) == 2


def test_a_member_whose_booting_node_is_held_is_not_launched_again_on_its_full_host(simulate):
    site = Stacks(sim := simulate({"lab": lab(options={"boot_time": "60s"})}))
    site.apply(stack(db=("large", 1)))
    sim.until(sim.servers)
    sim.restore(sim.backup(), noticed=True)
    site.settle()
    assert max(site.booked().values()) == max(site.used().values()) == 4
    assert len(sim.calls("create server")) == 2
