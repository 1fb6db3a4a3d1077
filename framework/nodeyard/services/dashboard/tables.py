"""The rows of the queue, leases, nodes, events and images.

Lists can be long, so they are filtered as records, and only one page is turned into views.
"""

from collections.abc import Iterable
from functools import partial
from operator import attrgetter

from nodeyard.engine.explain import explanations, queue_position
from nodeyard.engine.explain.holders import Holders
from nodeyard.engine.images import versions
from nodeyard.engine.state import State
from nodeyard.engine.state.lease_queue import Shape
from nodeyard.model.image_records import UploadState, Version
from nodeyard.model.records import Event, Lease, LeaseState, Node, NodeState
from nodeyard.services.dashboard.filters import ROWS, Filters, Json, metadata_pairs
from nodeyard.services.images import version_view
from nodeyard.services.leases import lease_view
from nodeyard.services.nodes import node_view
from nodeyard.wire import overview
from nodeyard.wire.images import VERSION_STATES

_QUEUE_ROWS = 20
_IMAGE_STATES = (*VERSION_STATES, "degraded", "unchecked")
_NOT_IN_LEASE_ROW = {"unconfirmed", "lost_nodes", "host", "ttl_seconds", "key"}

_STATE, _TENANT = attrgetter("state"), attrgetter("tenant")


def _holder(state: State, lease: Lease) -> str | None:
    if lease.site:
        return f"member {lease.site.member} of stack {lease.site.stack}"
    if lease.runner_pool:
        return f"a runner of pool {lease.runner_pool}"
    if lease.checks:
        upload = state.uploads.get(lease.checks)
        return f"the check of image {upload.version}" if upload else "the check of an image"
    return f"a worker of {lease.tenant.replace(':', ' ')}" if lease.lasting else None


def lease_row(state: State, lease: Lease) -> Json:
    """A row counts the lease's nodes and does not list them, since there may be thousands."""
    row = lease_view(state, lease, with_nodes=False).model_dump(exclude=_NOT_IN_LEASE_ROW)
    return row | {"holder": _holder(state, lease), "nodes": len(state.nodes_of(lease))}


def _filtered_leases(found: Iterable[Lease], filters: Filters) -> Iterable[Lease]:
    def is_match(lease: Lease) -> bool:
        request, site = lease.request, lease.site
        member = f"{site.stack} {site.member}" if site else None
        names = (lease.id, request.name, lease.tenant, lease.created_by, member)
        return filters.matches(*names, lease.reason, *request.nodes, *metadata_pairs(lease))

    found = filters.of_tenant(found, _TENANT)
    if filters.label:
        found = (lease for lease in found if filters.label in lease.request.nodes)
    return filter(is_match, found) if filters.words else found


def leases(state: State, filters: Filters) -> Json:
    """List open leases first, since there are usually far more ended ones."""
    found = list(_filtered_leases(reversed(state.leases.values()), filters))
    found.sort(key=lambda lease: lease.closed_at is not None)
    return filters.one_page_by_state(found, LeaseState, _STATE, partial(lease_row, state))


def queue(state: State, filters: Filters, rows: int = _QUEUE_ROWS) -> Json:
    """List waiting leases in order. Of a tenant's identical requests, explain only the first."""
    waiters = queue_position.in_order(state)
    explained: dict[tuple[Shape, str], str] = {}
    holders = Holders(state, filters.caller)

    def row(lease: Lease) -> Json:
        shape = state.queue.waiters[lease.id].shape
        first = explained.setdefault((shape, lease.tenant), lease.id)
        if first != lease.id:
            return lease_row(state, lease) | {"behind": first}
        details = explanations.lease_details(state, lease, holders)
        return lease_row(state, lease) | {"details": details}

    found = _filtered_leases(map(attrgetter("lease"), waiters), filters)
    return filters.one_page(list(found), row, rows)


def nodes(state: State, filters: Filters) -> Json:
    def is_match(node: Node) -> bool:
        host = node.booking.host if node.booking else node.host
        address = node.connection.address if node.connection else None
        names = (node.id, node.label, node.provider, node.lease, node.tenant, node.instance_id)
        return filters.matches(*names, host, address, node.image, node.reason)

    found = filters.apply(reversed(state.nodes.values()), is_match)
    return filters.one_page_by_state(found, NodeState, _STATE, node_view)


def events(state: State, filters: Filters, rows: int = ROWS) -> Json:
    def is_match(event: Event) -> bool:
        about = (event.lease, event.node, event.provider, event.label, event.actor)
        return filters.matches(event.kind, event.message, *about)

    found = filters.apply(state.journal.history.newest_first(filters.caller), is_match)
    return filters.one_page(list(found), overview.Event.of, rows)


def _image_condition(state: State, version: Version) -> str:
    """The API calls a version ready if any provider can boot it. The page asks more of it."""
    if (condition := versions.condition(state, version)) != "ready":
        return condition
    if versions.trouble(state, version):
        return "degraded"
    ready = (each for each in state.uploads_of(version) if each.state is UploadState.READY)
    return condition if all(each.checked for each in ready) else "unchecked"


def images(state: State, filters: Filters) -> Json:
    found = (
        version
        for version in reversed(state.versions.values())
        if filters.matches(version.id, version.format)
        and (not filters.provider or filters.provider in versions.providers_of(state, version))
    )
    condition = partial(_image_condition, state)

    def row(version: Version) -> Json:
        return version_view(state, version).model_dump() | {"state": condition(version)}

    return filters.one_page_by_state(found, _IMAGE_STATES, condition, row)
