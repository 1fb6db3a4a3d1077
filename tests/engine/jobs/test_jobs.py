"""A job starts once, its result is true, and each of its stages has a deadline."""

import pytest

from nodeyard.engine.jobs import jobs
from nodeyard.engine.state.errors import Refused
from nodeyard.store.base import StoreError
from nodeyard.util import limits

DAY = 86_400


def test_a_key_gives_the_same_job_at_every_stage_and_after_restarts(site, sim):
    node = site.node()
    job = site.create(node, key="k", detached=True)
    for step in (
        lambda: site.tell(job, jobs.prepared, "/spool"),
        lambda: site.tell(job, jobs.started),
        lambda: site.finish(job),
        lambda: sim.release(site[job].lease),
    ):
        step()
        sim.restart()
        assert site.create(node, key="k", detached=True) == job


def test_a_key_counts_for_one_node_only(site):
    assert site.create(key="k") != site.create(key="k")


@pytest.mark.parametrize("other", [{"program": "rm"}, {"detached": True}])
def test_a_key_cannot_be_used_for_another_job(site, other):
    job = site.create(key="k")
    with pytest.raises(Refused, match=f"was used for {job}"):
        site.create(site[job].node, key="k", **other)


@pytest.mark.parametrize("moment", ["before_commit", "after_commit"])
def test_a_retry_after_a_failed_commit_leaves_one_job(site, sim, moment):
    def fail():
        raise StoreError("no answer")

    node = site.node()
    setattr(sim.store, moment, fail)
    with pytest.raises(StoreError):
        site.create(node, key="k")
    setattr(sim.store, moment, lambda: None)
    sim.coordinator.recover()
    job = site.create(node, key="k")
    assert list(sim.state.jobs.by_id) == [job]


def test_the_first_spool_is_kept_through_a_restart(site, sim):
    job = site.prepared()
    sim.restart()
    site.tell(job, jobs.prepared, "/another")
    assert site[job].spool == "/spool"


def test_a_job_that_may_have_started_is_not_sent_directly(site):
    direct = site.create()
    site.tell(direct, jobs.run_without_spool, "it runs in a terminal")
    for job in (direct, site.prepared()):
        with pytest.raises(Refused, match="cannot be resumed"):
            site.tell(job, jobs.run_without_spool, "it runs in a terminal")


def test_the_limit_counts_open_jobs_and_lets_a_retry_pass(site, monkeypatch):
    monkeypatch.setattr(limits, "RUNNING_COMMANDS", 2)
    node = site.node()
    job = site.running(node, key="k")
    with pytest.raises(Refused, match="running commands has been reached for the admins, at 1"):
        site.create(node)
    assert site.create(node, key="k") == job
    site.finish(job)
    assert site.create(node) != job


def test_a_tenant_that_has_its_part_of_the_jobs_leaves_room_for_others(site, sim, monkeypatch):
    monkeypatch.setattr(limits, "RUNNING_COMMANDS", 8)
    red, blue = site.token("ann"), site.token("bob", tenant="blue")
    node = site.node(red)
    for _ in range(4):
        site.running(node, red, detached=True)
    sim.restart()
    with pytest.raises(Refused, match="running commands has been reached for tenant red, at 4"):
        site.create(node, red)
    assert site.is_open(site.create(caller=blue))


@pytest.mark.parametrize(("status", "state"), [(0, "succeeded"), (1, "failed"), (124, "failed")])
def test_the_result_is_the_commands_status_and_never_changes(site, sim, status, state):
    job = site.running()
    site.exit(job, status)
    site.exit(job, 9)
    site.tell(job, jobs.cancel, "too late")
    site.tell(job, jobs.started)
    site.tell(job, jobs.lose, "too late")
    sim.restart()
    assert site.result(job) == (state, status)
    assert [event.kind for event in sim.events if "job." in event.kind] == [f"job.{state}"]


def test_a_job_whose_spool_is_gone_is_lost(site):
    job = site.running()
    site.tell(job, jobs.spool_removed)
    assert site.result(job) == ("lost", 125)
    assert not site.is_open(job)


@pytest.mark.parametrize(("said", "status"), [(0, 143), (3, 3), (137, 137)])
def test_a_cancelled_job_never_has_status_0(site, said, status):
    job = site.running()
    site.tell(job, jobs.cancel, "not wanted")
    assert site[job].state == "running"
    site.exit(job, said, was_stopped=True)
    assert (*site.result(job), site[job].reason) == ("cancelled", status, "not wanted")


