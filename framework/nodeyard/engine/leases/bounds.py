"""The bounds that keep one tenant's leases from using up the server's queue or its memory."""

from nodeyard.engine.state import State
from nodeyard.engine.state.errors import Refused
from nodeyard.engine.state.lease_queue import Shape
from nodeyard.engine.state.tenant_leases import size_of
from nodeyard.model.records import LeaseState, Request
from nodeyard.util import limits
from nodeyard.util.units import format_duration, format_size

# An upgrade can leave a tenant far past a bound, and one commit should not drop all of that.
_DROPPED_AT_ONCE = 1_000


def refuse_if_queue_is_full(state: State, user_tenant: str | None, count: int = 1) -> None:
    """Refuse `count` more pending leases. `user_tenant` is None unless a user asks for them."""
    if state.lease_counts[LeaseState.PENDING] + count > limits.PENDING_LEASES:
        raise _full(f"{limits.PENDING_LEASES:,} pending leases")
    pending = state.leases_of[user_tenant].counts[LeaseState.PENDING] if user_tenant else 0
    if user_tenant and pending + count > limits.PENDING_OF_TENANT:
        raise _full(f"{limits.PENDING_OF_TENANT:,} pending leases of one tenant")


def refuse_if_past_a_bound(state: State, tenant: str, request: Request, shape: Shape) -> None:
    """Check a user's request against the bounds of its tenant."""
    longest = state.policy.longest_queue_timeout(tenant)
    if request.queue_timeout and request.queue_timeout > longest:
        raise Refused(
            "tenant-limit",
            f"a queue timeout of {format_duration(request.queue_timeout)} is too long: the "
            f"`longest-queue-timeout` of tenant {tenant} is {format_duration(longest)}",
        )
    queue = state.queue.tenants.get(tenant)
    if queue and len(queue.lines) >= limits.SHAPES_OF_TENANT and shape not in queue.lines:
        raise _full(f"{limits.SHAPES_OF_TENANT:,} different waiting requests of one tenant")
    size = size_of(request)
    if size and state.leases_of[tenant].open_bytes + size > limits.OPEN_LEASE_BYTES:
        raise Refused(
            "tenant-limit",
            f"the metadata and SSH keys of the open leases of tenant {tenant} would take more "
            f"than {format_size(limits.OPEN_LEASE_BYTES)}; release some, or send less",
        )


def _full(limit: str) -> Refused:
    return Refused("queue-full", f"the limit of {limit} has been reached; try again later")


def has_too_many_ended(state: State, tenant: str) -> bool:
    own = state.leases_of[tenant]
    return len(own.ended) > limits.ENDED_LEASES or own.ended_bytes > limits.ENDED_LEASE_BYTES


def drop_oldest_ended(state: State, tenant: str) -> None:
    own = state.leases_of[tenant]
    for _ in range(min(len(own.ended), _DROPPED_AT_ONCE)):
        if not has_too_many_ended(state, tenant):
            return
        lease_id = next(iter(own.ended))
        if lease_id in state.members:  # it says who may use its held nodes
            own.ended.move_to_end(lease_id)
        else:
            state.drop_lease(state.leases[lease_id])
    if has_too_many_ended(state, tenant):
        state.after(1.0, ("ended", tenant), drop_oldest_ended, tenant)
