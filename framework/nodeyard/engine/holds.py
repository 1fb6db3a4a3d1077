"""Keeping a node aside, for a time."""

from nodeyard.engine import nodes
from nodeyard.engine.errors import Refused
from nodeyard.engine.state import State
from nodeyard.model.records import Hold, Node, NodeState


def hold(
    state: State, node_id: str, reason: str, duration: float, tenant: str | None = None
) -> Node:
    """Keep a node for debugging. A lease that has it goes on, but its end deletes nothing."""
    node = state.find_node(node_id)
    if node.state in (NodeState.LAUNCHING, NodeState.DELETING):
        raise Refused("wrong-state", f"node {node.id} is {node.state}, and cannot be held")
    set_aside(state, node, reason, duration, tenant)
    return node


def set_aside(
    state: State, node: Node, reason: str, duration: float, tenant: str | None = None
) -> None:
    if node.state.is_unused:
        node.lease = node.tenant = None  # a pending lease gets another
    expires_at = state.journal.wall + duration
    node.hold = Hold(reason=reason, duration=duration, expires_at=expires_at, tenant=tenant)
    nodes.move(state, node, NodeState.HELD, reason)
    state.after(duration, nodes.deadline(node), end_hold, node)


def end_hold(state: State, node: Node) -> None:
    if lease := state.open_lease(node):
        node.hold = None
        nodes.move(state, node, NodeState.IN_USE, f"its hold ended, and lease {lease.id} has it")
        state.mind_stack(lease)
    else:
        nodes.delete(state, node, "its hold expired")
