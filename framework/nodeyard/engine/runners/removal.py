"""Removes a runner from its forge, and releases its node once it can have no build.

That is known if its program has exited, or if the forge has agreed to remove it and its own output
then shows no build that still runs. Only the pool's `longest-job` releases the node otherwise.
"""

from nodeyard.engine.leases import leases
from nodeyard.engine.nodes import holds
from nodeyard.engine.runners import runners
from nodeyard.engine.state import State
from nodeyard.engine.state.policy import RunnerPolicy
from nodeyard.engine.state.runners import RunnerPool
from nodeyard.forges.facts import FAILED
from nodeyard.model.job_records import JobState
from nodeyard.model.records import Lease, LeaseState
from nodeyard.model.runner_records import Runner, Step

GIVE_UP_SECONDS = 86_400.0
_CHECK_SECONDS, _RESULT_SECONDS = 120.0, 60.0


def review(state: State, pool: RunnerPool, runner: Runner, policy: RunnerPolicy) -> None:
    status, lease = pool.statuses[runner.id], runners.open_lease(state, runner)
    if lease and _can_have_no_build(state, runner, lease):
        if not _is_all_known(state, pool, runner, policy):
            return
        _release(state, pool, runner, lease, policy)
        lease = None
    if runner.is_unregistered:
        runners.drop(state, runner, "it is no longer on the forge, and its lease has ended")
    elif not lease and runners.is_due(state, pool, status.since + GIVE_UP_SECONDS):
        cause = status.removal_fault or "the forge could not be asked"
        message = f"it could not be removed for a day, so remove it by hand: {cause}"
        runners.drop(state, runner, message, "abandoned")
    elif runner.step is None and runners.is_due(state, pool, status.retry_at):
        runners.set_step(state, runner, Step.REMOVE)


def _can_have_no_build(state: State, runner: Runner, lease: Lease) -> bool:
    # A node that was reported lost may only be missing from its provider's listings.
    has_exited = runners.has_exited(state, runner) and lease.state is LeaseState.ACTIVE
    return has_exited or runner.is_unregistered or runner.is_overdue


def _is_all_known(state: State, pool: RunnerPool, runner: Runner, policy: RunnerPolicy) -> bool:
    """Find out whether the runner took a build and, if a hold depends on it, how that ended."""
    status, job = pool.statuses[runner.id], runners.job_of(state, runner)
    if job and not (status.is_checked or status.is_unreachable or runner.is_overdue):
        status.check_began = state.now if status.check_began is None else status.check_began
        if not runners.is_due(state, pool, status.check_began + _CHECK_SECONDS):
            runners.set_step(state, runner, runner.step or Step.CHECK_OUTPUT)
            return False
    if not runners.has_exited(state, runner):
        return True
    needs_result = policy.hold_on_failure and runner.build and not runner.build.result
    if not (needs_result or runner.build is None):
        return True
    if runners.is_due(state, pool, status.since + _RESULT_SECONDS):
        return True
    if not (status.is_looked_up or runner.is_unregistered):
        runners.set_step(state, runner, runner.step or Step.LOOK_UP)
        return False
    return not needs_result


def _release(
    state: State, pool: RunnerPool, runner: Runner, lease: Lease, policy: RunnerPolicy
) -> None:
    status, build = pool.statuses[runner.id], runner.build
    if build and build.result == FAILED and policy.hold_on_failure:
        for node in state.nodes_of(lease):
            reason = f"its job failed: {build.url or build.name}"
            holds.hold(state, node.id, reason, policy.hold_on_failure, lease.tenant)
    if not build and (cause := status.failure or _why_exit_is_failure(state, runner, policy)):
        said = f"; its last output was: {status.last_lines}" if status.last_lines else ""
        runners.count_failure(state, pool, f"runner {runner.name} failed: {cause}{said}")
    reason = f"released by its runner pool: {runner.reason}"
    leases.close(state, lease, LeaseState.RELEASED, reason)


def _why_exit_is_failure(state: State, runner: Runner, policy: RunnerPolicy) -> str | None:
    """GitHub's runner exits with 0 after most fatal errors, so the status alone says nothing."""
    job = runners.job_of(state, runner)
    if not job or job.state not in (JobState.SUCCEEDED, JobState.FAILED):
        return None
    if runner.is_unregistered or state.runners.status_of(runner).times_gone:
        return None  # a forge removes a runner when its build ends
    return (
        f"it exited with status {job.status} before it took a job; check the pool's `command`, and "
        f"that the image of the label {policy.label} has a current version of the runner"
    )
