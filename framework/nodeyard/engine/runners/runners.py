"""The changes to one runner's record, and to its pool's count of failures."""

import hashlib
import math

from nodeyard.engine.state import State
from nodeyard.engine.state.policy import RunnerPolicy
from nodeyard.engine.state.quarantine import RUNNERS
from nodeyard.engine.state.runners import RunnerPool
from nodeyard.engine.state.timers import Slot, backoff
from nodeyard.model.job_records import Job
from nodeyard.model.records import Lease
from nodeyard.model.runner_records import Runner, RunnerState, Step
from nodeyard.util import limits
from nodeyard.util.text import shorten

_NAME_LENGTH = 64  # GitHub's limit
_LONGEST_BACKOFF = 300.0
_EVENTS = {
    RunnerState.STARTING: "started",
    RunnerState.IDLE: "connected",
    RunnerState.BUSY: "busy",
    RunnerState.REMOVING: "removing",
}


def name_for(pool: RunnerPool, lease_id: str) -> str:
    return f"{pool.name[: _NAME_LENGTH - len(lease_id) - 1]}-{lease_id}"


def recipe_of(policy: RunnerPolicy) -> str:
    settings = policy.label, policy.tenant, tuple(policy.command), policy.allow_admins_only
    return hashlib.sha256(repr(settings).encode()).hexdigest()[:12]


def open_lease(state: State, runner: Runner) -> Lease | None:
    lease = state.leases.get(runner.id)
    return lease if lease and lease.closed_at is None else None


def job_of(state: State, runner: Runner) -> Job | None:
    return state.jobs.by_id.get(runner.job or "")


def is_running(state: State, runner: Runner) -> bool:
    """Say whether the runner's program runs, or is being started."""
    job = job_of(state, runner)
    return bool(job and not job.state.has_ended)


def has_exited(state: State, runner: Runner) -> bool:
    """A job that never started proves nothing, since the store may come from a backup."""
    job = job_of(state, runner)
    return bool(job and job.state.has_ended and job.started_at is not None)


def is_due(state: State, pool: RunnerPool, when: float) -> bool:
    """Say whether the time `when` has come. If not, have the pool reviewed by then."""
    if state.now < when < (state.timers.when(slot_of(pool)) or math.inf):
        state.timers.set(slot_of(pool), when, _wake, state, RUNNERS, pool.id)
    return when <= state.now


def slot_of(pool: RunnerPool) -> Slot:
    return ("runner-pool", pool.id)


def review_soon(state: State, pool_id: str) -> None:
    """For a batch that has already settled."""
    state.after(0, ("runner-pool-soon", pool_id), _wake, RUNNERS, pool_id)


def _wake(state: State, feature: str, pool_id: str) -> None:
    state.runners.mark(pool_id)


def recover(state: State, runner: Runner) -> None:
    state.runners.add(runner, state.now)


def add(state: State, pool: RunnerPool, runner: Runner) -> None:
    state.runners.add(runner, state.now)
    state.journal.save(runner)
    state.journal.save(pool.record)  # this wakes the server's task for the pool


def move(state: State, runner: Runner, target: RunnerState, reason: str) -> None:
    runner.state, runner.reason = target, shorten(reason, limits.REASON_LENGTH)
    status = state.runners.status_of(runner)
    status.since, status.is_checked, status.check_began = state.now, False, None
    state.journal.save(runner)
    state.runners.mark(runner.pool)
    if target in _EVENTS:
        note(state, runner, _EVENTS[target], runner.reason)


def retire(state: State, runner: Runner, reason: str, *, is_failure: bool = False) -> None:
    """Begin to remove the runner. It keeps its node until it is known to have no build."""
    state.runners.status_of(runner).failure = reason if is_failure else None
    if runner.step is Step.REGISTER:
        runner.step = None
    move(state, runner, RunnerState.REMOVING, reason)


def set_step(state: State, runner: Runner, step: Step | None) -> None:
    if runner.step is not step:
        runner.step = step
        state.journal.save(runner)


def drop(state: State, runner: Runner, message: str, what: str = "gone") -> None:
    note(state, runner, what, message)
    state.runners.drop(runner)
    state.journal.drop(runner)


def count_failure(state: State, pool: RunnerPool, cause: str) -> None:
    pool.failures += 1
    pool.last_failure = shorten(cause, limits.REASON_LENGTH)
    pool.grow_at = state.now + backoff(pool.failures, longest=_LONGEST_BACKOFF)
    details = {"pool": pool.name}
    message = f"runner pool {pool.name}: {pool.last_failure}"
    state.journal.note("runner.failed", message, tenant=pool.record.tenant, details=details)


def forgive(state: State, pool: RunnerPool) -> None:
    pool.failures, pool.last_failure, pool.grow_at = 0, None, state.now


def note(state: State, runner: Runner, what: str, message: str) -> None:
    pool = state.runners.pools[runner.pool]
    state.journal.note(
        f"runner.{what}",
        f"runner {runner.name}: {message}",
        lease=runner.id,
        tenant=pool.record.tenant,
        details={"pool": pool.name, "runner": runner.name},
    )
