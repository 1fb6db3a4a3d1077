"""A config that was cut off, and is soon put right, loses no work."""

import pytest

from nodeyard.engine.auth import permissions
from nodeyard.engine.control import admin
from nodeyard.engine.state.caller import Caller
from nodeyard.engine.state.errors import Refused
from nodeyard.model.token_records import Role
from tests.support.clusters import LABELS, Cluster
from tests.support.images import Images
from tests.support.simulation import provider

ONE = {"cloud": provider(limits={"instances": 1})}


@pytest.fixture(params=["reload", "restart"])
def change(request):
    """Put other providers in force, in either way."""
    if request.param == "reload":
        return lambda sim, providers: sim.reload(providers)
    return lambda sim, providers: sim.restart(providers=providers)


def test_waiting_leases_keep_their_order(simulate, change):
    sim = simulate(ONE)
    holder, first, second = sim.active(), sim.lease(), sim.lease()
    change(sim, {})
    sim.run(290)
    assert sim.states_of(first, second) == ["pending", "pending"]
    assert "waiting for the config to be fixed: no provider makes" in sim.explain(first)

    change(sim, ONE)
    sim.run(600)
    sim.release(holder)
    sim.until_state(first, "active")
    assert sim.state_of(second) == "pending"


def test_a_lease_that_lost_its_label_fails_at_the_time_that_it_was_told(simulate):
    sim = simulate(ONE)
    sim.active()
    lease = sim.lease()
    sim.reload({"cloud": provider(["other"])})
    sim.run(180)
    sim.do(lambda state: None)  # bring the engine up to the present
    assert "It fails in 2m unless the config is corrected first." in sim.explain(lease)
    sim.run(119)
    assert sim.state_of(lease) == "pending"
    sim.run(2)
    assert sim.state_of(lease) == "failed"


def test_a_lease_whose_node_was_booting_gets_one_afterwards(simulate, change):
    slow = {"cloud": provider(options={"boot_time": "60s"})}
    sim = simulate(slow)
    lease = sim.lease()
    sim.run(10)
    change(sim, {})
    sim.run(100)
    change(sim, slow)
    sim.until_state(lease, "active")


def test_waiting_leases_fail_once_the_config_has_stood_and_new_ones_at_once(simulate):
    sim = simulate(ONE)
    sim.active()
    waiting = sim.lease()
    sim.reload({})
    with pytest.raises(Refused, match="no provider makes"):
        sim.lease()
    sim.run(200)
    sim.reload({})  # the same config again does not put it off
    assert 99 < sim.until_state(waiting, "failed") < 101


def test_a_cluster_keeps_its_size_and_its_workers(simulate, change):
    cluster = Cluster(simulate)
    sim, hosts = cluster.sim, cluster.scale(2)
    section = sim.sections.pop("clusters")
    change(sim, {})
    sim.run(290)
    sim.sections["clusters"] = section
    change(sim, {"cloud": provider(LABELS, {"boot_time": "20s", "join_time": "10s"})})
    sim.run(900)
    assert (cluster.state.record.size, cluster.hosts()) == (2, hosts)


def test_images_stay_and_an_upload_goes_on(simulate, change):
    images = Images(simulate)
    images.add()
    sim, number = images.sim, images.begin()
    section = sim.sections.pop("images")
    change(sim, {})
    sim.run(290)
    sim.sections["images"] = section
    change(sim, images.providers)
    assert images.settle(number) == "ready"
    sim.run(600)
    assert images.held() == [1, 2]


def test_a_paused_provider_is_still_paused(simulate, change):
    sim = simulate(ONE)
    sim.do(admin.pause, "cloud", "for repairs")
    change(sim, {})
    sim.run(290)
    change(sim, ONE)
    assert sim.state.providers["cloud"].condition() == ("paused", "for repairs")


def test_a_tenant_that_cannot_renew_meanwhile_keeps_its_leases(simulate, change):
    sim = simulate(ONE, sections={"tenants": {"blue": {}, "red": {}}})
    holder = sim.active(tenant="red", restricted=True, ttl=30)
    waiting = sim.lease(tenant="red", restricted=True)
    del sim.sections["tenants"]["red"]
    change(sim, ONE)
    sim.run(299)
    assert sim.states_of(holder, waiting) == ["active", "pending"]
    with pytest.raises(Refused, match="tenant red is not in the config"):
        permissions.authorize_renewal(sim.state, Caller("ci", Role.USER, "red"), holder, None)

    sim.sections["tenants"]["red"] = {}
    change(sim, ONE)
    sim.run(20)
    sim.renew(holder)
    sim.until_state(waiting, "active")


def test_a_lease_that_a_low_quota_ruled_out_is_served_once_the_quota_is_back(simulate):
    sim = simulate(options={"quota": {"cores": 4}})
    holder, waiting = sim.active({"small": 4}), sim.lease({"small": 4})
    sim.cloud.behave(quota={"cores": 2})
    sim.restart()
    sim.release(holder)
    sim.run(10)
    assert "waiting for the config to be fixed" in sim.reason_of(waiting)
    sim.cloud.behave(quota={"cores": 4})
    sim.until_state(waiting, "active", within=200)
