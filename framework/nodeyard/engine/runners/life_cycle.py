"""Moves a runner on when its lease, its job or a deadline calls for that."""

from nodeyard.engine.jobs import jobs
from nodeyard.engine.leases import leases
from nodeyard.engine.runners import removal, runners
from nodeyard.engine.state import State
from nodeyard.engine.state.policy import RunnerPolicy
from nodeyard.engine.state.runners import RunnerPool
from nodeyard.model.ids import serial_of
from nodeyard.model.job_records import Job, JobState
from nodeyard.model.records import LeaseState
from nodeyard.model.runner_records import Runner, RunnerState, Step
from nodeyard.util.units import format_duration

_CLEAN_UP_SECONDS, _RESUME_SECONDS = 60.0, 15.0
# A runner that is too old may connect, and be turned away a moment later.
_PROVEN_SECONDS = 30.0


def review(state: State, pool: RunnerPool, runner: Runner, policy: RunnerPolicy) -> None:
    job = runners.job_of(state, runner)
    if runner.build and job and job.state is JobState.STARTING and job.spool:
        # Its node has not confirmed the start. If the job timed out, the build would be killed.
        jobs.renew(state, job)
        runners.is_due(state, pool, state.now + job.ttl / 2)
    if runner.state is RunnerState.WAITING:
        _review_waiting(state, pool, runner)
    elif runner.state is not RunnerState.REMOVING:
        _review_registered(state, pool, runner, policy)
    if runner.state is RunnerState.REMOVING:
        removal.review(state, pool, runner, policy)


def cancel(state: State, runner: Runner, reason: str) -> None:
    """Give up a runner that has never had a node."""
    if lease := runners.open_lease(state, runner):
        leases.close(state, lease, LeaseState.RELEASED, f"released by its runner pool: {reason}")
    runners.drop(state, runner, reason)


def _review_waiting(state: State, pool: RunnerPool, runner: Runner) -> None:
    lease = state.leases.get(runner.id)
    if lease is None or lease.state not in (LeaseState.PENDING, LeaseState.ACTIVE):
        cause = f"lease {runner.id} got no node: {lease.reason if lease else 'it is unknown'}"
        if lease and lease.state is LeaseState.FAILED:
            runners.count_failure(state, pool, cause)
        cancel(state, runner, cause)
    elif lease.state is LeaseState.ACTIVE and pool.demand is not None:
        runners.move(state, runner, RunnerState.REGISTERING, "it is being registered")
        runners.set_step(state, runner, Step.REGISTER)
    elif lease.state is LeaseState.PENDING:  # a long wait raises an alarm
        runners.is_due(state, pool, pool.statuses[runner.id].since + state.policy.queue_timeout + 1)


def _review_registered(
    state: State, pool: RunnerPool, runner: Runner, policy: RunnerPolicy
) -> None:
    lease, job = state.leases.get(runner.id), runners.job_of(state, runner)
    status = pool.statuses[runner.id]

    def has_lasted(seconds: float) -> bool:
        return runners.is_due(state, pool, status.since + seconds)

    if lease is None or lease.state is not LeaseState.ACTIVE:
        cause = f"its lease is {lease.state}: {lease.reason}" if lease else "its lease is unknown"
        runners.retire(state, runner, cause)
    elif job and job.state.has_ended and job.started_at is None:
        runners.retire(state, runner, f"it could not be started: {job.reason}", is_failure=True)
    elif job and job.state.has_ended:
        pool.finished += bool(runner.build and not runner.build.result)
        runners.retire(state, runner, f"its program has ended: {job.reason}")
    elif runner.state is RunnerState.BUSY:
        if runner.build and runner.build.result:
            if has_lasted(_CLEAN_UP_SECONDS):
                runners.retire(state, runner, "its job has ended, but its program did not exit")
        elif has_lasted(policy.longest_job):
            runner.is_overdue = True
            limit = format_duration(policy.longest_job)
            runners.retire(state, runner, f"its job has run for the pool's longest-job of {limit}")
    elif runner.state is RunnerState.IDLE:
        if pool.failures and status.since > pool.grow_at - 1 and has_lasted(_PROVEN_SECONDS):
            runners.forgive(state, pool)
    elif job and _may_be_unsent(state, job):
        if has_lasted(_RESUME_SECONDS):
            runners.retire(state, runner, "the server stopped while it was being started")
    elif has_lasted(policy.connect_timeout):
        cause = (
            f"it did not connect within {format_duration(policy.connect_timeout)}; check that "
            f"nodes of the label {policy.label} can reach {pool.record.url}"
        )
        runners.retire(state, runner, cause, is_failure=True)


def _may_be_unsent(state: State, job: Job) -> bool:
    """Say whether the credential may have been lost with an earlier term. The node will tell."""
    return job.state is JobState.STARTING and serial_of(job.id) < state.term.first
