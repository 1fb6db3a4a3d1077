"""Describes runner pools and their runners in plain words."""

from collections import Counter
from collections.abc import Iterator

from nodeyard.engine.runners import pools, runners, scaling
from nodeyard.engine.state import State
from nodeyard.engine.state.caller import Caller
from nodeyard.engine.state.policy import Policy
from nodeyard.engine.state.runners import RunnerPool
from nodeyard.model.runner_records import Runner, RunnerState
from nodeyard.util.text import listed, plural
from nodeyard.util.units import format_duration


def visible(state: State, caller: Caller) -> list[RunnerPool]:
    found = (pool for pool in state.runners.pools.values() if caller.sees(pool.record.tenant))
    return sorted(found, key=lambda pool: (pool.name, pool.is_draining, pool.id))


def condition(state: State, pool: RunnerPool) -> tuple[str, str | None]:
    """Return the pool's state, and what is wrong with it."""
    trouble = "; ".join(filter(None, pools.troubles(state, pool))) or None
    if pool.is_draining:
        return "draining", trouble
    return ("failing" if trouble else "starting" if pool.demand is None else "ready"), trouble


def summary(state: State, pool: RunnerPool) -> str:
    word, trouble = condition(state, pool)
    return f"Runner pool {pool.name} is {word}{f': {trouble}' if trouble else ''}."


def details(state: State, pool: RunnerPool) -> Iterator[str]:
    most = pools.policy_of(state, pool).max
    if pool.is_draining:
        yield (
            f"The config no longer has it for {pool.record.url}, so it takes no more jobs. It is "
            "forgotten once it has no runners and five minutes have passed without a reload."
        )
    elif pool.demand is None:
        yield f"It has no current reading of {pool.record.url}, and neither grows nor shrinks."
    else:
        yield f"{pool.record.url} has {plural(pool.demand, 'waiting or running job')} for it."
    counts = Counter(runner.state for runner in pool.runners.values())
    if counts:
        parts = (f"{counts[each]} {each}" for each in RunnerState if counts[each])
        yield f"Its runners: {listed(parts)}."
    if pool.is_draining:
        return
    if (pool.demand or 0) > most and scaling.places_taken(state, pool) >= most:
        yield f"Jobs wait because the pool has reached its `max` of {most}."
    if pool.grow_at > state.now:
        wait = format_duration(round(pool.grow_at - state.now) or 1)
        yield f"After {plural(pool.failures, 'failure')}, it starts the next runner in {wait}."


def describe_runner(state: State, runner: Runner) -> Iterator[str]:
    pool, build = state.runners.pools[runner.pool], runner.build
    yield f"Runner {runner.name}, of pool {pool.name}, is {runner.state}: {runner.reason}."
    if runner.state is RunnerState.REMOVING and (fault := pool.statuses[runner.id].removal_fault):
        yield f"The runner stays on the forge for now, and the server keeps trying: {fault}."
    if build and build.name:
        yield f"The runner's job is {build.name} of {build.repository}: {build.url}"


def config_effects(state: State, policy: Policy) -> Iterator[str]:
    for pool in state.runners.pools.values():
        counts = Counter(runner.state for runner in pool.runners.values())
        busy = counts[RunnerState.BUSY]
        free = counts.total() - busy - counts[RunnerState.REMOVING]
        finish = f"let {plural(busy, 'running job')} finish"
        old, new = state.policy.runners.get(pool.id), policy.runners.get(pool.id)
        if old and not new:
            yield (
                f"drain runner pool {pool.name} of {pool.record.url}: remove "
                f"{plural(free, 'runner')} without a job, and {finish}"
            )
        elif old and new and free and runners.recipe_of(old) != runners.recipe_of(new):
            unused = f"{plural(free, 'runner')} without a job"
            yield f"replace {unused} in pool {pool.name}, and {finish}"
        elif old and new and new.max < min(old.max, busy + free):
            yield f"shrink runner pool {pool.name} to {plural(new.max, 'runner')}, and {finish}"
