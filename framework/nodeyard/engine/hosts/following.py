"""Keeping each node's booking where its instance really is, also while it moves."""

import math
from dataclasses import replace

from nodeyard.engine import nodes
from nodeyard.engine.hosts import health
from nodeyard.engine.provider import Provider
from nodeyard.engine.state import State
from nodeyard.model.records import Move, Node, NodeState
from nodeyard.placement.problem import Booking
from nodeyard.sdk import DriverError, Instance, RateLimited, Refusal, Unsupported
from nodeyard.sdk import State as InstanceState
from nodeyard.units import format_duration

_REFUSAL_SECONDS = 300.0


def sighted(state: State, node: Node, instance: Instance, started: float = -math.inf) -> None:
    """Take in where an instance is, by a listing that began at `started`."""
    provider = state.providers[node.provider]
    if node.move:
        _watch_move(state, provider, node, node.move, instance, started)
    host, booking, known = instance.host, node.booking, provider.fleet.hosts
    is_lost = node.bespoke and instance.state is InstanceState.UNKNOWN
    if is_lost and booking and provider.quota_known and booking.host not in known:
        health.miss(state, provider, booking.host)
    if not provider.policy.has_hosts or not host or node.move or (booking and booking.host == host):
        return
    if provider.fleet.is_exclusive(host):
        state.doubt_rules(provider, only_exclusive=True)
    if booking:
        nodes.note(state, node, "displaced", f"it is on host {host}, and not on {booking.host}")
        # What the plugins gave was the other host's.
        rebook(state, node, Booking(host=host, amounts=booking.amounts))
        if (lease := state.open_lease(node)) and lease.site and (stack := state.stack_of(lease)):
            lease.site, stack.displaced = replace(lease.site, displaced=True), True
    elif demand := provider.fleet.inventory.demands.get(node.label):
        rebook(state, node, Booking(host=host, amounts=dict(demand.amounts)))


def rebook(state: State, node: Node, booking: Booking) -> None:
    node.booking = booking
    state.save_node(node)
    state.reallocate = True
    if (lease := state.open_lease(node)) and lease.site:
        lease.site = replace(lease.site, booking=booking)
        state.journal.save(lease)
        state.mind_stack(lease)


def pass_over(state: State, provider: Provider, host: str) -> None:
    """Let other hosts go first, for a while."""
    provider.fleet.refusing[host] = None
    state.after(_REFUSAL_SECONDS, ("refusing", f"{provider.name}/{host}"), _forgive, provider, host)


def _forgive(state: State, provider: Provider, host: str) -> None:
    provider.fleet.refusing.pop(host, None)


def begin_move(state: State, node: Node, target: Booking, reason: str) -> None:
    node.move = Move(booking=target)
    state.save_node(node)
    nodes.note(state, node, "moving", f"it moves to host {target.host}: {reason}")
    watch = state.watches[node.id]
    watch.move_began, watch.standstills = state.now, 0
    if watch.instance:
        nodes.enqueue(state, node)


def asked(state: State, node: Node, error: DriverError | None) -> None:
    """Take in the end of the call that starts a move."""
    provider = state.providers[node.provider]
    provider.polling.doubts, provider.polling.stirred = True, state.now
    state.watches[node.id].move_asked = state.now
    if node.move is None:
        return
    if isinstance(error, RateLimited):
        node.move.sent = False
        state.save_node(node)
    elif isinstance(error, Refusal):
        if isinstance(error, Unsupported):
            provider.cannot_migrate = str(error)
        _give_up(state, node, node.move, str(error))
    else:
        state.watches[node.id].error = error


def _watch_move(
    state: State, provider: Provider, node: Node, move: Move, instance: Instance, started: float
) -> None:
    watch, target = state.watches[node.id], move.booking.host
    provider.polling.doubts = True
    if watch.move_began is None:
        watch.move_began = state.now
    timeout = provider.policy.launch_timeout
    overdue = state.now > watch.move_began + timeout
    if instance.host == target and not instance.moving:
        _end_move(state, node)
        node.host = target
        rebook(state, node, move.booking)
        nodes.note(state, node, "moved", f"it is now on host {target}")
    elif not move.sent:
        if node.state is NodeState.DELETING:
            _end_move(state, node)
        elif closed := provider.fleet.why_closed(target):
            _give_up(state, node, move, f"that host is {closed}")
        elif overdue:
            _give_up(state, node, move, f"it could not begin within {format_duration(timeout)}")
        else:
            nodes.enqueue(state, node)
    elif instance.moving:
        watch.standstills = 0
        if overdue and node.state is not NodeState.DELETING:
            message = f"node {node.id} is still moving to {target} after {format_duration(timeout)}"
            state.journal.alarm("stuck-move", node.id, message, **nodes.about(node))
    elif watch.call is None and started > watch.move_asked:
        watch.standstills += 1
        if watch.standstills >= 2:
            _give_up(state, node, move, str(watch.error or "the provider did not move it"))


def _give_up(state: State, node: Node, move: Move, cause: str) -> None:
    _end_move(state, node)
    if node.state is NodeState.DELETING:
        return
    pass_over(state, state.providers[node.provider], move.booking.host)
    message = f"its move to host {move.booking.host} failed: {cause}"
    nodes.note(state, node, "move-failed", message)
    lease = state.open_lease(node)
    if lease and lease.site and (stack := state.stack_of(lease)):
        stack.set_back(state.now, lease.site.member, message)


def _end_move(state: State, node: Node) -> None:
    node.move, state.watches[node.id].error = None, None
    state.save_node(node)
    state.reallocate = True
    state.journal.alarm("stuck-move", node.id, None, **nodes.about(node))
    if stack := state.stack_of(state.open_lease(node)):
        stack.displaced, state.unkept[stack.name] = True, None
