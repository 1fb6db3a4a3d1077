"""Decides whether a caller may access a node, and when that access ends."""

from dataclasses import dataclass

from nodeyard.engine.auth import permissions, tokens
from nodeyard.engine.nodes import nodes
from nodeyard.engine.state import State
from nodeyard.engine.state.caller import Caller
from nodeyard.engine.state.errors import Refused
from nodeyard.model.records import Node, NodeState
from nodeyard.sdk import Instance
from nodeyard.sdk import State as InstanceState
from nodeyard.util.text import lease_outcome


@dataclass(frozen=True, slots=True)
class Ticket:
    node: str
    provider: str
    instance: Instance
    lease: str | None
    """The lease whose end stops the command. None for a held node with no open lease."""
    caller: Caller
    was_lost: bool
    """Whether the node was already lost at the start. If it is lost later, the command stops."""


def admit(state: State, node_id: str, caller: Caller, purpose: str) -> Ticket:
    """Authorize access to a node and log it. `purpose` completes "it was reached to ..."."""
    ticket = ticket_for(state, node_id, caller)
    nodes.note(state, state.nodes[ticket.node], "reached", f"it was reached to {purpose}")
    return ticket


def ticket_for(state: State, node_id: str, caller: Caller) -> Ticket:
    """Authorize access to a node."""
    node = permissions.find_node(state, caller, node_id)
    # A command could change a warm node, which a later lease would then receive.
    if node.state not in (NodeState.IN_USE, NodeState.HELD):
        message = f"node {node.id} is {node.state}; only leased and held nodes can be reached"
        raise Refused("wrong-state", message)
    if cause := permissions.why_unreachable(state, caller, node):
        raise Refused("forbidden", cause)
    return read_only_ticket(state, node_id, caller)


def read_only_ticket(state: State, node_id: str, caller: Caller) -> Ticket:
    """Return a ticket for a call that changes nothing on the node, such as reading its console."""
    node = permissions.find_node(state, caller, node_id)
    lease = state.open_lease(node)
    instance, was_lost = instance_of(state, node), node.id in state.lost_node_ids
    return Ticket(node.id, node.provider, instance, lease.id if lease else None, caller, was_lost)


def instance_of(state: State, node: Node) -> Instance:
    """Return the instance to give to the node's driver, or refuse if it cannot be reached."""
    if node.instance_id is None and node.state in (NodeState.LAUNCHING, NodeState.DELETING):
        raise Refused("wrong-state", f"node {node.id} is {node.state}, and has no instance")
    if not state.providers[node.provider].configured:
        raise Refused("wrong-state", f"provider {node.provider} is not in the config")
    # Just after a restart no listing has shown the instance, so build it from the record.
    return state.statuses[node.id].instance or Instance(
        id=node.instance_id or node.id,
        tags=state.owner(node).tags(),
        state=InstanceState.RUNNING,
        connection=node.connection,
        host=node.host,
    )


def why_ended(state: State, ticket: Ticket) -> str | None:
    return why_access_ended(state, ticket.caller, ticket.node, ticket.lease, ticket.was_lost)


def why_access_ended(
    state: State, caller: Caller, node_id: str, lease_id: str | None, was_lost: bool
) -> str | None:
    lease, node = state.leases.get(lease_id or ""), state.nodes.get(node_id)
    if lease and lease.closed_at is not None:
        return lease_outcome(lease.id, lease.state, lease.reason)
    if node is None:
        was_reported = lease and lease.lost_nodes[:1] == [node_id]
        return lease.reason if lease and was_reported else f"node {node_id} is gone"
    if node.state is NodeState.DELETING:
        return f"node {node.id} is deleting: {node.reason}"
    if node.id in state.lost_node_ids and not was_lost:
        return f"node {node.id} was lost: {node.reason}"
    if tokens.is_revoked(state, caller):
        return f"token {caller.name} was revoked"
    return permissions.why_unreachable(state, caller, node)
