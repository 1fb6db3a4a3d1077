"""A detached job keeps its lease while it runs, and gives up its node when it ends."""

import pytest

from nodeyard.engine.control import admin
from nodeyard.engine.jobs import jobs
from nodeyard.engine.leases import leases
from nodeyard.engine.nodes import holds
from nodeyard.engine.state.errors import Refused
from nodeyard.model.records import Request

RELEASES = {"detached": True, "releases": True}


def test_it_keeps_its_lease_through_restarts_and_releases_it_at_its_end(site, sim):
    job = site.running(site.node(ttl=60), **RELEASES)
    sim.run(1000)
    sim.restart(downtime=1000)
    sim.run(1000)
    assert site.lease_state(job) == "active"
    site.exit(job)
    assert site.lease_state(job) == "released"
    sim.run(5)
    assert site.result(job) == ("succeeded", 0)
    assert not site.is_open(job)
    assert sim.servers() == []


def test_without_releases_it_neither_keeps_nor_releases_its_lease(site):
    node = site.node(ttl=60)
    site.exit(site.running(node, detached=True))
    job = site.running(node, detached=True)
    site.check_ends_in(60, job)
    assert (site.lease_state(job), *site.result(job)) == ("expired", "lost", 125)


def test_it_keeps_its_lease_from_the_moment_that_it_may_have_started(site, sim):
    created = site.create(site.node(ttl=60), **RELEASES)
    prepared = site.prepared(site.node(ttl=60), **RELEASES)
    sim.run(200)
    assert (site.lease_state(created), site.lease_state(prepared)) == ("expired", "active")


def test_a_job_that_did_not_start_leaves_the_lease_to_its_holder(site):
    job = site.prepared(site.node(ttl=60), **RELEASES)
    site.tell(job, jobs.lose, "it could not be started")
    site.check_deadline(60, lambda: site.lease_state(job) != "active")
    assert site.lease_state(job) == "expired"


@pytest.mark.parametrize("stage", ["create", "prepared", "running"])
def test_only_the_last_job_on_a_lease_releases_it(site, stage):
    node = site.node()
    first, last = site.running(node, **RELEASES), getattr(site, stage)(node, **RELEASES)
    site.exit(first)
    assert site.lease_state(last) == "active"
    site.tell(last, jobs.prepared, "/spool")
    site.tell(last, jobs.started)
    site.exit(last)
    assert site.lease_state(last) == "released"


@pytest.mark.parametrize("stages", [("running", "prepared"), ("prepared", "running")])
def test_a_lost_job_releases_its_lease_beside_one_that_never_started(site, sim, stages):
    node = site.node()
    first, _ = (getattr(site, stage)(node, **RELEASES) for stage in stages)
    sim.do(admin.delete, sim.state.jobs.by_id[first].node)
    sim.run(1)
    assert sim.state.leases[sim.state.jobs.by_id[first].lease].closed_at is not None


def test_it_does_not_keep_its_lease_past_the_tenants_longest(site):
    site.configure(red={"longest-lease": "1000s"})
    user = site.token("ann")
    job = site.running(site.node(user, ttl=60), user, **RELEASES)
    site.check_ends_in(1000, job)
    assert (site.lease_state(job), *site.result(job)) == ("expired", "lost", 125)


def test_a_removed_tenants_job_goes_on_only_for_the_grace_period(site):
    user = site.token("ann")
    node = site.node(user, ttl=60)
    first, last = (site.running(node, user, **RELEASES) for _ in range(2))
    site.configure(blue={})
    site.exit(first)
    site.check_ends_in(300 + 60, last)
    assert site.lease_state(last) == "expired"


@pytest.mark.parametrize("is_confirmed", [False, True])
def test_a_store_that_may_be_stale_releases_nothing(site, sim, is_confirmed):
    job = site.running(**RELEASES)
    sim.restore(sim.backup(), noticed=True)
    if is_confirmed:
        sim.renew(site[job].lease)
    site.tell(job, jobs.spool_removed)
    assert site.lease_state(job) == ("released" if is_confirmed else "active")


def test_a_managed_lease_cannot_be_released_by_a_job(site, sim):
    lease = sim.do(leases.create, "cluster:ci", Request(nodes={"small": 1}), None, managed=True).id
    sim.until_state(lease, "active")
    with pytest.raises(Refused, match="a job cannot release it"):
        site.create(sim.node_of(lease).id, **RELEASES)


@pytest.mark.parametrize(
    ("ending", "is_held"),
    [("success", False), ("failure", True), ("time-out", True), ("cancel", False), ("loss", False)],
)
def test_a_failure_or_a_time_out_holds_the_node_before_the_release(site, sim, ending, is_held):
    job = site.running(timeout=10, hold_on_failure=500, **RELEASES)
    if ending == "time-out":
        sim.run(11)
    elif ending == "cancel":
        site.tell(job, jobs.cancel, "not wanted")
    elif ending == "loss":
        site.tell(job, jobs.lose, "no status")
    site.exit(job, int(ending != "success"), was_stopped=bool(site[job].stop))
    assert site.lease_state(job) == "released"
    assert bool(sim.nodes("held")) is is_held
    if is_held:
        site.check_deadline(500, lambda: not sim.nodes("held"))


def test_a_users_hold_is_the_tenants_and_no_longer_than_its_longest_lease(site, sim):
    site.configure(red={"longest-lease": "1000s"})
    user = site.token("ann")
    site.exit(site.running(site.node(user, ttl=60), user, hold_on_failure=5000, **RELEASES), 1)
    (node,) = sim.nodes("held")
    assert (node.hold.tenant, node.hold.duration) == ("red", 1000)


@pytest.mark.parametrize(("earlier", "longest"), [(100, 500), (900, 900)])
def test_an_earlier_hold_gets_the_longer_time_and_stays_the_admins(site, sim, earlier, longest):
    job = site.running(caller=site.token("ann"), hold_on_failure=500, **RELEASES)
    node = sim.do(holds.hold, site[job].node, "to look at", earlier)
    site.exit(job, 1)
    assert (node.hold.tenant, node.hold.reason) == (None, "to look at")
    site.check_deadline(longest, lambda: not sim.nodes("held"))


def test_a_job_does_not_confirm_a_restored_hold(site, sim):
    node = site.node()
    sim.do(holds.hold, node, "to look at", 100)
    sim.release(sim.state.nodes[node].lease)
    job = site.running(node, detached=True, hold_on_failure=500)
    sim.restore(sim.backup(), noticed=True)
    site.exit(job, 1)
    sim.run(1000)
    assert sim.state.nodes[node].hold.unconfirmed
