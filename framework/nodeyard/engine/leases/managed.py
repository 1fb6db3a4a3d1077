"""Managed leases: the single-node leases that clusters and stacks hold, which never expire."""

from nodeyard.engine.leases import leases
from nodeyard.engine.state import State
from nodeyard.model.records import Lease, LeaseState, Request, Site
from nodeyard.util import limits


def ask(
    state: State, kind: str, name: str, tenant: str, label: str, site: Site | None = None
) -> Lease:
    """Ask for a node for the cluster or stack `name`. Raises Refused if there can never be one."""
    # A queue time-out could delete a node that already runs jobs, so a long wait is an alarm.
    request = Request(
        nodes={label: 1},
        priority=state.policy.usual_priority(tenant),
        queue_timeout=limits.DURATION_SECONDS,
        metadata={kind: name},
    )
    return leases.create(state, tenant, request, None, managed=True, site=site)


def release(state: State, lease: Lease, reason: str) -> None:
    owner = f"stack {lease.site.stack}" if lease.site else lease.tenant.replace(":", " ", 1)
    leases.close(state, lease, LeaseState.RELEASED, f"released by {owner}: {reason}")


def is_unsent(state: State, lease: Lease | None) -> bool:
    """Say whether no launch has been sent for the lease, so that no machine can be running jobs."""
    if lease is None or lease.state is not LeaseState.PENDING:
        return False
    return not any(node.progress.is_sent for node in state.nodes_of(lease))


def long_wait(state: State, lease: Lease, since: float) -> str | None:
    """Return alarm text if the lease has waited longer than the default queue time-out."""
    if state.now <= since + state.policy.queue_timeout:
        return None
    return f"is taking a long time to start; see `nodeyard explain {lease.id}`"


def why_frozen(state: State) -> str | None:
    """Say why clusters and stacks may not be changed now, or return None."""
    if not state.policy.permanent:
        return "this is a temporary server, started by `nodeyard run`"
    if state.unconfirmed_managed:
        return "the store comes from a backup, and waits for `nodeyard store confirm`"
    for provider in state.providers.values():
        if provider.record.suspended:
            return f"provider {provider.name} is suspended, so the store may be out of date"
    return None
