"""Failures of similar tools in which something was left behind at the provider."""

import itertools
import math

import pytest

from nodeyard.engine.control import admin
from nodeyard.engine.nodes import holds
from nodeyard.sdk import DriverError, NoCapacity, Rejected
from tests.support.simulation import Crash


@pytest.mark.parametrize("mishap", [Crash(), ConnectionResetError()], ids=["crash", "lost reply"])
def test_a_server_whose_creation_was_not_recorded_is_adopted(simulate, mishap):
    sim = simulate(options={"listing_lag": "30s", "boot_time": "5s"})
    sim.cloud.fail("create server", mishap, after=True)

    lease = sim.lease()
    sim.run(20)
    assert sim.crashes == isinstance(mishap, Crash)
    assert len(sim.calls("list server")) > 3  # all of which missed it
    assert sim.state_of(lease) == "pending"

    sim.until_state(lease, "active")
    sim.run(600)
    (server,) = sim.servers()
    assert sim.node_of(lease).instance_id == server.id
    assert len(sim.calls("create server")) == len(sim.kinds("node.adopted")) == 1


@pytest.mark.parametrize("error", [NoCapacity("no valid host"), Rejected("no"), DriverError("500")])
def test_failed_boots_leave_no_ports_and_slow_down(simulate, error):
    sim = simulate(
        labels={"small": {"ports": 1}}, options={"quota": {"ports": 5}}, launch_retries=20
    )
    sim.cloud.fail("create server", error, times=20)

    lease = sim.active()
    sim.run(120)

    times = [call.time for call in sim.calls("create server")]
    gaps = [later - earlier for earlier, later in itertools.pairwise(times)]
    assert len(times) == 21
    assert gaps[0] < 10
    assert min(gaps[-10:]) >= 60
    assert not any(call.error for call in sim.calls("create port"))
    (port,) = sim.cloud.things("port")
    assert port.tags["nodeyard-node"] == sim.node_of(lease).id


def test_the_volume_of_a_failed_server_goes_and_another_users_stays(simulate):
    sim = simulate(
        labels={"small": {"volume": "40GB"}},
        options={"boot_time": "10s", "faults": {"boot-failure": 1}},
        launch_retries=0,
    )
    theirs = sim.cloud.plant("volume", cost={"storage": 10e9})

    lease = sim.lease()
    sim.until(lambda: len(sim.cloud.things("volume")) == 2)
    sim.until_state(lease, "failed")
    sim.run(300)

    assert sim.cloud.things() == [theirs]
    assert sim.nodes() == []


def test_only_our_address_is_reclaimed_after_a_crash(simulate):
    sim = simulate(labels={"small": {"address": True}}, options={"quota": {"addresses": 2}})
    reserved = sim.cloud.plant("address", cost={"addresses": 1})
    sim.cloud.fail("create address", Crash(), after=True)

    lease = sim.active()
    assert sim.crashes == 1
    assert len(sim.cloud.things("address")) == 2
    sim.release(lease)
    sim.run(300)

    assert sim.cloud.things() == [reserved]


def test_a_pool_without_addresses_works_where_their_calls_are_forbidden(simulate):
    sim = simulate(labels={"small": {"ports": 1}})
    for verb in ("create", "list", "delete"):
        sim.cloud.fail(f"{verb} address", Rejected("forbidden"), times=math.inf)

    sim.release(sim.active())
    sim.run(60)

    assert sim.cloud.things() == sim.nodes() == []
    assert sim.alarms() == {}


def test_deletes_finish_even_if_side_resources_cannot_be_listed(simulate):
    sim = simulate(labels={"small": {"address": True}})
    lease = sim.active()
    sim.cloud.fail("list address", Rejected("forbidden"), times=math.inf)

    sim.release(lease)
    sim.run(60)
    assert sim.servers() == sim.nodes() == []
    assert "forbidden" in sim.alarms()["resources-unlisted"]

    sim.cloud.mend()
    sim.run(120)
    assert sim.cloud.things() == []
    assert sim.alarms() == {}


def test_an_accepted_delete_counts_until_the_server_is_seen_gone(simulate):
    sim = simulate(options={"quota": {"instances": 1}, "delete_time": "90s"})
    first, second = sim.active(), sim.lease()
    sim.cloud.behave(faults={"ignored_delete": 1})

    sim.release(first)
    sim.until(lambda: sim.calls("delete server"))
    sim.cloud.behave(faults={})
    sim.until(lambda: len(sim.calls("delete server")) == 2)
    sim.run(89)
    assert [node.state for node in sim.nodes()] == ["deleting"]
    assert len(sim.calls("create server")) == 1

    sim.until_state(second, "active", within=30)
    assert not any(call.error for call in sim.calls("create server"))


def _at(sim, stage):
    """Bring one node to a stage of its life, and return it."""
    if stage == "warm":
        sim.until(lambda: sim.nodes("ready"))
        return sim.nodes()[0]
    if stage in ("preparing", "sent", "booting", "checking"):
        held_back = {"preparing": "Prepare", "sent": "Launch", "checking": "Check"}.get(stage)
        sim.hangs = lambda call: type(call).__name__ == held_back
        lease = sim.lease(ttl=60)
        sim.run(35 if stage == "checking" else 5)
        sim.hangs = lambda call: False
        assert sim.node_of(lease).state == "launching"
        return sim.node_of(lease)
    lease = sim.active(ttl=60)
    node = sim.node_of(lease)
    if stage == "held":
        sim.do(holds.hold, node.id, "to look at", 120)
    if stage in ("held", "deleting"):
        sim.release(lease)
    return node


STAGES = ["preparing", "sent", "booting", "checking", "warm", "in-use", "held", "deleting"]


@pytest.fixture(params=STAGES)
def staged(request, simulate):
    pools = {"small": {"min-ready": int(request.param == "warm")}}
    options = {"boot_time": "30s", "listing_lag": "10s"}
    sim = simulate(pools=pools, labels={"small": {"ports": 1}}, options=options)
    return sim, _at(sim, request.param).id


@pytest.mark.parametrize("server_exists", [True, False])
def test_no_record_sticks_after_a_restart(staged, server_exists):
    sim, node_id = staged
    # Before the launch is sent no server can exist. One that does means a restored backup.
    sent = sim.state.nodes[node_id].progress != "preparing"
    sim.stop()
    node_tags = {"nodeyard-installation": "term1", "nodeyard-provider": "cloud"}
    if server_exists and sent and not sim.servers():
        sim.cloud.plant("server", node_tags | {"nodeyard-node": node_id})
    if not server_exists and sim.servers():
        sim.cloud.vanish(sim.servers()[0].id)

    sim.start()
    sim.until(
        lambda: node_id not in sim.state.nodes or sim.nodes("ready") or sim.nodes("in-use"), 600
    )
    sim.run(1200)

    warm = sim.state.policy.pools["small"].min_ready
    assert [node.state for node in sim.nodes()] == ["ready"] * warm
    assert len(sim.servers()) == len(sim.cloud.things("port")) == warm


def test_an_operators_delete_is_accepted_in_any_state(staged):
    sim, node_id = staged
    sim.restart()

    sim.do(admin.delete, node_id)

    sim.until(lambda: node_id not in sim.state.nodes, within=120)
    assert all(thing.tags["nodeyard-node"] != node_id for thing in sim.cloud.things())
