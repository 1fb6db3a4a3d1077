import math

import pytest

from nodeyard.engine.control import admin
from nodeyard.engine.nodes import holds
from nodeyard.engine.reconcile import orphans
from nodeyard.engine.state.errors import Refused
from nodeyard.sdk import DriverError
from nodeyard.store.base import StoreError
from tests.support.simulation import provider


def test_a_held_node_outlives_its_lease_and_a_restart_until_the_hold_expires(simulate):
    sim = simulate(limits={"instances": 1})
    lease = sim.active(ttl=60)
    node_id = sim.node_of(lease).id
    sim.do(holds.hold, node_id, "a flaky test", 600)
    waiting = sim.lease()
    sim.run(100)
    sim.restart(downtime=100)

    sim.run(399)
    assert sim.state_of(lease) == "expired"
    assert (sim.state.nodes[node_id].state, sim.state.nodes[node_id].reason) == (
        "held",
        "a flaky test",
    )
    assert f"held node {node_id} (1)" in sim.explain(waiting)
    assert sim.until_state(waiting, "active") < 10


def test_a_hold_that_ends_before_the_lease_does_not_delete_the_node(simulate):
    sim = simulate()
    lease = sim.active()
    sim.do(holds.hold, sim.node_of(lease).id, "a look", 60)
    sim.run(600)
    assert (sim.state_of(lease), sim.node_of(lease).state) == ("active", "in-use")


def test_a_held_warm_node_is_replaced_and_never_serves(simulate):
    sim = simulate(pools={"small": {"min-ready": 1}})
    (node,) = sim.nodes("ready")
    sim.do(holds.hold, node.id, "a look", 60)
    sim.run(30)
    assert [each.state for each in sim.nodes()] == ["held", "ready"]
    sim.run(60)
    assert node.id not in sim.state.nodes


def test_a_launching_node_cannot_be_held(simulate):
    sim = simulate(options={"boot_time": "1m"})
    with pytest.raises(Refused, match="is launching, and cannot be held"):
        sim.do(holds.hold, sim.node_of(sim.lease()).id, "a look", 60)


def test_deleting_a_node_in_use_fails_its_lease_and_spares_its_other_nodes(simulate):
    sim = simulate()
    lease = sim.active({"small": 2})
    doomed, other = sim.nodes_of(lease)
    sim.do(admin.delete, doomed.id)
    sim.run(60)
    assert sim.reason_of(lease) == f"node {doomed.id} was lost: an operator deleted it"
    assert [server.id for server in sim.servers()] == [other.instance_id]


def test_a_node_in_use_cannot_be_forgotten(simulate):
    sim = simulate()
    with pytest.raises(Refused, match="release or delete it"):
        sim.do(admin.forget, sim.node_of(sim.active()).id)


def test_a_forgotten_nodes_instance_is_still_counted_and_swept(simulate):
    sim = simulate(limits={"instances": 1})
    lease = sim.active()
    node_id = sim.node_of(lease).id
    sim.cloud.fail("delete server", DriverError("locked"), times=math.inf)
    sim.release(lease)
    waiting = sim.lease()

    sim.do(admin.forget, node_id)
    sim.run(300)
    assert sim.nodes() == []
    sim.cloud.mend()
    sim.until_state(waiting, "active")
    assert len(sim.servers()) == 1


def test_a_pause_lasts_across_a_restart_and_lets_deletes_go_on(simulate):
    sim = simulate({"best": provider(priority=1), "next": provider()})
    lease = sim.active()
    sim.do(admin.pause, "best", "maintenance")
    sim.restart()
    sim.release(lease)
    assert sim.node_of(sim.active()).provider == "next"
    sim.run(10)
    assert sim.servers("best") == []


def test_a_leak_needs_two_sightings(simulate):
    sim = simulate()
    sim.cloud.plant("server", sim.tags(sim.retired_ids()[0]))
    sim.cloud.calls.clear()
    sim.until(lambda: not sim.servers())
    assert [call.name for call in sim.cloud.calls] == ["list server"] * 2 + ["delete server"]


def test_two_providers_on_one_account_leave_each_others_nodes_alone(simulate):
    sim = simulate({"a": provider(["a"]), "b": provider(["b"])}, start=False)
    sim.clouds["b"] = sim.cloud
    sim.start()
    leases = [sim.active("a"), sim.active("b")]
    sim.run(600)
    assert (sim.states_of(*leases), sim.calls("delete"), sim.alarms()) == (["active"] * 2, [], {})


@pytest.mark.parametrize("node_id", ["n-term1-999", "n-other-1", "junk\x1b[2J", "n-term1-01"])
def test_an_id_that_the_store_never_issued_is_a_stray(simulate, node_id):
    sim = simulate()
    sim.retired_ids()
    sim.cloud.plant("server", sim.tags(node_id))
    sim.run(600)
    assert len(sim.servers()) == 1
    assert sim.state.providers["cloud"].condition()[0] == "suspended"
    assert "\x1b" not in sim.alarms()["strays"]


def test_a_purge_takes_only_what_was_confirmed_and_goes_on_after_a_restart(simulate):
    sim = simulate(labels={"small": {"ports": 1}}, options={"delete_time": "10s"})

    def plant(installation, node):
        tags = sim.tags(node) | {"nodeyard-installation": installation}
        return [sim.cloud.plant(kind, tags) for kind in ("server", "port")]

    plant("lost", "n-x-1")
    kept = [*plant("lost", "n-x-2"), *plant("alive", "n-x-1"), sim.cloud.plant("server")]
    sim.run(600)
    assert len(orphans.purgeable(sim.state, sim.state.providers["cloud"])) == 3

    sim.do(admin.purge, "cloud", "lost", ["n-x-1"])
    sim.restart()
    sim.run(120)
    assert sim.cloud.things() == kept
    assert len(sim.kinds("provider.purged")) == 1


def test_the_instance_of_an_unreadable_record_is_left_until_that_is_forgotten(simulate):
    sim = simulate()
    node_id = sim.node_of(sim.active()).id
    sim.store.items[f"nodes/{node_id}"] = "{"
    sim.restart()
    sim.run(600)
    assert len(sim.servers()) == 1

    sim.do(admin.forget, node_id)
    sim.run(60)
    assert (sim.servers(), sim.alarms()) == ([], {})


def test_a_node_whose_lease_is_unreadable_stays_and_raises_an_alarm(simulate):
    sim = simulate()
    sim.store.items[f"leases/{sim.active()}"] = "[]"
    sim.restart()
    sim.run(7200)
    assert len(sim.servers()) == 1
    assert sim.alarms().keys() == {"unreadable-record", "unknown-lease"}


def test_a_store_that_has_lost_its_installation_id_is_refused(simulate):
    sim = simulate()
    sim.active()
    del sim.store.items["installation/term1"]
    with pytest.raises(StoreError, match="installation id"):
        sim.restart()


def test_forgetting_a_launch_that_failed_does_not_fail_the_lease_that_it_was_for(simulate):
    sim = simulate(options={"faults": {"boot-failure": 1}, "delete_time": "5m"})
    lease = sim.lease()
    sim.until(sim.servers)
    sim.cloud.behave(faults={})
    sim.until_state(lease, "active")
    sim.do(admin.forget, sim.nodes("deleting")[0].id)
    assert sim.state_of(lease) == "active"
