"""All that the page draws at one moment: the counts, one view, and perhaps one detail."""

from collections.abc import Callable

from nodeyard.api import tokenviews, views
from nodeyard.api.page import cards, tables
from nodeyard.api.page.filters import ROWS, Filters, Json
from nodeyard.engine.callers import Caller
from nodeyard.engine.errors import Refused
from nodeyard.engine.state import State
from nodeyard.units import is_sized

_FRONT_OF_QUEUE = 5
_RECENT_EVENTS = 10


def _overview(state: State, filters: Filters) -> Json:
    everything = Filters(filters.caller)
    names = tokenviews.tenants_seen_by(state, filters.caller)
    tenants = [tokenviews.Tenant.of(state, name) for name in names]
    # A lone tenant with no limits would only repeat the counts.
    is_telling = len(tenants) > 1 or any(tenant.limits for tenant in tenants)
    return {
        "queue": tables.queue(state, everything, _FRONT_OF_QUEUE)["items"],
        "events": tables.events(state, everything, _RECENT_EVENTS)["items"],
        "tenants": tenants[:ROWS] if is_telling else [],
    }


VIEWS: dict[str, Callable[[State, Filters], Json]] = {
    "overview": _overview,
    "queue": tables.queue,
    "leases": tables.leases,
    "nodes": tables.nodes,
    "stacks": cards.stacks,
    "clusters": cards.clusters,
    "images": tables.images,
    "events": tables.events,
}


def _detail(state: State, identifier: str, caller: Caller) -> Json:
    """What is gone, or another tenant's, has an id and nothing else."""
    detail: Json = {"id": identifier}
    try:
        detail["explanation"] = views.Explanation.of(state, identifier, caller)
    except Refused:
        return detail
    if (lease := state.leases.get(identifier)) and caller.sees(lease.tenant):
        detail["lease"] = tables.lease_row(state, lease)
        detail["nodes"] = [views.Node.of(node) for node in state.nodes_of(lease)[:ROWS]]
    if (node := state.nodes.get(identifier)) and caller.sees(node.tenant):
        detail["node"] = views.Node.of(node)
    return detail


def snapshot(state: State, view: str, filters: Filters, show: str | None) -> Json:
    caller = filters.caller
    status = views.Status.of(state, caller)
    resources = {name for provider in status.providers for name in provider.quota}
    resources.update(name for tenant in state.policy.tenants.values() for name in tenant.limits)
    return {
        "view": view,
        "caller": {
            "name": caller.name,
            "role": caller.role,
            "tenant": caller.tenant,
            "sees_all": caller.sees_all,
        },
        "status": status,
        "tenants": tokenviews.tenants_seen_by(state, caller),
        "sizes": sorted(filter(is_sized, resources)),
        "content": VIEWS[view](state, filters),
        "detail": _detail(state, show, caller) if show else None,
    }
