"""A bug that one request or record triggers fails that one alone. Each test plants its own."""

import pytest

from nodeyard.engine.auth import permissions
from nodeyard.engine.clusters import sync
from nodeyard.engine.control import admin
from nodeyard.engine.images import verification
from nodeyard.engine.leases import leases, pending
from nodeyard.engine.reconcile import instances
from nodeyard.engine.scheduler import warm_pools
from nodeyard.engine.stacks import repair
from nodeyard.engine.state.caller import ADMIN
from nodeyard.engine.state.calls import SendImage
from nodeyard.engine.state.errors import Refused
from nodeyard.engine.state.quarantine import Bug
from nodeyard.model.records import Request
from nodeyard.util import limits
from tests.support.clusters import Cluster
from tests.support.images import Images
from tests.support.simulation import Simulation, provider
from tests.support.stacks import Stacks, lab, stack


@pytest.fixture(autouse=True)
def _bugs_are_expected(monkeypatch):
    monkeypatch.setattr(Simulation, "check_for_bugs", lambda self: None)


@pytest.fixture
def plant(monkeypatch):
    """Make a function of the engine raise whenever `when` holds for its arguments."""

    def plant(module, name, when):
        real = getattr(module, name)

        def faulty(*args):
            if when(*args):
                raise ZeroDivisionError("planted")
            return real(*args)

        monkeypatch.setattr(module, name, faulty)

    return plant


def asking(**metadata):
    request = Request(nodes={"small": 1}, metadata=metadata)
    return lambda state: leases.create(state, "default", request, None).id


def terms(sim):
    return int(sim.state.term.id.removeprefix("term"))


def test_a_request_that_fails_halfway_changes_nothing_and_spares_those_in_its_batch(simulate):
    def faulty(state):
        asking(bad="yes")(state)
        raise ZeroDivisionError("planted")

    sim = simulate()
    first, failed, last = sim.together(asking(), faulty, asking())
    assert failed.code == "internal-error"
    assert list(sim.state.leases) == [first, last]
    assert (
        "a request failed, because of a bug (ZeroDivisionError)" in (sim.alarms()["internal-error"])
    )
    sim.until_state(last, "active")


def test_a_request_that_fails_before_any_change_costs_no_new_term(simulate):
    sim = simulate()
    failed, lease = sim.together(lambda state: 1 / 0, asking())
    assert (failed.code, sim.state_of(lease), terms(sim)) == ("internal-error", "pending", 1)


def test_a_request_whose_consequences_fail_is_found_among_others(simulate, plant):
    sim = simulate()
    plant(pending, "review", lambda state, lease: lease.request.metadata)
    first, failed, last = sim.together(asking(), asking(bad="yes"), asking())
    assert (failed.code, list(sim.state.leases)) == ("internal-error", [first, last])
    sim.until_state(last, "active")


def test_a_bad_change_leaves_the_stored_record_in_service(simulate, plant):
    sim = simulate(limits={"instances": 1})
    lease = sim.active()
    plant(pending, "review", lambda state, each: each.ttl == 77)

    def faulty(state):
        leases.renew(state, lease, 77)
        state.dirty.mark_leases([lease])

    for _ in range(3):
        (failed,) = sim.together(faulty)
        assert failed.code == "internal-error"
    sim.renew(lease)


def test_a_lease_whose_timer_fails_is_left_alone_with_its_node_until_a_restart(simulate, plant):
    sim = simulate()
    plant(leases, "_expire", lambda state, lease: lease.ttl == 20 and sim.crashes == 0)
    bad, good = sim.active(ttl=20), sim.active(ttl=600)
    sim.run(3600)
    assert (sim.state_of(good), len(sim.servers()), terms(sim)) == ("expired", 1, 2)
    assert f"ignores leases/{bad} until" in sim.alarms()["internal-error"]
    with pytest.raises(Refused, match="because of a bug"):
        permissions.find_lease(sim.state, ADMIN, bad)

    sim.recover_from_crash()
    sim.run(60)
    assert (sim.servers(), sim.alarms()) == ([], {})


def test_a_node_that_fails_every_listing_is_kept_and_can_be_forgotten(simulate, plant):
    sim = simulate()
    lease = sim.active()
    node = sim.node_of(lease)
    plant(instances, "_check_health", lambda state, provider, each, *_: each.id == node.id)
    sim.restart()
    sim.active()
    sim.run(600)
    assert (len(sim.servers()), terms(sim)) == (2, 3)
    sim.do(admin.forget, node.id)
    sim.run(120)
    assert (len(sim.servers()), sim.alarms()) == (1, {})


def test_a_provider_whose_listings_fail_stops_no_other(simulate, plant):
    sim = simulate({"bad": provider(priority=1), "good": provider()})
    holder = sim.active(ttl=7200)
    plant(instances, "_set_driver_alarms", lambda state, each, _: each.name == "bad")
    sim.run(600)
    assert sim.node_of(sim.active()).provider == "good"
    assert (sim.state_of(holder), terms(sim)) == ("active", 2)
    assert sim.state.providers["bad"].condition()[0] == "failing"


def test_a_stack_that_cannot_be_reviewed_keeps_its_nodes_and_stops_no_other(simulate, plant):
    site = Stacks(sim := simulate({"lab": lab()}))
    site.ready(stack("bad", db=("small", 2)))
    site.ready(stack("good", db=("small", 1)))
    plant(repair, "review", lambda state, each: each.name == "bad")
    sim.restart()
    sim.cloud.vanish(site.server("db-0", "good").id)
    sim.run(600)
    assert (site.state("good"), len(sim.servers())) == ("ready", 3)
    with pytest.raises(Refused, match="because of a bug"):
        site.apply(stack("bad", db=("small", 1)))


def test_clusters_images_and_warm_pools_fail_apart_from_leases(simulate, plant):
    cluster = Cluster(simulate)
    sim = cluster.sim
    cluster.scale(1)
    plant(sync, "_reconcile", lambda *_: True)
    plant(warm_pools, "balance", lambda *_: True)
    sim.run(600)
    sim.active()
    assert (sim.state.quarantined, len(cluster.hosts())) == ({"clusters/ci", "warm pools"}, 1)


def test_the_last_good_image_serves_after_a_bug_in_a_newer_ones_check(simulate, plant):
    images = Images(simulate)
    images.add()
    plant(verification, "_request_test_node", lambda *_: True)
    images.begin()
    images.sim.run(600)
    assert (images.sim.state.quarantined, images.lease()) == ({"images"}, 1)


def test_an_upload_under_way_outlasts_another_requests_bug(simulate):
    def faulty(state):
        asking()(state)
        raise ZeroDivisionError("planted")

    images = Images(simulate)
    images.sim.hangs = lambda call: isinstance(call, SendImage)
    number = images.begin()
    images.sim.run(5)
    images.sim.together(faulty)
    images.sim.unhang()
    assert (images.settle(number), len(images.sim.calls("create image"))) == ("ready", 1)


def test_a_bug_in_every_record_ends_in_giving_up_and_not_in_a_loop(simulate, plant):
    sim = simulate()
    sim.active({"small": 2 * limits.QUARANTINED})
    plant(instances, "_check_health", lambda *_: True)
    sim.restart()
    with pytest.raises(Bug):
        sim.run(3600)
    assert (sim.coordinator.available, sim.calls("delete")) == (False, [])
