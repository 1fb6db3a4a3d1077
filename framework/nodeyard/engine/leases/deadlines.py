"""Restoring the deadlines of leases and holds after a restart, a stall or a config change.

Holders could not renew in the meantime, so they get a grace period. After a restart the time left
comes from the wall clock, which may have jumped, so it is clamped.
"""

from nodeyard.engine.leases import leases
from nodeyard.engine.nodes import holds, nodes
from nodeyard.engine.state import State
from nodeyard.model.records import Lease, LeaseState, Node


def resume_lease(state: State, lease: Lease) -> None:
    wall, slot = state.journal.wall, leases.deadline(lease)
    if lease.closed_at is not None:
        # A temporary server keeps an ended lease, to know who owns its held nodes.
        if state.policy.permanent or lease.id not in state.members:
            left = min(lease.closed_at - wall, 0.0) + leases.KEPT_SECONDS
            state.after(left, slot, State.drop_lease, lease)
    elif lease.unconfirmed or not state.serves(lease):
        return
    elif lease.state is LeaseState.PENDING:
        left = min(lease.created_at - wall, 0.0) + lease.queue_timeout
        state.after(max(left, leases.grace(lease.queue_timeout)), slot, leases.time_out, lease)
    else:
        left = min((lease.expires_at or wall) - wall, lease.ttl)
        leases.expire_in(state, lease, max(left, leases.grace(lease.ttl)))
        leases.resume_end(state, lease)


def resume_hold(state: State, node: Node) -> None:
    assert node.hold
    lease = state.leases.get(node.lease or "")
    if not node.hold.unconfirmed and (state.policy.permanent or (lease and state.serves(lease))):
        left = max(holds.time_left(state, node), leases.grace(node.hold.duration))
        holds.end_in(state, node, left)


def extend_after_stall(state: State) -> None:
    """Give holders time to renew, since they could not while this process was stalled."""
    for lease in state.leases.values():
        _postpone(state, lease, leases.grace(lease.ttl))
    for node in state.nodes.values():
        if node.hold and state.timers.when(nodes.deadline(node)) is not None:
            resume_hold(state, node)


def extend_for_removed_tenants(state: State, seconds: float) -> None:
    """Extend the leases of tenants that left the config, in case that was a mistake."""
    for lease in state.leases.values() if state.policy.tenants else ():
        if state.tenant_was_removed(lease):
            _postpone(state, lease, seconds + leases.grace(lease.ttl))


def _postpone(state: State, lease: Lease, seconds: float) -> None:
    if lease.closed_at is None and lease.state is not LeaseState.PENDING:
        due = state.timers.when(leases.deadline(lease))
        if due is not None and due < state.now + seconds:
            leases.expire_in(state, lease, seconds)
