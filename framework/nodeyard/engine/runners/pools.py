"""A pool's own life: the config, recovery at a start, each review, and its alarms."""

import math

from nodeyard.engine.leases import managed
from nodeyard.engine.runners import life_cycle, removal, runners, scaling
from nodeyard.engine.state import State
from nodeyard.engine.state.policy import RunnerPolicy
from nodeyard.engine.state.quarantine import RUNNERS, blaming
from nodeyard.engine.state.runners import RunnerPool
from nodeyard.model.codec import Stored
from nodeyard.model.ids import serial_of
from nodeyard.model.job_records import Job, JobState
from nodeyard.model.records import Lease, LeaseState
from nodeyard.model.runner_records import Runner, RunnerPoolRecord, RunnerState

FAILURES_BEFORE_ALARM = 3
_ALARMS = ("forge", "runner-pool")
_STORED_SETTINGS = ("name", "forge", "url", "tenant", "longest_job", "hold_on_failure")


def policy_of(state: State, pool: RunnerPool) -> RunnerPolicy:
    return state.policy.runners.get(pool.id) or RunnerPolicy(
        name=pool.name,
        longest_job=pool.record.longest_job or math.inf,
        hold_on_failure=pool.record.hold_on_failure,
    )


def is_active(state: State) -> bool:
    return state.policy.permanent and RUNNERS not in state.quarantined


def recover(state: State, stored: Stored) -> None:
    pools = state.runners.pools
    pools.update({record.id: RunnerPool(record) for record in stored.all(RunnerPoolRecord)})
    for runner in sorted(stored.all(Runner), key=lambda runner: serial_of(runner.id)):
        if runner.pool not in pools:  # its record is damaged
            name = runner.pool.partition("@")[0]
            record = RunnerPoolRecord(id=runner.pool, name=name, forge="", url="", tenant="")
            pools[runner.pool] = RunnerPool(record)
        runners.recover(state, runner)
        if is_active(state):
            with blaming(RUNNERS):
                _resume(state, runner)


def _resume(state: State, runner: Runner) -> None:
    runners.set_step(state, runner, None)
    job = runners.job_of(state, runner)
    is_unsent = job and job.state is JobState.STARTING and not job.spool
    if runner.state is RunnerState.REGISTERING or (
        runner.state is RunnerState.STARTING and is_unsent and state.is_new_process
    ):
        runners.retire(state, runner, "the server stopped before the runner had its credential")


def apply_config(state: State) -> None:
    if not is_active(state):
        return
    pools = state.runners.pools
    for pool_id, policy in state.policy.runners.items():
        about = {key: getattr(policy, key) for key in _STORED_SETTINGS}
        memo = pools[pool_id].record.memo if pool_id in pools else {}
        record = RunnerPoolRecord(id=pool_id, memo=memo, **about)
        if pool_id not in pools or pools[pool_id].record != record:
            state.journal.save(record)
        pool = pools.setdefault(pool_id, RunnerPool(record))
        pool.record, pool.is_draining, pool.empty_since = record, False, None
        # The new config may hold the cure.
        pool.grow_at = state.now
        for status in pool.statuses.values():
            if status.failed_removals:
                status.retry_at = state.now
    for pool in pools.values():
        if pool.id not in state.policy.runners and not pool.is_draining:
            pool.is_draining = True
            _note(state, pool, "draining", f"the config no longer has it for {pool.record.url}")


def mark_all(state: State) -> None:
    for pool_id in state.runners.pools:
        state.runners.mark(pool_id)


def lease_changed(state: State, lease: Lease) -> None:
    if runner := state.runners.by_lease.get(lease.id):
        state.runners.mark(runner.pool)


def notice_jobs(state: State) -> None:
    """Review the pools whose runners' jobs have changed in this batch."""
    for record in state.journal.batch.changes.values() if state.runners.by_lease else ():
        if isinstance(record, Job) and (runner := state.runners.by_lease.get(record.lease or "")):
            runners.review_soon(state, runner.pool)


def review_marked(state: State) -> None:
    while marked := state.runners.take_marked():
        for pool in marked if is_active(state) else ():
            with blaming(RUNNERS):
                _review(state, pool)


def _review(state: State, pool: RunnerPool) -> None:
    policy = policy_of(state, pool)
    state.timers.cancel(runners.slot_of(pool))
    for runner in list(pool.runners.values()):
        life_cycle.review(state, pool, runner, policy)
    scaling.scale(state, pool, policy)
    # The forge keeps the pool for a while, in case the new config is a mistake.
    if pool.is_draining and not pool.runners and state.config_grace is None:
        if pool.empty_since is None:
            pool.empty_since = state.now
            state.journal.save(pool.record)
        if not pool.record.memo:
            drop(state, pool, f"it has drained, and has nothing left on {pool.record.url}")
            return
        if runners.is_due(state, pool, pool.empty_since + removal.GIVE_UP_SECONDS):
            drop(state, pool, f"it could not be deleted from {pool.record.url}; delete it by hand")
            return
    for code, trouble in zip(_ALARMS, troubles(state, pool), strict=True):
        message = trouble and f"runner pool {pool.name}: {trouble}"
        state.journal.alarm(code, pool.id, message, tenant=pool.record.tenant)


def troubles(state: State, pool: RunnerPool) -> tuple[str | None, str | None]:
    """Return what is wrong with the pool's forge, and what is wrong with its runners."""
    stuck = (
        f"runner {pool.runners[lease_id].name} cannot be removed: {status.removal_fault}"
        for lease_id, status in pool.statuses.items()
        if status.failed_removals >= FAILURES_BEFORE_ALARM
    )
    if pool.is_draining and not (pool.runners or pool.record.memo):
        return None, None
    failure = None if pool.is_draining else pool.last_failure
    return pool.forge_fault or next(stuck, None), failure or _long_wait(state, pool)


def _long_wait(state: State, pool: RunnerPool) -> str | None:
    for runner in pool.runners.values():
        if (lease := state.leases.get(runner.id)) and lease.state is LeaseState.PENDING:
            wait = managed.long_wait(state, lease, pool.statuses[runner.id].since)
            return wait and f"runner {runner.name} {wait}"
    return None


def drop(state: State, pool: RunnerPool, message: str) -> None:
    for code in _ALARMS:
        state.journal.alarm(code, pool.id, None, tenant=pool.record.tenant)
    state.timers.cancel(runners.slot_of(pool))
    del state.runners.pools[pool.id]
    state.journal.drop(pool.record)
    _note(state, pool, "removed", message)


def _note(state: State, pool: RunnerPool, what: str, message: str) -> None:
    state.journal.note(
        f"runner-pool.{what}",
        f"runner pool {pool.name}: {message}",
        tenant=pool.record.tenant,
        details={"pool": pool.name},
    )