def test_a_command_that_ends_before_the_stop_reaches_it_keeps_its_result(site):
    job = site.running()
    site.tell(job, jobs.cancel, "not wanted")
    site.exit(job, 0)
    assert site.result(job) == ("succeeded", 0)


def test_a_stop_that_a_restore_has_undone_still_rules_out_success(site, sim):
    job = site.running(detached=True)
    backup = sim.backup()
    site.tell(job, jobs.cancel, "not wanted")
    sim.restore(backup, noticed=True)
    site.exit(job, 0, was_stopped=True)
    assert site.result(job) == ("cancelled", 143)


def test_a_direct_job_was_stopped_only_if_that_was_asked_for(site):
    left_alone, cancelled = site.direct(), site.direct()
    site.tell(cancelled, jobs.cancel, "not wanted")
    for job in (left_alone, cancelled):
        site.exit(job, 0, was_stopped=True)
    assert site.result(left_alone) == ("succeeded", 0)
    assert site.result(cancelled) == ("cancelled", 143)


def test_a_job_that_is_cancelled_while_it_starts_ends_at_once(site):
    job = site.prepared()
    site.tell(job, jobs.cancel, "not wanted")
    site.tell(job, jobs.started)
    assert site.result(job) == ("cancelled", 137)
    assert site.is_open(job), "removing its spool kills it, in case it did start"


def test_a_time_out_counts_from_the_start_through_restarts_and_stalls(site, sim):
    job = site.prepared(detached=True, timeout=100_000)
    sim.run(50)
    site.tell(job, jobs.started)
    sim.restart(downtime=20_000)
    site.stall(30_000)
    site.check_deadline(50_000, lambda: site[job].stop)
    site.exit(job, 0, was_stopped=True)
    assert site.result(job) == ("timed-out", 124)


def test_a_cancel_can_force_a_time_out_and_does_not_replace_it(site, sim):
    job = site.running(detached=True, timeout=10)
    sim.run(11)
    site.tell(job, jobs.cancel, "not wanted", force=True)
    assert site[job].stop.force
    site.exit(job, 137, was_stopped=True)
    assert site.result(job) == ("timed-out", 124)


def test_a_stop_that_the_node_does_not_confirm_ends_the_job_after_a_minute(site, sim):
    job = site.running(detached=True)
    site.tell(job, jobs.cancel, "not wanted")
    sim.run(30)
    site.tell(job, jobs.cancel, "asked again")
    site.check_ends_in(30, job)
    assert site.result(job) == ("cancelled", 137)


@pytest.mark.parametrize("outage", ["restart", "stall"])
def test_the_node_gets_a_whole_minute_to_confirm_a_stop_after_an_outage(site, sim, outage):
    job = site.running(detached=True, timeout=10)
    sim.run(11)
    (sim.restart if outage == "restart" else site.stall)(1000)
    site.check_ends_in(60, job)
    assert site.result(job) == ("timed-out", 124)


def test_a_job_that_never_reaches_its_node_is_lost_although_its_client_waits(site, sim):
    node = site.node()
    prepared, job = site.prepared(node), site.create(node)
    sim.run(500)
    for each in (prepared, job):
        site.tell(each, jobs.renew)
    site.check_ends_in(100, job)
    assert site.result(job) == ("lost", 125)
    assert site[prepared].state == "starting", "its command may be running"


def test_an_ended_job_is_open_until_its_output_is_delivered_and_its_spool_removed(site):
    job = site.running()
    site.tell(job, jobs.delivered, (0, 0))
    assert site[job].has_client, "more output can come"
    site.exit(job)
    site.tell(job, jobs.delivered, (5, 7))
    assert site.is_open(job)
    site.tell(job, jobs.spool_removed)
    assert not site.is_open(job)
    assert (*site.result(job), site[job].delivered) == ("succeeded", 0, (5, 7))


@pytest.mark.parametrize("detached", [False, True])
def test_a_spool_that_cannot_be_removed_is_given_up_after_a_day(site, sim, detached):
    job = site.running(detached=detached)
    site.tell(job, jobs.lose, "its node cannot be reached")
    sim.run(1000)
    site.tell(job, jobs.lose, "its node still cannot be reached")
    site.check_deadline(DAY - 1000, lambda: not site.is_open(job))
    (event,) = sim.kinds("job.clean-up-failed")
    assert "/spool" in event.message
