"""A lease stays in one zone, and leaves one that is full."""

import pytest

from nodeyard.sdk import Rejected
from nodeyard_fake import FakeDriver
from tests.support.simulation import driver_with, provider


def zoned(**room):
    zones = {name: {"instances": count} for name, count in room.items()}
    return {"zones": zones, "boot_time": "5s"}


def zones_of(sim, lease):
    """Ask the cloud, and check that the records agree."""
    servers = {server.id: server.zone for server in sim.servers()}
    assert all(node.zone == servers[node.instance_id] for node in sim.nodes_of(lease))
    return "".join(node.zone for node in sim.nodes_of(lease))


def test_a_lease_moves_whole_from_a_full_zone_and_uses_no_retry(simulate):
    providers = {
        "cloud": provider(options=zoned(a=2, b=2, c=9), launch_retries=0, priority=1),
        "dearer": provider(),
    }
    sim = simulate(providers)
    lease = sim.active({"small": 3})
    sim.run(30)
    assert zones_of(sim, lease) == "ccc"
    assert (len(sim.servers()), sim.servers("dearer")) == (3, [])


def test_a_full_zone_is_passed_over_for_a_while(simulate):
    sim = simulate(options=zoned(a=1, b=9))
    first = sim.active()
    assert [zones_of(sim, sim.active()) for _ in range(3)] == ["b", "b", "b"]
    assert len(sim.kinds("node.launch-failed")) == 1

    sim.release(first)
    sim.run(301)
    assert zones_of(sim, sim.active()) == "a"


def test_a_lease_takes_warm_nodes_of_one_zone_only(simulate):
    sim = simulate(pools={"small": {"min-ready": 3}}, options=zoned(a=1, b=9))
    sim.run(30)
    warm = {node.id: node.zone for node in sim.nodes("ready")}
    assert sorted(warm.values()) == ["a", "b", "b"]

    lease = sim.active({"small": 3})
    assert zones_of(sim, lease) == "bbb"
    assert sum(node.id in warm for node in sim.nodes_of(lease)) == 2


def test_a_warm_node_in_a_full_zone_still_serves_at_once(simulate):
    sim = simulate(pools={"small": {"min-ready": 2}}, options=zoned(a=1, b=0))
    sim.run(30)
    lease = sim.lease()
    assert (sim.state_of(lease), zones_of(sim, lease)) == ("active", "a")


def test_a_warm_node_in_the_wrong_zone_gives_up_its_room(simulate):
    sim = simulate(
        pools={"small": {"min-ready": 2}}, options=zoned(a=1, b=9), limits={"instances": 2}
    )
    sim.run(30)
    assert zones_of(sim, sim.active({"small": 2})) == "bb"


def test_a_replacement_joins_the_other_nodes_even_after_a_restart(simulate):
    sim = simulate(options=zoned(a=0, b=9))
    lease = sim.lease({"small": 2})
    sim.until(lambda: sum(server.zone == "b" for server in sim.servers()) == 2)
    sim.cloud.behave(zones={"a": {}, "b": {}})
    sim.cloud.change(sim.servers()[-1].id, fault="broken")
    sim.restart()
    sim.until_state(lease, "active")
    assert zones_of(sim, lease) == "bb"


@pytest.mark.parametrize("nodes", [{"small": 3}, {"small": 1, "gpu": 1}])
def test_a_lease_that_fits_in_no_zone_backs_off_until_one_has_room(simulate, nodes):
    labels = {"small": {"resources": {"disks": 1}}, "gpu": {"resources": {"gpus": 1}}}
    zones = {"a": {"disks": 2, "gpus": 0}, "b": {"disks": 0, "gpus": 1}}
    sim = simulate(labels=labels, options={"zones": zones})
    lease = sim.lease(nodes, queue_timeout=7200)
    sim.run(1800)
    assert sim.state_of(lease) == "pending"
    assert "no host has room in" in sim.explain(lease)
    assert len(sim.calls("create server")) < 200

    sim.cloud.behave(zones=zones | {"b": {}})
    sim.until_state(lease, "active", within=600)
    assert set(zones_of(sim, lease)) == {"b"}


def test_only_unused_nodes_leave_a_zone_that_is_withdrawn(simulate):
    sim = simulate(pools={"small": {"min-ready": 1}}, options=zoned(a=9, b=9))
    lease = sim.active()
    sim.cloud.behave(zones={"b": {}})
    sim.run(60)
    assert (zones_of(sim, lease), [node.zone for node in sim.nodes("ready")]) == ("a", ["b"])


def test_a_zone_where_launches_keep_failing_is_passed_over_too(simulate):
    def launch(self, spec):
        if spec.zone == "a":
            raise Rejected("its storage is broken")
        return FakeDriver.launcher.launch(self, spec)

    sim = simulate(options=zoned(a=9, b=9), driver=driver_with("launcher", launch=launch))
    assert zones_of(sim, sim.active()) == "b"
