"""Ended jobs and their logs are kept within each tenant's bounds."""

import pytest

from nodeyard.engine.jobs import retention
from nodeyard.util import limits


def stored(sim, kind):
    return {key.partition("/")[2] for key in sim.store.items if key.startswith(f"{kind}/")}


@pytest.fixture
def ended(site):
    """Run a job of a tenant to its end."""
    users = {tenant: site.token(tenant, tenant) for tenant in ("red", "blue")}
    nodes = {tenant: site.node(user) for tenant, user in users.items()}

    def run(tenant="red", detached=True, log=None):
        return site.finish(site.running(nodes[tenant], users[tenant], detached=detached), log)

    return run


@pytest.mark.parametrize(
    ("detached", "seconds"), [(False, limits.JOB_SECONDS), (True, limits.DETACHED_JOB_SECONDS)]
)
def test_a_job_is_kept_for_its_time_through_a_restart(site, sim, ended, detached, seconds):
    job = ended(detached=detached, log="output" if detached else None)
    sim.restart(downtime=seconds - 100)
    site.check_deadline(100, lambda: job not in sim.state.jobs.by_id)
    assert stored(sim, "jobs") == stored(sim, "job-logs") == set()
    assert sim.state.jobs.by_key == sim.state.jobs.dependants == {}


def test_a_job_evicts_only_its_own_tenants_oldest_of_its_kind(sim, ended, monkeypatch):
    monkeypatch.setattr(limits, "JOBS_KEPT", 2)
    others = {ended("blue"), ended(detached=False)}
    own = [ended(log="output") for _ in range(4)]
    assert stored(sim, "jobs") == set(sim.state.jobs.by_id) == {*others, *own[2:]}
    assert stored(sim, "job-logs") == set(own[2:])


def test_a_long_job_is_as_old_as_its_end_after_a_restart(site, sim, monkeypatch):
    monkeypatch.setattr(limits, "JOBS_KEPT", 2)
    node = site.node()
    long = site.running(node, detached=True)
    site.finish(site.running(node, detached=True))
    sim.run(10)
    site.finish(long)
    sim.restart()
    newest = site.finish(site.running(node, detached=True))
    assert stored(sim, "jobs") == {long, newest}


def test_a_log_evicts_only_its_own_tenants_oldest_logs(site, sim, ended, monkeypatch):
    monkeypatch.setattr(limits, "STORED_LOGS_BYTES", 10)
    other, first, second = ended("blue", log="b" * 10), ended(log="1" * 5), ended(log="2" * 5)
    assert stored(sim, "job-logs") == {other, first, second}
    sim.restart()
    third = ended(log="3")
    assert stored(sim, "job-logs") == {other, second, third}
    assert [site[job].log_size for job in (first, second, third)] == [0, 5, 1]


def test_a_log_is_stored_once_and_survives_a_restart(site, sim, ended):
    job = ended(log="first")
    site.tell(job, retention.keep_log, "second")
    sim.restart()
    assert sim.coordinator.read_job_log(job).data == "first"


def test_dropping_a_job_keeps_the_key_of_one_that_took_its_place(site, sim):
    node = site.node()
    first = site.finish(site.running(node, key="k", detached=True))
    record, sim.store.items[f"jobs/{first}"] = sim.store.items[f"jobs/{first}"], "damaged"
    sim.restart()
    second = site.running(node, key="k", detached=True)
    sim.store.items[f"jobs/{first}"] = record
    sim.restart(downtime=limits.DETACHED_JOB_SECONDS + 1)
    assert stored(sim, "jobs") == {second}
    assert site.create(node, key="k", detached=True) == second
