"""Keeping nodes for good, as clusters and stacks do: each is a lease that does not expire."""

from nodeyard import limits
from nodeyard.engine import leases
from nodeyard.engine.state import State
from nodeyard.model.records import Lease, LeaseState, Request, Site


def ask(
    state: State, kind: str, name: str, tenant: str, label: str, site: Site | None = None
) -> Lease:
    """Ask for a node for the cluster or stack `name`. Raises Refused if there can never be one."""
    # A time-out could fall while its node boots, and sets to work. A long wait is an alarm instead.
    request = Request(
        nodes={label: 1},
        priority=state.policy.usual_priority(tenant),
        queue_timeout=limits.DURATION_SECONDS,
        metadata={kind: name},
    )
    return leases.create(state, tenant, request, None, lasting=True, site=site)


def let_go(state: State, lease: Lease, reason: str) -> None:
    keeper = f"stack {lease.site.stack}" if lease.site else lease.tenant.replace(":", " ", 1)
    leases.close(state, lease, LeaseState.RELEASED, f"{keeper} let it go: {reason}")


def is_unsent(state: State, lease: Lease | None) -> bool:
    """Say whether there is surely no machine yet. One that boots may be at work."""
    if lease is None or lease.state is not LeaseState.PENDING:
        return False
    return not any(node.progress.is_sent for node in state.nodes_of(lease))


def long_wait(state: State, lease: Lease, since: float) -> str | None:
    """Return a complaint if a lease has waited for as long as any other may."""
    if state.now <= since + state.policy.queue_timeout:
        return None
    return f"is long in coming; see `nodeyard explain {lease.id}`"


def why_frozen(state: State) -> str | None:
    """Say why what is kept must stay as it is."""
    if not state.policy.lasting:
        return "this server lives inside one `nodeyard run`"
    for provider in state.providers.values():
        if provider.record.suspended:
            return f"provider {provider.name} is suspended, so the store may be behind"
    return None
