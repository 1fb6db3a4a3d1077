"""A lease's name is unique among its tenant's open leases, and serves in place of an id."""

import pytest

from nodeyard.engine.control import admin
from nodeyard.engine.leases import leases, names
from nodeyard.engine.nodes import holds
from nodeyard.engine.state.caller import ADMIN, Caller
from nodeyard.engine.state.errors import Refused
from nodeyard.model.token_records import Role

RED, BLUE = (Caller(tenant, Role.USER, tenant) for tenant in ("red", "blue"))


def is_taken(sim, name):
    try:
        names.refuse_if_taken(sim.state, "default", name)
    except Refused:
        return True
    return False


def test_a_name_is_taken_while_its_lease_waits_and_after_a_restart(simulate):
    sim = simulate()
    lease = sim.lease(name="dev")
    for _ in range(2):
        with pytest.raises(Refused, match=f"lease {lease} has the name") as refusal:
            sim.lease(name="dev")
        assert refusal.value.code == "name-taken"
        sim.restart()
    assert list(sim.state.leases) == [names.lease_id(sim.state, ADMIN, "dev")] == [lease]


def test_a_retry_with_the_same_key_is_no_second_use(simulate):
    sim = simulate()
    assert sim.lease(name="dev", key="k") == sim.lease(name="dev", key="k")


def test_a_name_is_free_once_its_lease_has_expired(simulate):
    sim = simulate()
    sim.active(name="dev", ttl=60)
    sim.run(59)
    assert is_taken(sim, "dev")
    sim.run(2)
    assert not is_taken(sim, "dev")


def test_a_lease_that_has_lost_a_node_keeps_its_name(simulate):
    sim = simulate()
    lease = sim.active(name="dev")
    sim.do(admin.delete, sim.node_of(lease).id)
    assert is_taken(sim, "dev")
    with pytest.raises(Refused, match="lease dev has no node; it is failed"):
        names.node_id(sim.state, ADMIN, "dev")


def test_a_name_means_the_newest_lease_until_that_is_dropped(simulate, monkeypatch):
    monkeypatch.setattr(leases, "KEPT_SECONDS", 100)
    sim = simulate()
    sim.release(old := sim.lease(name="dev"))
    assert names.lease_id(sim.state, ADMIN, "dev") == old
    new = sim.lease(name="dev")
    sim.restart()
    assert names.lease_id(sim.state, ADMIN, "dev") == new
    sim.run(101)
    assert old not in sim.state.leases
    assert is_taken(sim, "dev")
    sim.release(new)
    sim.run(101)
    assert sim.state.names == {}


def test_each_tenant_has_its_own_names(simulate):
    sim = simulate()
    red = sim.active(name="dev", tenant="red")
    for other in (BLUE, ADMIN):
        assert names.lease_id(sim.state, other, "dev") == "dev"
        assert names.node_id(sim.state, other, "dev") == "dev"
        assert names.in_filters(sim.state, other, {"node": "dev"}) == {"lease": None, "node": "dev"}
    blue = sim.lease(name="dev", tenant="blue")
    assert [names.lease_id(sim.state, each, "dev") for each in (RED, BLUE)] == [red, blue]


def test_a_name_means_the_only_node_even_when_that_is_held_after_the_lease(simulate):
    sim = simulate()
    lease = sim.active(name="dev")
    node = sim.node_of(lease).id
    assert names.node_id(sim.state, ADMIN, "dev") == names.node_id(sim.state, ADMIN, node) == node
    sim.do(holds.hold, node, "to look at", 100)
    sim.release(lease)
    assert names.node_id(sim.state, ADMIN, "dev") == node


def test_a_name_means_no_node_of_a_larger_lease_even_if_one_is_left(simulate):
    sim = simulate()
    first, second = sim.nodes_of(sim.active({"small": 2}, name="dev"))
    sim.do(admin.delete, first.id)
    with pytest.raises(Refused, match=f"has several nodes, so name one: {second.id}"):
        names.node_id(sim.state, ADMIN, "dev")
    sim.release(names.lease_id(sim.state, ADMIN, "dev"))
    with pytest.raises(Refused, match="lease dev has no node; it is failed"):
        names.node_id(sim.state, ADMIN, "dev")


def test_filters_take_names_and_keep_every_condition(simulate):
    sim = simulate()
    dev, other = sim.lease(name="dev"), sim.lease(name="other")

    def filters(lease, node):
        found = names.in_filters(sim.state, ADMIN, {"lease": lease, "node": node, "label": "x"})
        assert found["label"] == "x"
        return found["lease"], found["node"]

    assert filters("dev", None) == filters(None, "dev") == filters(dev, "dev") == (dev, None)
    assert filters("dev", "n-a-1") == (dev, "n-a-1")
    assert filters("other", "dev") == (other, "dev"), "no node has that id, so nothing matches"
