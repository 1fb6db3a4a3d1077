"""What the server reports about one runner: the results of its steps, and what its node says.

A report may come late or twice, and then changes nothing.
"""

from dataclasses import asdict, replace

from nodeyard.engine.jobs import jobs
from nodeyard.engine.runners import pools, runners
from nodeyard.engine.state import State
from nodeyard.engine.state.caller import ADMIN
from nodeyard.engine.state.errors import Refused
from nodeyard.engine.state.timers import backoff
from nodeyard.forges.facts import Build, Sighting, Signs
from nodeyard.model.job_records import Job
from nodeyard.model.runner_records import Runner, RunnerState, Step
from nodeyard.util import limits
from nodeyard.util.text import printable, shorten

_BUSY_SECONDS = 30.0
# A registration whose reply was lost may still be on its way.
_LATE_REGISTRATION_SECONDS = 5.0


def registered(state: State, runner: Runner, forge_id: str, program: str) -> Job | None:
    """Return the job in which to start the runner, unless the runner is no longer wanted."""
    _end_step(state, runner, Step.REGISTER)
    runner.forge_id, runner.is_unregistered = forge_id, False
    state.journal.save(runner)
    if runner.state is not RunnerState.REGISTERING:
        return None
    lease = runners.open_lease(state, runner)
    if not (lease and (nodes := state.nodes_of(lease))):
        runners.retire(state, runner, "its node has gone")
        return None
    request = jobs.Request(key=runner.name, program=program, detached=True)
    try:
        job = jobs.create(state, ADMIN, nodes[0].id, request)
    except Refused as refusal:
        runners.retire(state, runner, f"it could not be started: {refusal}", is_failure=True)
        return None
    runner.job = job.id
    runners.move(state, runner, RunnerState.STARTING, f"it runs as job {job.id} on {job.node}")
    return job


def not_registered(state: State, runner: Runner, cause: str) -> None:
    _end_step(state, runner, Step.REGISTER)
    if runner.state is RunnerState.REGISTERING:
        reason = f"a runner could not be registered: {cause}"
        # Count it now, since the forge may be unable to confirm the removal for a long time.
        runners.count_failure(state, state.runners.pools[runner.pool], reason)
        runners.retire(state, runner, reason)
        state.runners.status_of(runner).retry_at = state.now + _LATE_REGISTRATION_SECONDS


def removed(state: State, runner: Runner) -> None:
    _end_step(state, runner, Step.REMOVE)
    status = state.runners.status_of(runner)
    status.failed_removals, status.is_checked = 0, False
    runner.is_unregistered = True
    state.journal.save(runner)


def removal_refused(state: State, runner: Runner) -> None:
    """The forge says that the runner has a build."""
    _end_step(state, runner, Step.REMOVE)
    status = state.runners.status_of(runner)
    status.failed_removals, status.removal_fault = 0, "the forge says that it has a job"
    status.retry_at = state.now + _BUSY_SECONDS
    if runner.build and runner.build.result and runners.is_running(state, runner):
        runner.build = None  # that build was cancelled before it began, and it has taken another
    see_build(state, runner, Build())


def not_removed(state: State, runner: Runner, cause: str, at_least: float = 0) -> None:
    _end_step(state, runner, Step.REMOVE)
    status = state.runners.status_of(runner)
    status.failed_removals, status.removal_fault = status.failed_removals + 1, cause
    status.retry_at = state.now + max(backoff(status.failed_removals), at_least)


def looked_up(state: State, runner: Runner, sighting: Sighting | None) -> None:
    """`sighting` is None if the forge did not answer."""
    _end_step(state, runner, Step.LOOK_UP)
    status = state.runners.status_of(runner)
    status.is_looked_up = has_exited = runners.has_exited(state, runner)
    if sighting:
        status.times_gone = 0 if sighting.is_registered else status.times_gone + 1
        if sighting.build and (has_exited or status.times_gone >= 2):
            see_build(state, runner, sighting.build)


def see_output(state: State, runner: Runner, signs: Signs) -> None:
    state.runners.status_of(runner).last_lines = signs.last_lines
    if signs.has_connected:
        see_connection(state, runner)
    if signs.has_build:
        see_build(state, runner, Build())


def output_checked(state: State, runner: Runner, signs: Signs) -> None:
    if runner.step is Step.CHECK_OUTPUT:
        state.runners.status_of(runner).is_checked = True
    _end_step(state, runner, Step.CHECK_OUTPUT)
    see_output(state, runner, signs)


def unreachable(state: State, job: Job, cause: str) -> None:
    """Replace a runner whose node does not answer. One that has a build may still finish it."""
    runner = state.runners.by_lease.get(job.lease or "")
    if runner and runner.state is not RunnerState.BUSY and pools.is_active(state):
        state.runners.status_of(runner).is_unreachable = True
        state.runners.mark(runner.pool)
        if runner.state is not RunnerState.REMOVING:
            runners.retire(state, runner, cause, is_failure=True)


def see_connection(state: State, runner: Runner) -> None:
    if runner.state is RunnerState.STARTING:
        runners.move(state, runner, RunnerState.IDLE, "it waits for a job")


def see_build(state: State, runner: Runner, seen: Build) -> None:
    pool, before = state.runners.pools[runner.pool], runner.build
    facts = {key: _text(value) for key, value in asdict(seen).items() if value}
    if not facts.get("url", "").startswith(("http://", "https://")):
        facts.pop("url", None)
    if (build := replace(before or Build(), **facts)) != before:
        runner.build = build
        state.journal.save(runner)
        state.runners.mark(pool.id)
    if before is None:
        runners.forgive(state, pool)
    if runner.state is RunnerState.BUSY:
        if build.result and not (before and before.result):
            pool.statuses[runner.id].since = state.now  # its time to clean up begins
    elif runner.state is RunnerState.REMOVING and (runner.is_overdue or build.result):
        return
    elif runners.is_running(state, runner) and _has_node(state, runner):
        runners.move(state, runner, RunnerState.BUSY, "it has taken a job")


def _has_node(state: State, runner: Runner) -> bool:
    lease = runners.open_lease(state, runner)
    return bool(lease and not lease.lost_nodes)


def _text(value: str) -> str:
    return shorten(printable(value), limits.TEXT_LENGTH)


def _end_step(state: State, runner: Runner, step: Step) -> None:
    if runner.step is step:
        runners.set_step(state, runner, None)
    state.runners.mark(runner.pool)
