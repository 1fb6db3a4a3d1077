"""A snapshot is all that the page draws at one moment: the status, a view and a detail panel."""

import time
from collections.abc import Callable

from nodeyard.engine.state import State
from nodeyard.engine.state.errors import Refused
from nodeyard.runtime.loop import ANY_CHANGE, EngineLoop
from nodeyard.services import overview
from nodeyard.services.dashboard import cards, details, hosts, jobs, runners, tables, usage
from nodeyard.services.dashboard.filters import ROWS, Filters, Json
from nodeyard.services.tokens import tenant_view, tenants_seen_by
from nodeyard.services.usage import UsageService
from nodeyard.util.text import quote, suggestion
from nodeyard.util.units import format_time

_FRONT_OF_QUEUE = 5
_RECENT_EVENTS = 10
_MIN_DELAY, _MAX_DELAY = 1.0, 30.0
_DELAY_PER_CPU_SECOND = 50


def _overview(state: State, filters: Filters) -> Json:
    everything = Filters(filters.caller)
    names = tenants_seen_by(state, filters.caller)
    tenants = [tenant_view(state, name) for name in names]
    # A table of one tenant without limits would only repeat the totals.
    is_useful = len(tenants) > 1 or any(tenant.limits for tenant in tenants)
    return {
        "queue": tables.queue(state, everything, _FRONT_OF_QUEUE)["items"],
        "events": tables.events(state, everything, _RECENT_EVENTS)["items"],
        "tenants": tenants[:ROWS] if is_useful else [],
    }


VIEWS: dict[str, Callable[[State, Filters], Json]] = {
    "overview": _overview,
    "queue": tables.queue,
    "leases": tables.leases,
    "nodes": tables.nodes,
    "jobs": jobs.jobs,
    "stacks": cards.stacks,
    "clusters": cards.clusters,
    "images": tables.images,
    "events": tables.events,
    "hosts": hosts.hosts,
    "runners": runners.runners,
}


def check_view(view: str) -> None:
    if view not in (names := (*VIEWS, usage.VIEW)):
        raise Refused("not-found", f"there is no view {quote(view)}{suggestion(view, names)}")


def poll_delay(cpu_seconds: float) -> float:
    """Return how long the page must wait to ask again, so that it takes little of the server."""
    return min(max(cpu_seconds * _DELAY_PER_CPU_SECOND, _MIN_DELAY), _MAX_DELAY)


def _mark(state: State) -> str:
    """Identify this version of the state by the time of the engine's last batch."""
    return f"{state.journal.wall:.6f}"


async def wait_for_change(engine: EngineLoop, mark: str, seconds: float) -> None:
    await engine.wait_until(ANY_CHANGE, lambda state: _mark(state) != mark, seconds)


async def snapshot(
    engine: EngineLoop, reports: UsageService, view: str, filters: Filters, show: str
) -> Json:
    # The usage view reads the store, so it comes first and the rest is of one later moment.
    history = await usage.usage(reports, filters) if view == usage.VIEW else None
    began, state, caller = time.thread_time(), engine.coordinator.state_now(), filters.caller
    return {
        "view": view,
        "caller": {key: getattr(caller, key) for key in ("name", "role", "tenant", "sees_all")},
        "status": overview.status(state, caller),
        "tenants": tenants_seen_by(state, caller),
        "content": history or VIEWS[view](state, filters),
        "detail": details.detail(state, show, caller) if show else None,
        "mark": _mark(state),
        "now": format_time(engine.coordinator.clock.time()),
        "rest": _MAX_DELAY if history else poll_delay(time.thread_time() - began),
    }
