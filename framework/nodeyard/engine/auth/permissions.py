"""Authorization checks. Another tenant's leases and nodes are reported as not found."""

from nodeyard.engine.state import State
from nodeyard.engine.state.caller import ADMIN, Caller
from nodeyard.engine.state.errors import Refused
from nodeyard.model.records import DEFAULT_TENANT, Lease, Node, NodeState, Request, StackRecord
from nodeyard.util.text import listed, quote
from nodeyard.util.units import format_duration


def find_lease(state: State, caller: Caller, lease_id: str) -> Lease:
    state.refuse_if_quarantined(Lease, lease_id)
    lease = state.leases.get(lease_id)
    if lease is None or not caller.sees(lease.tenant):
        raise _not_found(caller, "lease", lease_id)
    return lease


def find_node(state: State, caller: Caller, node_id: str) -> Node:
    state.refuse_if_quarantined(Node, node_id)
    node = state.nodes.get(node_id)
    if node is None or not caller.sees(node.tenant):
        raise _not_found(caller, "node", node_id)
    return node


def _not_found(caller: Caller, kind: str, identifier: str) -> Refused:
    """The message depends only on the caller and the id, so it does not reveal what exists."""
    other = "lease" if kind == "node" else "node"
    if identifier.startswith(f"{other[0]}-"):
        hint = f"; that is the id of a {other}"
    elif not identifier.startswith(f"{kind[0]}-"):
        hint = f", and no lease in tenant {caller.owner} has that name"
    else:
        hint = "" if caller.sees_all else f" in tenant {caller.tenant}"
    return Refused("not-found", f"there is no {kind} {quote(identifier)}{hint}")


def authorize_lease(state: State, caller: Caller, request: Request) -> None:
    if caller.is_admin:
        return
    authorize_labels(state, caller, list(request.nodes))
    authorize_ttl(state, caller, request.ttl)
    if request.priority < (best := state.policy.tenant(caller.owner).best_priority):
        message = f"the best priority of tenant {caller.owner} is {best}"
        raise Refused("forbidden", f"{message}; ask for {best} or a higher number")


def authorize_renewal(state: State, caller: Caller, lease_id: str, ttl: float | None) -> None:
    authorize_change(state, caller, find_lease(state, caller, lease_id))
    if not caller.is_admin:
        _authorize_tenant(state, caller)
        authorize_ttl(state, caller, ttl)


def authorize_change(state: State, caller: Caller, record: Lease | StackRecord | None) -> None:
    if cause := _why_admins_only(state, caller, record):
        raise Refused("forbidden", cause)


def _why_admins_only(
    state: State, caller: Caller, record: Lease | StackRecord | None
) -> str | None:
    """Admins' leases and stacks are in the default tenant, but its users may not change them."""
    if (
        caller.is_admin
        or record is None
        or record.tenant != DEFAULT_TENANT
        or state.belongs_to_users(record)
    ):
        return None
    kind = "lease" if isinstance(record, Lease) else "stack"
    return f"{kind} {record.id} was not created by a user, so only admins may use or change it"


def authorize_ttl(state: State, caller: Caller, ttl: float | None) -> None:
    longest = state.policy.tenant(caller.owner).longest_lease
    if not caller.is_admin and ttl and longest and ttl > longest:
        message = f"the longest lease of tenant {caller.owner} is {format_duration(longest)}"
        raise Refused("forbidden", f"a ttl of {format_duration(ttl)} is too long: {message}")


def authorize_hold(state: State, caller: Caller, node_id: str, ttl: float) -> float:
    """Return the hold's ttl, shortened if too long, because a refusal could lose the node."""
    node = find_node(state, caller, node_id)
    if caller.is_admin:
        return ttl
    longest = state.policy.tenant(caller.owner).longest_lease
    _authorize_tenant(state, caller)
    authorize_delete(state, caller, node_id)  # a hold needs the same rights
    if node.state.is_unused:
        raise Refused("wrong-state", f"node {node.id} is {node.state}; hold it once it is in use")
    # Otherwise a user could exceed the tenant's longest lease by renewing a hold forever.
    if longest and not state.open_lease(node):
        raise Refused("forbidden", "only an admin can renew this hold, since its lease has ended")
    return min(ttl, longest or ttl, state.policy.tenant(caller.owner).longest_hold)


def authorize_delete(state: State, caller: Caller, node_id: str) -> None:
    """Refuse a user's request if an admin, or Nodeyard itself, controls the node."""
    node = find_node(state, caller, node_id)
    if caller.is_admin:
        return
    if state.providers[node.provider].policy.admins_only:
        raise Refused("forbidden", f"only admins may hold or delete nodes of {node.provider}")
    authorize_change(state, caller, state.leases.get(node.lease or ""))
    if node.hold and node.hold.tenant != caller.tenant:
        raise Refused("forbidden", f"node {node.id} is held for admins: {node.hold.reason}")


def authorize_console(state: State, caller: Caller, node_id: str) -> None:
    """Authorize reading a console. Users may also read that of their own deleted nodes."""
    if caller.is_admin:
        return
    if node_id not in state.nodes:
        events = (
            each for each in state.journal.history.newest_first(ADMIN) if each.node == node_id
        )
        if (last := next(events, None)) and last.tenant == caller.tenant:
            authorize_change(state, caller, state.leases.get(last.lease or ""))
            return
    node = find_node(state, caller, node_id)
    authorize_change(state, caller, state.leases.get(node.lease or ""))
    if node.state is not NodeState.DELETING and (cause := why_unreachable(state, caller, node)):
        raise Refused("forbidden", cause)


def why_unreachable(state: State, caller: Caller, node: Node) -> str | None:
    """Return why the caller may not access a node of their own tenant, or None if they may."""
    if caller.is_admin:
        return None
    if state.providers[node.provider].policy.admins_only:
        return f"only admins may reach nodes of {node.provider}"
    held = node.state is NodeState.HELD and node.hold and node.hold.tenant == caller.tenant
    if not (held or state.open_lease(node)):
        return f"tenant {caller.owner} no longer holds node {node.id}"
    return _why_admins_only(state, caller, state.open_lease(node))


def _authorize_tenant(state: State, caller: Caller) -> None:
    if state.policy.omits_tenant(caller.owner):
        raise Refused("forbidden", f"tenant {caller.owner} is not in the config")


def authorize_labels(state: State, caller: Caller, labels: list[str]) -> None:
    _authorize_tenant(state, caller)
    allowed = state.policy.tenant(caller.owner).labels
    policies = [each.policy for each in state.providers.values() if each.in_service]
    for label in labels:
        if allowed is not None and label not in allowed:
            message = f"tenant {caller.owner} may not have the label {quote(label)}"
            raise Refused("forbidden", f"{message}; it may have {listed(allowed) or 'none'}")
        admin_only = [each.admins_only for each in policies if label in each.labels]
        if admin_only and all(admin_only):
            raise Refused("forbidden", f"only admins may lease the label {label}")
