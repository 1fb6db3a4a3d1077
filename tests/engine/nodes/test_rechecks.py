"""Ready nodes are probed again: in turns while they are warm, and before a lease gets them."""

import pytest

from nodeyard.engine.state.calls import Probe
from nodeyard.sdk import DriverError, NodeLauncher
from nodeyard_fake import FakeDriver
from tests.support.clusters import Cluster
from tests.support.simulation import driver_with

BEFORE_LEASE = {"probe_before_lease": True, "boot_time": "30s"}


def warm(simulate, count=1, **settings):
    """Return a simulation with a full pool, whose `probes` lists each later probe's node."""
    sim = simulate(pools={"small": {"min-ready": count}}, **settings)
    sim.until(lambda: len(sim.nodes("ready")) == count)
    sim.probes = []

    def watch(call):
        if isinstance(call, Probe):
            sim.probes.append(call.owner.node)
        return False

    sim.hangs = watch
    return sim


def hang(sim, *nodes):
    for node in nodes:
        sim.cloud.change(node.instance_id, answers=False)
    return {node.id for node in nodes}


def deleted(sim):
    return {event.node for event in sim.kinds("node.deleting")}


def test_a_warm_node_that_hangs_is_replaced(simulate):
    sim = warm(simulate, 3)
    hung = hang(sim, sim.nodes()[1])
    sim.run(120)
    assert (deleted(sim), len(sim.nodes("ready"))) == (hung, 3)
    assert "no longer passes its probe" in sim.kinds("node.deleting")[0].message


def test_two_lost_probes_in_a_row_delete_nothing(simulate):
    sim = warm(simulate)
    (node,) = sim.nodes()
    for _ in range(3):
        hang(sim, node)
        sim.probes.clear()
        sim.until(lambda: len(sim.probes) == 2)
        assert "failed its last probe" in node.reason
        sim.cloud.change(node.instance_id, answers=True)
        sim.run(30)
    assert (deleted(sim), node.reason) == (set(), "it passes its probe again")


def test_an_outage_of_our_own_network_does_not_delete_the_pool(simulate):
    outage = []

    def probe(self, instance):
        if outage:
            raise DriverError("no route to host")
        return True

    sim = warm(simulate, 30, driver=driver_with("launcher", probe=probe))
    outage.append(True)
    lease = sim.lease()
    sim.run(300)
    outage.clear()
    sim.run(300)
    assert 1 <= len(deleted(sim)) <= 3
    assert sim.state_of(lease) == "active"


def test_a_pool_that_hangs_all_at_once_is_replaced_once_a_new_node_answers(simulate):
    sim = warm(simulate, 20, options={"boot_time": "30s"})
    hung = hang(sim, *sim.nodes())
    sim.run(300)
    assert (deleted(sim), len(sim.nodes("ready"))) == (hung, 20)


@pytest.mark.parametrize("wanted", [1, 3])
def test_a_lease_never_gets_a_node_that_has_just_hung_and_uses_no_retry(simulate, wanted):
    sim = warm(simulate, 3, options=BEFORE_LEASE, launch_retries=0)
    hung = hang(sim, *sim.nodes())
    lease = sim.lease({"small": wanted})
    assert sim.until_state(lease, "active") < 90
    assert hung.isdisjoint(node.id for node in sim.nodes_of(lease))


def test_a_lease_moves_to_the_next_warm_node_within_seconds(simulate):
    sim = warm(simulate, 2, options=BEFORE_LEASE)
    first, second = sim.nodes()
    hang(sim, first)
    lease = sim.lease()
    assert sim.reason_of(lease) == "checking that its nodes still answer"
    assert sim.until_state(lease, "active") < 3
    assert sim.node_of(lease) is second


def test_a_node_that_hangs_while_its_lease_waits_for_another_is_replaced(simulate):
    sim = warm(simulate, options=BEFORE_LEASE | {"boot_time": "2m"})
    (early,) = sim.nodes()
    lease = sim.lease({"small": 2})
    sim.run(60)
    hang(sim, early)
    sim.until_state(lease, "active")
    assert early not in sim.nodes_of(lease)


def test_a_new_node_is_not_probed_twice_for_its_lease(simulate):
    sim = warm(simulate, 0, options=BEFORE_LEASE)
    sim.active({"small": 3})
    assert sim.probes == []


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"options": BEFORE_LEASE, "ready_check": "none"},
        {"options": BEFORE_LEASE, "driver": driver_with("launcher", probe=NodeLauncher.probe)},
    ],
    ids=["the driver declines", "the probe is off", "the default probe without SSH"],
)
def test_a_probe_that_tells_nothing_delays_no_warm_lease(simulate, settings):
    sim = warm(simulate, **settings)
    assert sim.state_of(sim.lease()) == "active"


def test_a_node_that_failed_its_last_probe_is_checked_whatever_the_driver_says(simulate):
    sim = warm(simulate)
    hung = hang(sim, *sim.nodes())
    sim.until(lambda: sim.probes)
    assert sim.node_of(sim.active()).id not in hung


def test_a_node_in_use_is_neither_probed_nor_deleted(simulate):
    sim = warm(simulate, options=BEFORE_LEASE)
    lease = sim.active(ttl=7200)
    (hung,) = hang(sim, sim.node_of(lease))
    sim.probes.clear()
    sim.run(1800)
    sim.restart()
    sim.run(1800)
    assert (sim.state_of(lease), deleted(sim), hung in sim.probes) == ("active", set(), False)


def test_a_clusters_worker_is_never_probed(simulate):
    cluster = Cluster(simulate, options=BEFORE_LEASE | {"faults": {"never-ready": 1}})
    assert len(cluster.scale(2)) == 2
    assert deleted(cluster.sim) == set()


@pytest.mark.parametrize("workers", [2, 8])
def test_a_probe_that_never_returns_counts_as_failed(simulate, workers):
    sim = warm(simulate, options=BEFORE_LEASE, workers=workers)
    (node,) = sim.nodes()
    sim.hangs = lambda call: isinstance(call, Probe) and call.owner.node == node.id
    assert sim.node_of(sim.active()) is not node


def test_a_restart_does_not_skip_the_probe(simulate):
    sim = warm(simulate, options=BEFORE_LEASE)
    hung = hang(sim, *sim.nodes())
    lease = sim.lease()
    sim.restart()
    sim.until_state(lease, "active")
    assert sim.node_of(lease).id not in hung


def test_a_large_pool_costs_one_probe_a_second_and_no_commit(simulate):
    sim = warm(simulate, 200)
    sim.checks.clear()
    sim.until(lambda: "demand/small" in sim.store.items)  # the boot time, which is stored later
    commits = sim.store.commits
    sim.run(300)
    assert len(set(sim.probes)) == 200
    assert len(sim.probes) <= 300
    assert sim.store.commits == commits


def test_finish_is_not_repeated_for_a_warm_node(simulate):
    finished = []

    def finish(self, spec, instance):
        finished.append(instance.id)
        return FakeDriver.launcher.finish(self, spec, instance)

    sim = warm(simulate, driver=driver_with("launcher", finish=finish))
    sim.run(200)
    assert (len(sim.probes), len(finished)) == (3, 1)
