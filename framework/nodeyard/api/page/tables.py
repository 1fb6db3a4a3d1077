"""The rows of the queue, leases, nodes, events and images.

Each list is one pass over plain records. Only the page that is sent is made into views.
"""

from collections.abc import Callable, Iterable
from functools import partial
from operator import attrgetter
from typing import TypeVar

from nodeyard.api import imageviews, views
from nodeyard.api.page.filters import ROWS, Filters, Json
from nodeyard.engine import explain
from nodeyard.engine.holders import Holders
from nodeyard.engine.images import versions
from nodeyard.engine.queue import Shape, Waiter
from nodeyard.engine.state import State
from nodeyard.model.records import Event, Lease, LeaseState, Node, NodeState, Version
from nodeyard.units import format_time

T = TypeVar("T", Node, Event)

_WAITS = 20

_STATE, _TENANT = attrgetter("state"), attrgetter("tenant")


def _holder(state: State, lease: Lease) -> str | None:
    if lease.site:
        return f"member {lease.site.member} of stack {lease.site.stack}"
    if lease.checks:
        upload = state.uploads.get(lease.checks)
        return f"the check of image {upload.version}" if upload else "the check of an image"
    return f"a worker of {lease.tenant.replace(':', ' ')}" if lease.lasting else None


def lease_row(state: State, lease: Lease) -> Json:
    """Unlike the public view, this counts the nodes, of which there may be thousands."""
    return {
        "id": lease.id,
        "state": lease.state,
        "reason": lease.reason,
        "tenant": lease.tenant,
        "holder": _holder(state, lease),
        "requested": lease.request.nodes,
        "nodes": len(state.nodes_of(lease)),
        "priority": lease.request.priority,
        "metadata": lease.request.metadata,
        "created_at": format_time(lease.created_at),
        "expires_at": views.expiry_of(lease),
        "ended_at": views.optional_time(lease.closed_at),
    }


def _matching(found: Iterable[Lease], filters: Filters) -> Iterable[Lease]:
    def is_found(lease: Lease) -> bool:
        request, site = lease.request, lease.site
        notes = (f"{key}={value}" for key, value in request.metadata.items())
        member = f"{site.stack} {site.member}" if site else None
        return filters.finds(
            lease.id, lease.tenant, lease.created_by, lease.reason, member, *request.nodes, *notes
        )

    found = filters.of_tenant(found, _TENANT)
    if filters.label:
        found = (lease for lease in found if filters.label in lease.request.nodes)
    return filter(is_found, found) if filters.words else found


def leases(state: State, filters: Filters) -> Json:
    """List open leases before ended ones, of which a day leaves far more."""
    found = list(_matching(reversed(state.leases.values()), filters))
    found.sort(key=lambda lease: lease.closed_at is not None)
    return filters.one_page_by_state(found, LeaseState, _STATE, partial(lease_row, state))


def queue(state: State, filters: Filters, rows: int = _WAITS) -> Json:
    """List the waiting leases in their order. Of those that lack the same, one is explained."""
    waiters: list[Waiter] = []
    for line in state.queue.lines.values():
        waiters += line
    waiters.sort(key=attrgetter("rank"))
    explained: dict[tuple[Shape, str], str] = {}
    holders = Holders(state, filters.caller)

    def row(lease: Lease) -> Json:
        shape = state.queue.waiters[lease.id].shape
        first = explained.setdefault((shape, lease.tenant), lease.id)
        if first != lease.id:
            return lease_row(state, lease) | {"behind": first}
        details = explain.lease_details(state, lease, holders)
        return lease_row(state, lease) | {"details": details}

    found = _matching(map(attrgetter("lease"), waiters), filters)
    return filters.one_page(list(found), row, rows)


def _narrowed(items: Iterable[T], filters: Filters, is_found: Callable[[T], bool]) -> Iterable[T]:
    found = filters.of_tenant(items, _TENANT)
    if filters.provider:
        found = (item for item in found if item.provider == filters.provider)
    if filters.label:
        found = (item for item in found if item.label == filters.label)
    return filter(is_found, found) if filters.words else found


def nodes(state: State, filters: Filters) -> Json:
    def is_found(node: Node) -> bool:
        host = node.booking.host if node.booking else node.host
        address = node.connection.address if node.connection else None
        names = (node.id, node.label, node.provider, node.lease, node.tenant, node.instance_id)
        return filters.finds(*names, host, address, node.image, node.reason)

    found = _narrowed(reversed(state.nodes.values()), filters, is_found)
    return filters.one_page_by_state(found, NodeState, _STATE, views.Node.of)


def events(state: State, filters: Filters, rows: int = ROWS) -> Json:
    def is_found(event: Event) -> bool:
        about = (event.lease, event.node, event.provider, event.label, event.actor)
        return filters.finds(event.kind, event.message, *about)

    found = _narrowed(reversed(state.journal.history), filters, is_found)
    return filters.one_page(list(found), views.Event.of, rows)


def images(state: State, filters: Filters) -> Json:
    def is_on_provider(version: Version) -> bool:
        held = (each.provider for each in state.uploads_of(version))
        return not filters.provider or filters.provider in (
            *version.pending,
            *version.failures,
            *held,
        )

    found = (
        version
        for version in reversed(state.versions.values())
        if filters.finds(version.id, version.format) and is_on_provider(version)
    )
    condition, row = partial(versions.condition, state), partial(imageviews.ImageVersion.of, state)
    return filters.one_page_by_state(found, imageviews.STATES, condition, row)
