"""A lease's life cycle: pending, active, ended, and dropped from the store a day later."""

import math
from dataclasses import replace
from typing import Any

from nodeyard.engine.leases import bounds, names
from nodeyard.engine.nodes import nodes
from nodeyard.engine.scheduler import feasibility, tenant_limits
from nodeyard.engine.state import State
from nodeyard.engine.state.errors import Refused
from nodeyard.engine.state.lease_queue import whole_shape
from nodeyard.engine.state.timers import Slot
from nodeyard.model.records import Deadline, Lease, LeaseState, Node, NodeState, Request, Site
from nodeyard.util.text import lease_outcome, listed, quote
from nodeyard.util.units import format_duration

KEPT_SECONDS = 86_400.0
_MIN_GRACE, _MAX_GRACE = 10.0, 300.0
QUEUED = "waiting for capacity"


def deadline(lease: Lease) -> Slot:
    return ("deadline", lease.id)


def end_slot(lease: Lease) -> Slot:
    return ("end", lease.id)


def create(
    state: State,
    tenant: str,
    request: Request,
    key: str | None,
    *,
    ends_with_server: bool = False,
    managed: bool = False,
    site: Site | None = None,
    restricted: bool = False,
) -> Lease:
    if key is not None and (earlier := state.keys.get((tenant, key))):
        if earlier.request != request:
            message = f"the key {quote(key)} was used for lease {earlier.id}, with another request"
            raise Refused("key-conflict", message)
        return earlier
    names.refuse_if_taken(state, tenant, request.name)
    closed = state.admin_only_providers() if restricted else frozenset()
    shape = whole_shape(request, closed, tenant_limits.limited(state, tenant))
    if cause := feasibility.why_never(state, shape):
        raise Refused("unservable", f"this lease can never be served: {cause}")
    for label in request.nodes if not state.policy.permanent else ():
        providers = (each for each in state.providers.values() if label in each.policy.labels)
        if all(provider.lacks_image(label) for provider in providers):
            cause = f"the image of {label} has no version, and only `nodeyard serve` can add one"
            raise Refused("unservable", f"this lease can never be served: {cause}")
    bounds.refuse_if_queue_is_full(state, tenant if restricted else None)
    if restricted and not managed:
        bounds.refuse_if_past_a_bound(state, tenant, request, shape)
    lease = Lease(
        id=state.issue_id("l"),
        tenant=tenant,
        request=request,
        key=key,
        state=LeaseState.PENDING,
        reason=QUEUED,
        ttl=request.ttl or state.policy.ttl,
        queue_timeout=request.queue_timeout or state.policy.queue_timeout,
        created_at=state.journal.wall,
        ends_with_server=ends_with_server,
        lasting=managed,
        site=site,
        created_by=None if managed else state.journal.actor,
        restricted=restricted,
    )
    state.add_lease(lease)
    state.journal.save(lease)
    wanted = listed(f"{count} {label}" for label, count in request.nodes.items())
    _note(state, lease, "pending", f"asked for {wanted}")
    state.after(lease.queue_timeout, deadline(lease), time_out, lease)
    state.hooks.lease_created(state, lease)
    return lease


def renew(state: State, lease_id: str, ttl: float | None = None) -> Lease:
    """Restart the lease's ttl. A pending lease's ttl starts only when it becomes active.

    A lease that failed by losing a node can be renewed while any of its machines may still exist.
    """
    lease = state.find_lease(lease_id)
    is_empty = lease.state is LeaseState.FAILED and not _has_machines(state, lease)
    if lease.closed_at is not None or is_empty:
        raise Refused("lease-ended", lease_outcome(lease.id, lease.state, lease.reason))
    lease.ttl = ttl or lease.ttl
    state.journal.save_expiry(lease)
    if lease.unconfirmed:
        confirm(state, lease)
        resume_end(state, lease)
    if lease.state is not LeaseState.PENDING:
        expire_in(state, lease, lease.ttl)
    return lease


def is_due_for_renewal(state: State, lease: Lease, now: float) -> bool:
    """Say whether a renewal now would be no sooner than any sensible holder sends it."""
    if lease.state is LeaseState.PENDING:
        return False
    due = state.timers.when(deadline(lease))
    return due is None or due - now <= lease.ttl - min(lease.ttl / 10, 5.0)


def stop_deadlines(state: State, lease: Lease) -> None:
    """Keep a lease until somebody confirms it, since its stored deadline may be out of date."""
    lease.unconfirmed, lease.expires_at = True, None
    state.timers.cancel(deadline(lease))
    state.timers.cancel(end_slot(lease))
    state.journal.save(lease)
    state.index_confirmation(lease)


def confirm(state: State, lease: Lease) -> None:
    lease.unconfirmed = False
    state.journal.save(lease)
    state.index_confirmation(lease)


def _has_machines(state: State, lease: Lease) -> bool:
    """Say whether any machine may remain. A lost one counts until two listings have missed it."""
    if state.nodes_of(lease) or lease.has_forgotten_nodes:
        return True
    lost = set(lease.lost_nodes)
    return any(
        (each.configured and each.polling.successes < 2) or not lost.isdisjoint(each.orphans)
        for each in state.providers.values()
    )


def release(state: State, lease_id: str, by: str = "its holder") -> Lease:
    lease = state.find_lease(lease_id)
    pending = lease.state is LeaseState.PENDING
    close(state, lease, LeaseState.RELEASED, "cancelled" if pending else f"released by {by}")
    return lease


