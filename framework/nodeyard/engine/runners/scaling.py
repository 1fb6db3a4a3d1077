"""Keeps as many runners as a pool needs. The forge decides which runner gets which build."""

from nodeyard.engine.leases import leases
from nodeyard.engine.runners import life_cycle, runners
from nodeyard.engine.state import State
from nodeyard.engine.state.errors import Refused
from nodeyard.engine.state.policy import RunnerPolicy
from nodeyard.engine.state.runners import RunnerPool
from nodeyard.model.records import LeaseState, Request
from nodeyard.model.runner_records import Runner, RunnerState
from nodeyard.util import limits

# After this many failures in a row, a pool tries one runner at a time.
_FAILURES_BEFORE_CAUTION = 3


def scale(state: State, pool: RunnerPool, policy: RunnerPolicy) -> None:
    if policy.max and pool.demand is None:
        return
    recipe = runners.recipe_of(policy)
    for runner in list(pool.runners.values()):
        if runner.recipe != recipe:
            why = "its pool's settings have changed" if policy.max else "its pool takes no jobs"
            _shed(state, pool, runner, why, 0)
    serving = [each for each in pool.runners.values() if _serves_demand(state, each)]
    wanted = min(max((pool.demand or 0) - pool.finished, 0) + policy.min_idle, policy.max)
    if len(serving) > wanted:
        _shrink(state, pool, policy, serving, len(serving) - wanted)
    elif len(serving) < wanted and runners.is_due(state, pool, pool.grow_at):
        count = min(wanted - len(serving), policy.max - places_taken(state, pool))
        if pool.failures >= _FAILURES_BEFORE_CAUTION:
            count = min(count, all(each.state is RunnerState.BUSY for each in serving))
        _grow(state, pool, policy, count)


def places_taken(state: State, pool: RunnerPool) -> int:
    """Count the runners that have a node or wait for one. One whose node was lost has none."""
    found = (runners.open_lease(state, each) for each in pool.runners.values())
    return sum(lease.state is not LeaseState.FAILED for lease in found if lease)


def _serves_demand(state: State, runner: Runner) -> bool:
    if runner.state is RunnerState.REMOVING:
        # Until it is known whether it has failed, a replacement would escape the back-off.
        is_suspect = runners.has_exited(state, runner) and runner.build is None
        return is_suspect and bool(runners.open_lease(state, runner))
    return not (runner.build and runner.build.result)


def _shrink(
    state: State, pool: RunnerPool, policy: RunnerPolicy, serving: list[Runner], surplus: int
) -> None:
    """Runners with no node go first, the newest first. Then go those that were idle longest."""
    waiting = [each for each in reversed(serving) if each.state is RunnerState.WAITING]
    idle = [each for each in serving if each.state is RunnerState.IDLE]
    idle.sort(key=lambda runner: pool.statuses[runner.id].since)
    for runner in [*waiting, *idle][:surplus]:
        _shed(state, pool, runner, "it is no longer needed", policy.idle_time)


def _shed(state: State, pool: RunnerPool, runner: Runner, reason: str, idle_time: float) -> None:
    lease, since = state.leases.get(runner.id), pool.statuses[runner.id].since
    if runner.state is RunnerState.WAITING and lease and lease.state is LeaseState.PENDING:
        life_cycle.cancel(state, runner, reason)
    elif runner.state is RunnerState.WAITING or (
        runner.state is RunnerState.IDLE
        and runners.is_due(state, pool, max(since, pool.fell_at) + idle_time)
    ):
        runners.retire(state, runner, reason)


def _grow(state: State, pool: RunnerPool, policy: RunnerPolicy, count: int) -> None:
    request = Request(
        nodes={policy.label: 1},
        priority=state.policy.usual_priority(policy.tenant),
        queue_timeout=limits.DURATION_SECONDS,
        metadata={"runner-pool": pool.name},
    )
    restricted = not policy.allow_admins_only
    for _ in range(count):
        try:
            lease = leases.create(
                state, policy.tenant, request, None, managed=True, restricted=restricted
            )
        except Refused as refusal:
            runners.count_failure(state, pool, f"{refusal}{_hint(state, policy)}")
            runners.is_due(state, pool, pool.grow_at)
            return
        lease.runner_pool = pool.name
        runner = Runner(
            id=lease.id,
            pool=pool.id,
            name=runners.name_for(pool, lease.id),
            recipe=runners.recipe_of(policy),
            state=RunnerState.WAITING,
            reason="it waits for a node",
            created_at=state.journal.wall,
        )
        runners.add(state, pool, runner)
        runners.note(state, runner, "wanted", runner.reason)
        state.runners.mark(pool.id)


def _hint(state: State, policy: RunnerPolicy) -> str:
    closed = (state.providers[name].policy for name in state.admin_only_providers())
    if policy.allow_admins_only or not any(policy.label in each.labels for each in closed):
        return ""
    return "; to let workflows run on a provider for admins only, set `allow-admins-only: true`"
