"""What the server reports about a pool's forge. A failed reading changes no runner."""

import re
from collections.abc import Mapping

from nodeyard.engine.runners import pools, reports, runners
from nodeyard.engine.state import State
from nodeyard.engine.state.runners import RunnerPool
from nodeyard.forges.facts import Reading
from nodeyard.model.ids import serial_of
from nodeyard.model.runner_records import Runner, RunnerState, Step

_LEASE_ID = re.compile(r"l-([a-z0-9]+)-[0-9]{1,18}$")


def names_to_count(state: State, pool: RunnerPool) -> list[str]:
    """Return the runners whose builds are a part of the pool's demand."""
    return [each.name for each in pool.runners.values() if each.state is not RunnerState.REMOVING]


def take(state: State, pool: RunnerPool, reading: Reading) -> None:
    ended = sum(bool(build.result) for build in reading.builds.values()) + pool.finished
    if reading.demand < (pool.demand or 0) - ended:
        pool.fell_at = state.now
    pool.demand, pool.finished = reading.demand, 0
    pool.failed_readings, pool.forge_fault = 0, reading.fault
    for runner in pool.runners.values():
        if runner.state is RunnerState.WAITING:
            continue
        if build := reading.builds.get(runner.name):
            reports.see_build(state, runner, build)
        if reading.online is not None:
            _see_listing(state, runner, reading.online)
    _adopt_leaks(state, pool, reading)
    state.runners.mark(pool.id)


def failed(state: State, pool: RunnerPool, cause: str, *, needs_operator: bool = False) -> None:
    pool.demand = None
    pool.failed_readings += 1
    if needs_operator or pool.failed_readings >= pools.FAILURES_BEFORE_ALARM:
        pool.forge_fault = cause
    state.runners.mark(pool.id)


def remember(state: State, pool: RunnerPool, memo: Mapping[str, str]) -> None:
    if pool.record.memo != memo:
        pool.record.memo = dict(memo)
        state.journal.save(pool.record)
        state.runners.mark(pool.id)


def _see_listing(state: State, runner: Runner, online: Mapping[str, bool]) -> None:
    if online.get(runner.name):
        reports.see_connection(state, runner)
    if runner.name in online:
        state.runners.status_of(runner).times_gone = 0
    elif runner.state in (RunnerState.STARTING, RunnerState.IDLE, RunnerState.BUSY):
        # A missing entry is only a reason to ask about the runner itself.
        has_result = runner.build and runner.build.result
        if not (runner.step or runner.is_unregistered or has_result):
            runners.set_step(state, runner, Step.LOOK_UP)


def _adopt_leaks(state: State, pool: RunnerPool, reading: Reading) -> None:
    """Remove a runner that has no record, if it is seen twice and this store issued its name."""
    before, pool.unknown = pool.unknown, set()
    for name in reading.online or ():
        found = _LEASE_ID.search(name)
        if not found or name != runners.name_for(pool, found[0]) or name in reading.builds:
            continue
        term, lease = state.terms.get(found[1]), state.leases.get(found[0])
        is_ours = term and term.first <= serial_of(found[0]) <= term.last
        if not is_ours or found[0] in state.runners.by_lease or (lease and not lease.closed_at):
            continue
        pool.unknown.add(name)
        if name in before:
            leak = Runner(
                id=found[0],
                pool=pool.id,
                name=name,
                state=RunnerState.REMOVING,
                reason="it is on the forge, although its lease has ended",
                created_at=state.journal.wall,
            )
            runners.add(state, pool, leak)
            runners.note(state, leak, "removing", leak.reason)
