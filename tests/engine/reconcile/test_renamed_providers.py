"""A provider that is renamed while it has machines."""

import pytest

from nodeyard.engine.control import admin
from nodeyard.engine.images import versions
from nodeyard.engine.reconcile import orphans
from tests.support.images import Images, booting
from tests.support.simulation import provider

WITH_PORT = {"small": {"ports": 1}}


def rename(sim, section=None):
    sim.clouds["new"] = sim.cloud
    sim.restart(providers={"new": section or provider(WITH_PORT)})
    sim.run(120)


@pytest.fixture
def sim(simulate):
    return simulate({"old": provider(WITH_PORT)})


def test_what_forgotten_nodes_left_is_deleted_by_the_provider_that_lists_it(sim):
    lease = sim.active({"small": 2})
    rename(sim)
    assert (
        "2 nodes that this installation made under the name 'old'"
        in (sim.alarms()["renamed-provider"])
    )
    sim.release(lease)
    for node in sim.nodes():
        sim.do(admin.forget, node.id)
    sim.run(120)
    assert (sim.cloud.things(), sim.alarms()) == ([], {})


def test_a_forgotten_node_stays_for_as_long_as_its_holder_renews(sim):
    lease = sim.active(ttl=300)
    rename(sim)
    sim.do(admin.forget, sim.node_of(lease).id)
    for _ in range(10):
        sim.renew(lease)
        sim.run(200)
    assert len(sim.servers()) == 1
    assert orphans.purgeable(sim.state, sim.state.providers["new"]) == {}
    sim.run(300)
    assert sim.cloud.things() == []


def test_many_at_once_and_strays_wait_for_a_purge(sim):
    sim.cloud.plant("server", sim.tags("n-unknown-1", "older"))
    lease = sim.active({"small": 11})
    rename(sim)
    sim.release(lease)
    sim.do(lambda state: [admin.forget(state, node_id) for node_id in list(state.nodes)])
    sim.run(600)
    assert len(sim.servers()) == 12
    assert "nodeyard provider purge new --installation term1" in sim.alarms()["renamed-provider"]

    found = orphans.purgeable(sim.state, sim.state.providers["new"])
    sim.do(admin.purge, "new", "term1", [owner.node for owner in found])
    sim.run(60)
    assert (sim.cloud.things(), sim.alarms()) == ([], {})


def test_two_providers_on_one_account_leave_each_others_nodes_alone(simulate):
    sim = simulate({"one": provider(), "two": provider(["large"])}, start=False)
    sim.clouds["two"] = sim.cloud
    sim.start()
    sim.active(), sim.active("large")
    sim.run(600)
    assert (len(sim.servers()), sim.alarms()) == (2, {})


def test_an_image_that_is_dropped_after_a_rename_is_deleted(simulate):
    images = Images(simulate, {"old": booting()})
    images.add()
    images.sim.run(60)
    images.sim.sections["images"]["ubuntu"]["providers"] = ["new"]
    rename(images.sim, booting())
    images.sim.run(600)
    assert images.held() == [1]
    images.sim.do(versions.withdraw, "ubuntu", 1, force=True)
    images.sim.run(600)
    assert images.held() == []


def test_the_image_of_a_forgotten_node_stays_for_as_long_as_its_machine(simulate):
    images = Images(simulate)
    sim = images.sim
    images.add()
    lease = sim.active(ttl=3000)
    sim.sections["images"]["ubuntu"]["providers"] = ["new"]
    rename(sim, booting())
    sim.do(admin.forget, sim.node_of(lease).id)
    sim.sections["images"]["ubuntu"]["providers"] = ["cloud"]
    sim.restart(providers=images.providers)
    assert [images.add() for _ in range(3)] == ["ready"] * 3
    sim.run(600)
    assert 1 in images.held()
    sim.run(3000)
    assert (sim.servers(), images.held()) == ([], [3, 4])
