"""A store that was restored from a backup, and is behind the providers."""

import pytest

from nodeyard.engine import operators
from tests.support.simulation import provider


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
