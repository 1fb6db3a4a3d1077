"""Keeping each node's booking on the host where its instance runs, also during a migration."""

import math
from dataclasses import replace

from nodeyard.engine.hosts import health
from nodeyard.engine.nodes import nodes
from nodeyard.engine.state import State
from nodeyard.engine.state.hooks import HostChange
from nodeyard.engine.state.provider import Provider
from nodeyard.model.records import Move, Node, NodeState
from nodeyard.placement.problem import Booking
from nodeyard.sdk import DriverError, Instance, RateLimited, Refusal, Unsupported
from nodeyard.sdk import State as InstanceState
from nodeyard.util.units import format_duration

_REFUSAL_SECONDS = 300.0


def update(state: State, node: Node, instance: Instance, started: float = -math.inf) -> None:
    """Update the node's host from a listing that began at `started`."""
    provider = state.providers[node.provider]
    if node.move:
        _track_move(state, provider, node, node.move, instance, started)
    host, booking, known = instance.host, node.booking, provider.hosts.by_name
    is_lost = node.bespoke and instance.state is InstanceState.UNKNOWN
    if is_lost and booking and provider.quota_known and booking.host not in known:
        health.track_missing(state, provider, booking.host)
    if not provider.policy.has_hosts or not host or node.move or (booking and booking.host == host):
        return
    if provider.hosts.is_exclusive(host):
        state.hooks.hosts_changed(state, provider, HostChange.INTRUDER)
    if booking:
        nodes.note(state, node, "displaced", f"it is on host {host} instead of {booking.host}")
        # Drop the allocation of cores and volumes, which was valid only on the booked host.
        rebook(state, node, Booking(host=host, amounts=booking.amounts))
        if node.state is not NodeState.DELETING:
            state.hooks.node_displaced(state, node)
    elif demand := provider.hosts.inventory.demands.get(node.label):
        rebook(state, node, Booking(host=host, amounts=dict(demand.amounts)))


def rebook(state: State, node: Node, booking: Booking) -> None:
    node.booking = booking
    state.save_node(node)
    state.dirty.mark_allocation()
    # A deleting node may be a failed launch, whose lease has another node by now.
    if (lease := state.open_lease(node)) and lease.site and node.state is not NodeState.DELETING:
        lease.site = replace(lease.site, booking=booking)
        state.journal.save(lease)
        state.lease_changed(lease)


def deprioritize(state: State, provider: Provider, host: str) -> None:
    """Make placement prefer other hosts for five minutes."""
    provider.hosts.refusing[host] = None
    slot = ("refusing", f"{provider.name}/{host}")
    state.after(_REFUSAL_SECONDS, slot, _restore_priority, provider, host)


def _restore_priority(state: State, provider: Provider, host: str) -> None:
    provider.hosts.refusing.pop(host, None)


def begin_move(state: State, node: Node, target: Booking, reason: str) -> None:
    node.move = Move(booking=target)
    state.save_node(node)
    nodes.note(state, node, "moving", f"it moves to host {target.host}: {reason}")
    status = state.statuses[node.id]
    status.move_began, status.stalled_listings = state.now, 0
    if status.instance:
        nodes.enqueue(state, node)


def move_requested(state: State, node: Node, error: DriverError | None) -> None:
    """Handle the result of the driver call that starts a migration."""
    provider = state.providers[node.provider]
    provider.polling.needs_recheck, provider.polling.last_activity = True, state.now
    state.statuses[node.id].move_asked = state.now
    if node.move is None:
        return
    if isinstance(error, RateLimited):
        node.move.sent = False
        state.save_node(node)
    elif isinstance(error, Refusal):
        if isinstance(error, Unsupported):
            provider.cannot_migrate = str(error)
        _abort_move(state, node, node.move, str(error))
    else:
        state.statuses[node.id].error = error


def _track_move(
    state: State, provider: Provider, node: Node, move: Move, instance: Instance, started: float
) -> None:
    status, target = state.statuses[node.id], move.booking.host
    provider.polling.needs_recheck = True
    if status.move_began is None:
        status.move_began = state.now
    timeout = provider.policy.launch_timeout
    overdue = state.now > status.move_began + timeout
    if instance.host == target and not instance.moving:
        _end_move(state, node)
        node.host = target
        rebook(state, node, move.booking)
        nodes.note(state, node, "moved", f"it is now on host {target}")
    elif not move.sent:
        if node.state is NodeState.DELETING:
            _end_move(state, node)
        elif closed := provider.hosts.why_closed(target):
            _abort_move(state, node, move, f"that host is {closed}")
        elif overdue:
            _abort_move(state, node, move, f"it could not begin within {format_duration(timeout)}")
        else:
            nodes.enqueue(state, node)
    elif instance.moving:
        status.stalled_listings = 0
        if overdue and node.state is not NodeState.DELETING:
            message = f"node {node.id} is still moving to {target} after {format_duration(timeout)}"
            state.journal.alarm("stuck-move", node.id, message, **nodes.about(node))
    elif status.call is None and started > status.move_asked:
        status.stalled_listings += 1
        if status.stalled_listings >= 2:
            _abort_move(state, node, move, str(status.error or "the provider did not move it"))


def _abort_move(state: State, node: Node, move: Move, cause: str) -> None:
    is_deleting = node.state is NodeState.DELETING
    failure = None if is_deleting else f"its move to host {move.booking.host} failed: {cause}"
    _end_move(state, node, failure)
    if failure:
        deprioritize(state, state.providers[node.provider], move.booking.host)
        nodes.note(state, node, "move-failed", failure)


def _end_move(state: State, node: Node, failure: str | None = None) -> None:
    node.move, state.statuses[node.id].error = None, None
    state.save_node(node)
    state.dirty.mark_allocation()
    state.journal.alarm("stuck-move", node.id, None, **nodes.about(node))
    state.hooks.move_ended(state, node, failure)
