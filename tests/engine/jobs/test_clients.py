"""A job goes on while its client is there or cannot come back, and for one ttl longer."""

import pytest

from nodeyard.engine.auth import tokens
from nodeyard.engine.jobs import jobs
from nodeyard.engine.reconcile import restore_guard
from nodeyard.engine.state.quarantine import Bug

DAY = 86_400


@pytest.fixture
def attached(site, sim):
    """Start a job with a ttl, on a lease that then needs no renewal."""

    def start(ttl=100, **terms):
        job = site.running(site.node(ttl=ttl), **terms)
        sim.renew(site[job].lease, DAY)
        return job

    return start


@pytest.mark.parametrize(("lease_ttl", "ttl"), [(5, 10), (100, 100), (5000, 600)])
def test_a_client_that_is_gone_costs_the_leases_ttl_within_bounds(site, attached, lease_ttl, ttl):
    job = attached(lease_ttl)
    site.check_ends_in(ttl, job)
    assert site.result(job) == ("cancelled", 137)
    assert not site[job].has_client


def test_each_renewal_gives_a_whole_ttl(site, sim, attached):
    job = attached()
    for _ in range(20):
        sim.run(99)
        site.tell(job, jobs.renew)
    site.check_ends_in(100, job)


def test_neither_a_start_nor_a_stop_counts_as_a_renewal(site, sim):
    job = site.prepared(site.node(ttl=100), timeout=30)
    sim.renew(site[job].lease, DAY)
    sim.run(40)
    site.tell(job, jobs.started)
    site.check_deadline(60, lambda: not site[job].has_client)


def test_a_result_waits_one_ttl_for_its_client(site, attached):
    job = attached()
    site.exit(job, 3)
    site.check_deadline(100, lambda: not site[job].has_client)
    assert site.result(job) == ("failed", 3)


@pytest.mark.parametrize("outage", ["restart", "stall"])
def test_a_client_gets_a_whole_ttl_after_an_outage(site, sim, attached, outage):
    job = attached()
    sim.run(90)
    (sim.restart if outage == "restart" else site.stall)(1000)
    site.check_ends_in(100, job)


def test_a_detached_job_needs_a_client_only_to_start(site, sim):
    node = site.node()
    running, starting = site.running(node, detached=True), site.prepared(node, detached=True)
    site.check_ends_in(600, starting)
    sim.restart(downtime=DAY)
    site.stall(DAY)
    sim.run(DAY)
    assert site[running].state == "running"


def test_a_client_gets_a_whole_ttl_once_its_restored_token_is_enabled(site, sim):
    user = site.token("ann")
    job = site.running(caller=user)
    sim.restore(sim.backup(), noticed=True)
    sim.do(restore_guard.confirm, 60)
    sim.run(3 * 600 - 1)
    sim.do(tokens.enable, "ann")
    site.check_ends_in(600, job)


def test_a_direct_job_is_lost_with_its_process_and_not_with_its_term(site, sim):
    def fail(state):
        raise OSError

    job = site.direct()
    with pytest.raises(Bug):
        sim.coordinator.run_batch(fail)
    sim.coordinator.recover()
    sim.run(1)
    assert site[job].state == "running"
    sim.restart()
    assert site.result(job) == ("lost", 125)
    assert not site.is_open(job)
