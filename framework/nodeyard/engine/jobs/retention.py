"""How long the records and the logs of ended jobs are kept. Each tenant has bounds of its own."""

from nodeyard.engine.state import State
from nodeyard.model.codec import key_for
from nodeyard.model.job_records import Job, JobLog
from nodeyard.util import limits


def keep(state: State, job: Job) -> None:
    """Keep a job that has just been closed, in place of its tenant's oldest if need be."""
    kept = limits.DETACHED_JOB_SECONDS if job.detached else limits.JOB_SECONDS
    left = min((job.ended_at or 0.0) - state.journal.wall, 0.0) + kept
    state.after(left, ("drop", job.id), _drop, job)
    group = state.jobs.closed[job.tenant, job.detached]
    while len(group) > limits.JOBS_KEPT:
        _drop(state, next(iter(group.values())))


def keep_log(state: State, job: Job, data: str) -> None:
    """Store a detached job's log, and drop its tenant's oldest logs to make room."""
    if job.log_size:
        return
    job.log_size = len(data)
    state.journal.save(job)
    state.journal.save(JobLog(id=job.id, data=data))
    unclosed = (each for each in state.jobs.open.values() if each.tenant == job.tenant)
    jobs = [*state.jobs.closed[job.tenant, True].values(), *unclosed]
    excess = sum(each.log_size for each in jobs) - limits.STORED_LOGS_BYTES
    for oldest in jobs:
        if excess > 0 and oldest.log_size and oldest is not job:
            excess -= oldest.log_size
            oldest.log_size = 0
            state.journal.save(oldest)
            state.journal.drop_key(key_for(JobLog, oldest.id))


def _drop(state: State, job: Job) -> None:
    state.timers.cancel(("drop", job.id))
    state.jobs.drop(job)
    state.journal.drop(job)
    if job.log_size:
        state.journal.drop_key(key_for(JobLog, job.id))
