"""What a caller may see and ask for. What is another tenant's looks as if it were not there."""

from nodeyard.engine.callers import Caller
from nodeyard.engine.errors import Refused
from nodeyard.engine.stacks.stack import Stack
from nodeyard.engine.state import State
from nodeyard.model.records import Lease, Node, NodeState, Request
from nodeyard.placement.problem import Level, Rule
from nodeyard.placement.stack import StackSpec
from nodeyard.text import listed, quote, suggestion
from nodeyard.units import format_duration


def find_lease(state: State, caller: Caller, lease_id: str) -> Lease:
    lease = state.leases.get(lease_id)
    if lease is None or not caller.sees(lease.tenant):
        raise _not_found(caller, "lease", lease_id)
    return lease


def find_node(state: State, caller: Caller, node_id: str) -> Node:
    node = state.nodes.get(node_id)
    if node is None or not caller.sees(node.tenant):
        raise _not_found(caller, "node", node_id)
    return node


def _not_found(caller: Caller, kind: str, identifier: str) -> Refused:
    """The words depend on the caller and the id alone, so they give nothing away."""
    other = "lease" if kind == "node" else "node"
    if identifier.startswith(f"{other[0]}-"):
        hint = f"; that is the id of a {other}"
    else:
        hint = "" if caller.sees_all else f" in tenant {caller.tenant}"
    return Refused("not-found", f"there is no {kind} {quote(identifier)}{hint}")


def find_stack(state: State, caller: Caller, name: str) -> Stack:
    stack = state.stacks.get(name)
    if stack is None or not caller.sees(stack.record.tenant):
        seen = [key for key, each in state.stacks.items() if caller.sees(each.record.tenant)]
        raise Refused("not-found", f"there is no stack {quote(name)}{suggestion(name, seen)}")
    return stack


def vet_lease(state: State, caller: Caller, request: Request) -> None:
    if caller.is_admin:
        return
    _vet_labels(state, caller, list(request.nodes))
    vet_ttl(state, caller, request.ttl)
    if request.priority < (best := state.policy.tenant(caller.owner).best_priority):
        raise Refused("forbidden", f"the best priority of tenant {caller.owner} is {best}")


def vet_ttl(state: State, caller: Caller, ttl: float | None) -> None:
    longest = state.policy.tenant(caller.owner).longest_lease
    if not caller.is_admin and ttl and longest and ttl > longest:
        message = f"the longest lease of tenant {caller.owner} is {format_duration(longest)}"
        raise Refused("forbidden", f"a ttl of {format_duration(ttl)} is too long: {message}")


def vet_stack(state: State, caller: Caller, spec: StackSpec) -> None:
    if caller.is_admin:
        return
    if not state.policy.tenant(caller.owner).stacks:
        raise Refused("forbidden", f"tenant {caller.owner} may not have stacks")
    if (stack := state.stacks.get(spec.name)) and stack.record.tenant != caller.owner:
        raise Refused("name-taken", f"another tenant has a stack {spec.name}; choose another name")
    _vet_labels(state, caller, [node.label for node in spec.nodes.values() if node.label])
    for key, group in spec.groups.items():
        # One node would keep all other tenants off hosts that no limit counts.
        if group.type is Rule.EXCLUSIVITY and group.level is not Level.HOST:
            raise Refused("forbidden", f"groups.{key}: only admins may have a whole {group.level}")


def vet_hold(state: State, caller: Caller, node_id: str, ttl: float) -> float:
    """Return how long the hold may last. One that is too long is cut, or the node would be lost."""
    node = find_node(state, caller, node_id)
    if caller.is_admin:
        return ttl
    longest = state.policy.tenant(caller.owner).longest_lease
    _vet_tenant(state, caller)
    _vet_control(state, caller, node)
    if node.state.is_unused:
        raise Refused("wrong-state", f"node {node.id} is {node.state}, and not handed over yet")
    # Or else holds, one after another, would make a lease of any length.
    if longest and not state.open_lease(node):
        raise Refused("forbidden", "only an admin can renew this hold, since its lease has ended")
    return min(ttl, longest or ttl)


def _vet_control(state: State, caller: Caller, node: Node) -> None:
    """Refuse a user who would undo what an admin, or Nodeyard itself, has ordered."""
    if caller.is_admin:
        return
    if state.providers[node.provider].policy.admins_only:
        raise Refused("forbidden", f"only admins may hold or delete nodes of {node.provider}")
    if node.hold and node.hold.tenant != caller.tenant:
        raise Refused("forbidden", f"node {node.id} is held for admins: {node.hold.reason}")


def vet_delete(state: State, caller: Caller, node_id: str) -> None:
    _vet_control(state, caller, find_node(state, caller, node_id))


def vet_console(state: State, caller: Caller, node_id: str) -> None:
    """A user may also read the console of a node that failed to boot for them, and is gone."""
    if caller.is_admin:
        return
    if node_id not in state.nodes:
        about = (each for each in reversed(state.journal.history) if each.node == node_id)
        if (last := next(about, None)) and last.tenant == caller.tenant:
            return
    node = find_node(state, caller, node_id)
    if node.state is not NodeState.DELETING and (cause := why_unreachable(state, caller, node)):
        raise Refused("forbidden", cause)


def why_unreachable(state: State, caller: Caller, node: Node) -> str | None:
    """Say why a caller may not reach a node of their own tenant."""
    if caller.is_admin:
        return None
    if state.providers[node.provider].policy.admins_only:
        return f"only admins may reach nodes of {node.provider}"
    held = node.state is NodeState.HELD and node.hold and node.hold.tenant == caller.tenant
    if not (held or state.open_lease(node)):
        return f"tenant {caller.owner} no longer holds node {node.id}"
    return None


def _vet_tenant(state: State, caller: Caller) -> None:
    if state.policy.leaves_out(caller.owner):
        raise Refused("forbidden", f"tenant {caller.owner} is not in the config")


def _vet_labels(state: State, caller: Caller, labels: list[str]) -> None:
    _vet_tenant(state, caller)
    allowed = state.policy.tenant(caller.owner).labels
    makers = [each.policy for each in state.providers.values() if each.in_service]
    for label in labels:
        if allowed is not None and label not in allowed:
            message = f"tenant {caller.owner} may not have the label {quote(label)}"
            raise Refused("forbidden", f"{message}; it may have {listed(allowed) or 'none'}")
        closed = [each.admins_only for each in makers if label in each.labels]
        if closed and all(closed):
            raise Refused("forbidden", f"only admins may lease the label {label}")