def expire_in(state: State, lease: Lease, seconds: float) -> None:
    if lease.kind.is_managed:
        state.timers.cancel(deadline(lease))
        return
    # After a restart most expiry times are unchanged, and those need not be stored again.
    if abs(state.journal.wall + seconds - (lease.expires_at or 0)) > 1e-4:
        lease.expires_at = state.journal.wall + seconds
        state.journal.save_expiry(lease)
    state.after(seconds, deadline(lease), _expire, lease)


def _expire(state: State, lease: Lease) -> None:
    if any(state.hooks.keeps_lease(state, lease)):
        expire_in(state, lease, lease.ttl)
        return
    reason = f"it was not renewed within its ttl of {format_duration(lease.ttl)}"
    close(state, lease, LeaseState.EXPIRED, reason)


def end_in(state: State, lease: Lease, end: Deadline, seconds: float) -> None:
    """End the lease after `seconds`, even if it is renewed."""
    lease.end = end
    reason = f"it reached its tenant's longest-lease limit of {format_duration(end.duration)}"
    state.after(seconds, end_slot(lease), close, lease, LeaseState.EXPIRED, reason)


def resume_end(state: State, lease: Lease, at_least: float = -math.inf) -> None:
    """Restore the timer of `end_in` from the stored wall-clock time."""
    if end := lease.end:
        left = min(end.expires_at - state.journal.wall, end.duration)
        if left < at_least:
            left, end = at_least, replace(end, expires_at=state.journal.wall + at_least)
        end_in(state, lease, end, max(left, grace(end.duration)))


def grace(period: float) -> float:
    """Return how long a client gets to reconnect after the server was unavailable."""
    return min(max(period, _MIN_GRACE), _MAX_GRACE)


def time_out(state: State, lease: Lease) -> None:
    waited = format_duration(lease.queue_timeout)
    reason = f"it was not served within its queue time-out of {waited}, {lease.reason}"
    if waiter := state.queue.waiters.get(lease.id):
        short = state.queue.shortages_of(waiter)
        if lacks := sorted({f"{resource} on {name}" for name, (_, resource) in short}):
            reason += f" (short of {listed(lacks)})"
    for provider in state.providers.values():
        labels = (label for label in lease.request.nodes if label in provider.policy.labels)
        if block_reason := next(filter(None, map(provider.block_reason, labels)), None):
            reason += f"; {provider.name} cannot launch: {block_reason}"
    if lease.last_failure:
        reason += f"; the last launch failed on {lease.last_failure}"
    close(state, lease, LeaseState.FAILED, reason)


def lose_node(state: State, node: Node, cause: str) -> None:
    """Fail the lease to tell its holder of the loss. It keeps its nodes and can be renewed."""
    lease = state.open_lease(node)
    # A deleting node may be a failed launch, which names a lease that never received it.
    is_handed_over = node.state in (NodeState.IN_USE, NodeState.HELD)
    if lease is None or not is_handed_over or node.id in state.lost_node_ids:
        return
    lease.lost_nodes.append(node.id)
    state.index_lost_nodes(lease)
    reason = f"node {node.id} was lost: {cause}"
    if lease.state is LeaseState.ACTIVE:
        move(state, lease, LeaseState.FAILED, reason)
    else:
        state.journal.save(lease)
        _note(state, lease, "node-lost", reason)


def close(state: State, lease: Lease, outcome: LeaseState, reason: str) -> None:
    """End the lease and release its nodes. Calling this again changes nothing."""
    if lease.closed_at is not None:
        return
    was_pending = lease.state is LeaseState.PENDING
    lease.closed_at = state.journal.wall
    state.leases_of[lease.tenant].end(lease)
    if lease.unconfirmed:
        confirm(state, lease)
    if lease.state is LeaseState.FAILED:
        state.journal.save(lease)
        _note(state, lease, "closed", reason)
    else:
        move(state, lease, outcome, reason)
    state.timers.cancel(end_slot(lease))
    state.index_lost_nodes(lease)
    state.book_host(lease, needed=False)
    state.lease_changed(lease)
    state.hooks.lease_closed(state, lease, was_pending)
    if state.queue.remove(lease):
        state.dirty.mark_allocation()
    for node in state.nodes_of(lease):
        if was_pending:
            nodes.detach(state, node, f"lease {lease.id} ended before it was active")
        elif node.state is NodeState.HELD:
            state.index_node(node)  # only its hold decides its account now
        else:
            nodes.delete(state, node, f"lease {lease.id} is {outcome}")
    state.after(KEPT_SECONDS, deadline(lease), State.drop_lease, lease)
    if bounds.has_too_many_ended(state, lease.tenant):
        # Not at once, since the caller may be going through all leases.
        state.after(0, ("ended", lease.tenant), bounds.drop_oldest_ended, lease.tenant)


def set_reason(state: State, lease: Lease, reason: str) -> None:
    if lease.reason != reason:
        lease.reason = reason
        state.journal.save(lease)


def move(state: State, lease: Lease, target: LeaseState, reason: str, **about: Any) -> None:
    state.move_lease(lease, target, reason)
    _note(state, lease, target, reason, **about)


def _note(state: State, lease: Lease, what: str, message: str, **about: Any) -> None:
    state.journal.note(f"lease.{what}", message, lease=lease.id, tenant=lease.tenant, **about)
