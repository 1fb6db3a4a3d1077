"""Runner pools as the API and the web page show them."""

from functools import partial

from nodeyard.engine.explain import runner_pools
from nodeyard.engine.runners import pools
from nodeyard.engine.state import State
from nodeyard.engine.state.caller import Caller
from nodeyard.engine.state.runners import RunnerPool
from nodeyard.model.runner_records import Runner
from nodeyard.services.paging import Paging
from nodeyard.wire import runners as wire


def page(state: State, caller: Caller, paging: Paging) -> wire.RunnerPoolPage:
    numbered = enumerate(runner_pools.visible(state, caller))
    return paging.page(wire.RunnerPoolPage, numbered, partial(pool_view, state))


def pool_view(state: State, pool: RunnerPool) -> wire.RunnerPool:
    policy, (condition, trouble) = pools.policy_of(state, pool), runner_pools.condition(state, pool)
    return wire.RunnerPool.of(
        pool.record,
        label=policy.label or None,
        state=condition,
        reason=trouble,
        demand=pool.demand,
        max=policy.max,
        min_idle=policy.min_idle,
        runners=[_runner_view(state, runner) for runner in pool.runners.values()],
    )


def _runner_view(state: State, runner: Runner) -> wire.Runner:
    node = next(reversed(state.members.get(runner.id, {})), None)
    return wire.Runner.of(runner, lease=runner.id, node=node, workflow_job=runner.build)
