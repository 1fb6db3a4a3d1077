"""The page's cards for runner pools."""

from operator import itemgetter

from nodeyard.engine.explain import runner_pools
from nodeyard.engine.state import State
from nodeyard.services.dashboard.filters import ROWS, Filters, Json
from nodeyard.services.runners.views import pool_view
from nodeyard.wire.runners import Runner, RunnerPool

_STATES = ("failing", "starting", "ready", "draining")
_CARDS = 10


def _card(pool: RunnerPool, filters: Filters) -> Json:
    def is_match(runner: Runner) -> bool:
        job = runner.workflow_job
        about = (job.name, job.repository) if job else ()
        return filters.matches(pool.name, runner.lease, runner.node, runner.state, *about)

    found = list(filter(is_match, pool.runners))
    shown = {"size": len(pool.runners), "matching": len(found), "runners": found[:ROWS]}
    return pool.model_dump(exclude={"runners"}) | shown


def runners(state: State, filters: Filters) -> Json:
    pools = runner_pools.visible(state, filters.caller)
    cards = (_card(pool_view(state, pool), filters) for pool in pools)
    found = (card for card in cards if card["matching"] or filters.matches(card["name"]))
    return filters.one_page_by_state(found, _STATES, itemgetter("state"), lambda it: it, _CARDS)
