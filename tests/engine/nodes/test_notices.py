"""A provider's notice that it takes an instance back."""

import pytest

from nodeyard.engine.jobs import jobs
from nodeyard.engine.state.caller import ADMIN
from nodeyard.sdk import DriverError, Notice
from nodeyard_fake import FakeDriver
from tests.support.simulation import driver_with

WARM = {"small": {"min-ready": 1}}


def running_job(sim):
    node = sim.node_of(sim.active())
    job = sim.do(jobs.create, ADMIN, node.id, jobs.Request(key="k", program="make", detached=True))
    sim.do(jobs.prepared, job, "/spool")
    sim.do(jobs.started, job)
    return node, job


def test_a_warm_node_is_replaced_by_another_variant_before_it_goes(simulate):
    sim = simulate(labels={"small": {"variants": {"spot": {}, "on-demand": {}}}}, pools=WARM)
    sim.run(5)
    (old,) = sim.nodes("ready")
    sim.cloud.reclaim(old.instance_id, after=120)
    sim.run(40)
    assert [node.variant for node in sim.nodes()] == ["on-demand"]
    assert "its provider will take it back at" in sim.kinds("node.deleting")[0].message


def test_a_launching_node_is_replaced_without_using_up_a_retry(simulate):
    sim = simulate(options={"boot_time": "30s"}, launch_retries=0)
    lease = sim.lease()
    sim.run(5)
    sim.cloud.reclaim(sim.node_of(lease).instance_id)
    sim.until_state(lease, "active")


def test_a_node_that_is_found_by_its_tags_is_not_handed_over_with_a_notice(simulate):
    made = []

    def launch(self, spec):
        made.append(FakeDriver.launcher.launch(self, spec))
        if len(made) == 1:
            sim.cloud.reclaim(sim.cloud.things("server")[0].id, after=120)
            raise DriverError("the reply was lost")
        return made[-1]

    sim = simulate(driver=driver_with("launcher", launch=launch))
    node = sim.node_of(sim.active())
    assert len(made) == 2
    assert node.instance_id != sim.cloud.notices()[0].parent


def test_a_holder_is_told_once_and_keeps_the_node_until_it_goes(simulate):
    sim = simulate()
    node = sim.node_of(lease := sim.active())
    sim.cloud.reclaim(node.instance_id, after=120, reason="spot is needed")
    sim.run(40)
    sim.restart()
    sim.run(70)
    assert sim.state_of(lease) == "active"
    assert sim.node_of(lease).notice.reason == "spot is needed"
    assert [event.lease for event in sim.kinds("node.notice")] == [lease]
    sim.until_state(lease, "failed")
    assert sim.reason_of(lease).endswith("its provider took it back: spot is needed")


def test_a_notice_can_be_withdrawn(simulate):
    sim = simulate()
    node = sim.node_of(sim.active())
    sim.cloud.reclaim(node.instance_id, after=1000)
    sim.until(lambda: node.notice)
    sim.cloud.vanish(sim.cloud.notices()[0].id)
    sim.until(lambda: node.notice is None, within=60)


def test_a_loss_that_is_not_the_providers_doing_is_only_explained(simulate):
    notices = []
    sim = simulate(driver=driver_with("launcher", list_notices=lambda self: notices))
    node, job = running_job(sim)
    notices.append(Notice(instance_id=node.instance_id, reason="it shut down", reclaimed=False))
    sim.cloud.vanish(node.instance_id)
    sim.until(lambda: job.state == "lost")
    assert job.reason.endswith("its instance vanished: it shut down")
    assert not job.reclaimed


def test_notices_that_cannot_be_listed_do_not_fail_the_listing(simulate):
    def broken(self):
        raise DriverError("503")

    simulate(driver=driver_with("launcher", list_notices=broken)).active()


@pytest.mark.parametrize("warning", [0, 120])
def test_a_job_that_dies_of_it_says_so(simulate, warning):
    sim = simulate()
    node, job = running_job(sim)
    sim.cloud.reclaim(node.instance_id, after=warning)
    sim.until(lambda: job.state == "lost")
    assert job.reclaimed
    assert "its provider took it back: capacity is needed" in job.reason


@pytest.mark.parametrize(
    "end",
    [
        lambda state, job: jobs.exited(state, job, 143, was_stopped=False),
        lambda state, job: jobs.lose_contact(state, job, "its shell was killed"),
        lambda state, job: jobs.cancel(state, job, "not wanted"),
        jobs.out_of_sight,
    ],
    ids=["exits", "is lost while the node runs", "is cancelled", "is out of sight"],
)
def test_a_job_that_may_have_ended_otherwise_is_not_called_reclaimed(simulate, end):
    sim = simulate()
    node, job = running_job(sim)
    sim.cloud.reclaim(node.instance_id, after=40)
    sim.until(lambda: node.notice)
    sim.do(end, job)
    sim.run(200)
    assert (job.state.has_ended, job.reclaimed) == (True, False)


@pytest.mark.parametrize("is_seen", [False, True])
def test_after_an_outage_a_job_must_have_been_seen_running(simulate, is_seen):
    sim = simulate()
    node, job = running_job(sim)
    sim.restart(downtime=60)
    job = sim.state.jobs.by_id[job.id]
    if is_seen:
        sim.do(jobs.seen_running, job)
    sim.cloud.reclaim(node.instance_id)
    sim.until(lambda: job.state == "lost")
    assert job.reclaimed is is_seen
