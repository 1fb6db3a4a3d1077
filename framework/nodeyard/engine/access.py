"""Which nodes a holder may reach, and until when."""

from dataclasses import dataclass

from nodeyard.engine import nodes, rights, tokens
from nodeyard.engine.callers import Caller
from nodeyard.engine.errors import Refused
from nodeyard.engine.state import State
from nodeyard.model.records import NodeState
from nodeyard.sdk import Instance
from nodeyard.sdk import State as InstanceState
from nodeyard.text import lease_outcome


@dataclass(frozen=True, slots=True)
class Ticket:
    node: str
    provider: str
    instance: Instance
    lease: str | None
    """The lease that the command ends with. On a node that is only held, there is none."""
    caller: Caller


def admit(state: State, node_id: str, caller: Caller, purpose: str) -> Ticket:
    """Let the caller in, and record that. The `purpose` completes "it was reached to"."""
    node = rights.find_node(state, caller, node_id)
    # A command on a warm node would leave its traces to the next holder.
    if node.state not in (NodeState.IN_USE, NodeState.HELD):
        message = f"node {node.id} is {node.state}; only leased and held nodes can be reached"
        raise Refused("wrong-state", message)
    if cause := rights.why_unreachable(state, caller, node):
        raise Refused("forbidden", cause)
    ticket = look_at(state, node_id, caller)
    nodes.note(state, node, "reached", f"it was reached to {purpose}")
    return ticket


def look_at(state: State, node_id: str, caller: Caller) -> Ticket:
    """Return a ticket for a call that leaves no trace on the node."""
    node = rights.find_node(state, caller, node_id)
    if node.instance_id is None and node.state in (NodeState.LAUNCHING, NodeState.DELETING):
        raise Refused("wrong-state", f"node {node.id} is {node.state}, and has no instance")
    if not state.providers[node.provider].configured:
        raise Refused("wrong-state", f"provider {node.provider} is not in the config")
    # Just after a restart no listing has shown it yet, and the record must do.
    instance = state.watches[node.id].instance or Instance(
        id=node.instance_id or node.id,
        tags=state.owner(node).tags(),
        state=InstanceState.RUNNING,
        connection=node.connection,
        host=node.host,
    )
    lease = state.open_lease(node)
    return Ticket(node.id, node.provider, instance, lease.id if lease else None, caller)


def why_ended(state: State, ticket: Ticket) -> str | None:
    lease, node = state.leases.get(ticket.lease or ""), state.nodes.get(ticket.node)
    if lease and lease.closed_at is not None:
        return lease_outcome(lease.id, lease.state, lease.reason)
    if node is None:
        return f"node {ticket.node} is gone"
    if node.state is NodeState.DELETING:
        return f"node {node.id} is deleting: {node.reason}"
    if tokens.is_revoked(state, ticket.caller):
        return f"token {ticket.caller.name} was revoked"
    return rights.why_unreachable(state, ticket.caller, node)
