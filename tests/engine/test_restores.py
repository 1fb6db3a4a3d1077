"""A store that was restored from a backup, and is behind the providers."""

import math

import pytest

from nodeyard.engine import operators
from nodeyard.sdk import DriverError
from tests.support.simulation import PLAIN_DRIVER, provider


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
    sim.do(operators.resume, "cloud")
    assert sim.node_of(sim.active()).id != doubted.id
    sim.run(3000)
    assert (doubted.state, doubted.reason) == (
        "held",
        "it may have been leased after this store's backup was made",
    )


def test_a_stray_outlasts_a_resume_and_goes_only_by_a_purge(restored):
    sim = restored
    sim.run(10)
    (stray,) = sim.state.providers["cloud"].leftovers
    sim.do(operators.resume, "cloud")
    sim.restart()
    lease = sim.active()
    sim.run(900)
    assert stray in [server.tags["nodeyard-node"] for server in sim.servers()]
    assert "nodeyard provider purge cloud --installation term1" in sim.alarms()["strays"]

    sim.do(operators.purge, "cloud", "term1", [stray, sim.node_of(lease).id])
    sim.run(60)
    assert stray not in [server.tags["nodeyard-node"] for server in sim.servers()]
    assert (sim.state_of(lease), sim.alarms()) == ("active", {})


def test_a_warm_node_of_an_old_backup_is_not_aged_out_before_the_strays_are_seen(simulate):
    sim = simulate(pools={"small": {"min-ready": 1, "max-ready-age": "1h"}})
    backup = sim.backup()
    in_use = sim.node_of(sim.active(ttl=86_400))
    sim.run(4000)

    sim.restore(backup)
    sim.run(60)
    sim.do(operators.resume, "cloud")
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
    sim.do(operators.resume, "cloud")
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
