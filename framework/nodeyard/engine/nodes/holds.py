"""Holds, which keep a node from being deleted or leased for a limited time."""

from dataclasses import dataclass

from nodeyard.engine.nodes import nodes
from nodeyard.engine.state import State
from nodeyard.engine.state.errors import Refused
from nodeyard.model.records import Hold, Node, NodeState
from nodeyard.util.units import format_duration


@dataclass(frozen=True, slots=True)
class Plan:
    duration: float
    warning: str | None
    """Why the duration is not the one that was asked for."""


def plan(state: State, node_id: str, asked: float, allowed: float) -> Plan:
    """Say how long a hold would last from now, for a caller who may have `allowed` seconds."""
    duration = max(allowed, time_left(state, _holdable(state, node_id)))
    if duration == asked:
        return Plan(duration, None)
    if duration > asked:
        cause = "the node already has a longer hold, which is never shortened"
    else:
        cause = f"the tenant's holds are limited to {format_duration(allowed)}"
    return Plan(duration, f"{format_duration(asked)} was asked for, but {cause}")


def hold(
    state: State, node_id: str, reason: str, duration: float, tenant: str | None = None
) -> Node:
    """Hold a node for debugging. Its lease continues, but ending it does not delete the node."""
    node = _holdable(state, node_id)
    set_aside(state, node, reason, duration, tenant)
    return node


def set_aside(
    state: State, node: Node, reason: str, duration: float, tenant: str | None = None
) -> None:
    """Hold the node for `duration` from now, or to the end of its present hold if that is later."""
    duration = max(duration, time_left(state, node))
    if node.state.is_unused:
        node.lease = node.tenant = None  # a pending lease gets another
    expires_at = state.journal.wall + duration
    node.hold = Hold(reason=reason, duration=duration, expires_at=expires_at, tenant=tenant)
    nodes.move(state, node, NodeState.HELD, reason)
    end_in(state, node, duration)


def end_in(state: State, node: Node, seconds: float) -> None:
    assert node.hold
    if abs(state.journal.wall + seconds - node.hold.expires_at) > 1:
        node.hold.expires_at = state.journal.wall + seconds
        state.journal.save(node)
    state.after(seconds, nodes.deadline(node), end_hold, node)


def stop_deadline(state: State, node: Node) -> None:
    """Keep a hold until somebody confirms it, since its stored end may be out of date."""
    assert node.hold
    node.hold.unconfirmed = True
    state.timers.cancel(nodes.deadline(node))
    state.save_node(node)


def time_left(state: State, node: Node) -> float:
    """Return the seconds left of the hold, by its timer if it has one, else by the wall clock."""
    if node.hold is None:
        return 0.0
    if (end := state.timers.when(nodes.deadline(node))) is not None:
        return max(end - state.now, 0.0)
    return max(min(node.hold.expires_at - state.journal.wall, node.hold.duration), 0.0)


def end_hold(state: State, node: Node) -> None:
    if lease := state.open_lease(node):
        node.hold = None
        nodes.move(state, node, NodeState.IN_USE, f"its hold ended, and lease {lease.id} has it")
        state.lease_changed(lease)
    else:
        nodes.delete(state, node, "its hold expired")


def _holdable(state: State, node_id: str) -> Node:
    node = state.find_node(node_id)
    if node.state in (NodeState.LAUNCHING, NodeState.DELETING):
        raise Refused("wrong-state", f"node {node.id} is {node.state}, and cannot be held")
    return node
