"""A lease's name, which serves in place of its id, or of the id of its only node."""

from nodeyard.engine.state import State
from nodeyard.engine.state.caller import Caller
from nodeyard.engine.state.errors import Refused
from nodeyard.util.text import listed, quote


def refuse_if_taken(state: State, tenant: str, name: str | None) -> None:
    if name and (other := state.names.get((tenant, name))) and other.closed_at is None:
        message = f"lease {other.id} has the name {quote(name)}; release it, or choose another name"
        raise Refused("name-taken", message)


def lease_id(state: State, caller: Caller, text: str) -> str:
    """Return the id of the newest lease with this name in the caller's tenant, or else `text`."""
    lease = state.names.get((caller.owner, text))
    return lease.id if lease else text


def in_filters(
    state: State, caller: Caller, filters: dict[str, str | None]
) -> dict[str, str | None]:
    """Replace names with ids in a list's filters `lease` and `node`."""
    lease, node = filters.get("lease"), filters.get("node")
    lease = lease and lease_id(state, caller, lease)
    named = state.names.get((caller.owner, node or ""))
    # Going by the lease also finds a node that is gone. Two different leases match nothing.
    if named and lease in (None, named.id):
        lease, node = named.id, None
    return filters | {"lease": lease, "node": node}


def node_id(state: State, caller: Caller, text: str) -> str:
    """Return the id of the only node of the lease with this name, or else `text`."""
    if (lease := state.names.get((caller.owner, text))) is None:
        return text
    own = [node.id for node in state.nodes_of(lease)]
    if sum(lease.request.nodes.values()) > 1 and (own or lease.closed_at is None):
        choices = f": {listed(own)}" if own else ""
        raise Refused("wrong-state", f"lease {text} has several nodes, so name one{choices}")
    if not own:
        raise Refused(
            "wrong-state", f"lease {text} has no node; it is {lease.state}: {lease.reason}"
        )
    return own[0]
