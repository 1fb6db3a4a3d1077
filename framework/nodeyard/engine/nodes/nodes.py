"""A node's life cycle: the state changes that the rest of the engine builds on."""

import bisect
import math
from typing import Any

from nodeyard.engine.nodes import deletion
from nodeyard.engine.state import State
from nodeyard.engine.state.calls import Lane, ObservedResources
from nodeyard.engine.state.hosts import Health
from nodeyard.engine.state.provider import Provider
from nodeyard.engine.state.timers import Slot
from nodeyard.engine.state.variants import LabelVariant
from nodeyard.model.image_records import UploadState
from nodeyard.model.records import Lease, LeaseState, Node, NodeState, Progress
from nodeyard.model.transitions import is_legal
from nodeyard.placement.problem import Booking
from nodeyard.util.units import format_duration


def deadline(node: Node) -> Slot:
    """Return the timer slot for the deadline of the node's current state."""
    return ("deadline", node.id)


def retry(node: Node) -> Slot:
    return ("retry", node.id)


def note(state: State, node: Node, what: str, message: str, **details: Any) -> None:
    state.journal.note(f"node.{what}", message, details=details, **about(node))


def about(node: Node) -> dict[str, str | None]:
    return {
        "node": node.id,
        "lease": node.lease,
        "provider": node.provider,
        "label": node.label,
        "tenant": node.tenant,
    }


def move(state: State, node: Node, target: NodeState, reason: str, **details: Any) -> None:
    if not is_legal(node.state, target):
        raise AssertionError(f"node {node.id} cannot go from {node.state} to {target}")
    node.state, node.reason = target, reason
    _stop_work(state, node)
    state.save_node(node)
    note(state, node, target, reason, **details)


def set_reason(state: State, node: Node, reason: str) -> None:
    if node.reason != reason:
        node.reason = reason
        state.save_node(node)


def enqueue(state: State, node: Node) -> None:
    """Queue the node's next driver call, unless one is running."""
    if state.statuses[node.id].call is not None:
        return
    provider = state.providers[node.provider]
    if node.progress is Progress.CREATED:
        provider.queues[Lane.CHECK].put(state.owner(node), node.tenant)
    elif node.bespoke and node.booking and provider.hosts.must_wait(node.id):
        provider.launches.remove(node)
        provider.hosts.waiting[node.id] = None
        set_reason(state, node, f"waiting for nodes to leave host {node.booking.host}")
    else:
        provider.hosts.waiting.pop(node.id, None)
        provider.launches.put(node, state.open_lease(node))


def book(
    state: State,
    provider: Provider,
    label: str,
    variant: LabelVariant,
    zone: str | None,
    lease: Lease | None,
    booking: Booking | None,
) -> Node:
    """Create the record of a new node. It counts against the limits from now on."""
    upload = state.uploads[lease.checks] if lease and lease.checks else provider.upload_for(label)
    if lease and lease.site:
        booking = lease.site.booking
        state.book_host(lease, needed=False)
    if booking:
        zone = zone_of(provider, booking)
    node = Node(
        id=state.issue_id("n"),
        label=label,
        provider=provider.name,
        zone=zone,
        upload=upload.id if upload else None,
        image=upload.version if upload else None,
        state=NodeState.LAUNCHING,
        reason=f"wanted by lease {lease.id}" if lease else "wanted by the warm pool",
        cost=variant.cost,
        variant=variant.name,
        price=variant.price,
        recipe=provider.policy.labels[label].recipe,
        created_at=state.journal.wall,
        booking=booking,
        bespoke=bool(lease and lease.site),
    )
    if lease:
        attach(state, node, lease)
    else:
        state.save_node(node)
    note(state, node, node.state, node.reason)
    queue_launch(state, node)
    return node


def zone_of(provider: Provider, booking: Booking) -> str | None:
    """Return the host's zone, if the driver launches by zones."""
    known = provider.hosts.by_name.get(booking.host)
    return known.seen.host.zone if known and known.seen.host.zone in provider.zones else None


def queue_launch(state: State, node: Node) -> None:
    """Queue a node whose launch has not been sent."""
    enqueue(state, node)
    provider = state.providers[node.provider]
    timeout = provider.policy.launch_timeout
    state.after(timeout, deadline(node), _queue_timed_out, node, provider.rate_limited_total)


def _queue_timed_out(state: State, node: Node, rate_limited_mark: float) -> None:
    provider = state.providers[node.provider]
    if (paused := provider.rate_limited_total - rate_limited_mark) > 0:
        state.after(paused, deadline(node), _queue_timed_out, node, provider.rate_limited_total)
    elif park(state, node):
        queue_launch(state, node)
    else:
        delete(state, node, "it waited in the launch queue for longer than launch-timeout")


def attach(state: State, node: Node, lease: Lease) -> None:
    """Assign a node to a pending lease."""
    counts = lease.attempts.get(_attempts_key(node))
    node.lease, node.tenant, node.attempt = lease.id, lease.tenant, counts.pop() if counts else 0
    if node.attempt:
        state.journal.save(lease)
    if node.state is NodeState.READY:
        state.timers.cancel(deadline(node))
        state.statuses[node.id].probed_at = -math.inf
    _requeue(state, node)
    state.save_node(node)


def detach(state: State, node: Node, reason: str) -> None:
    """Take a node from a lease that never became active."""
    if node.is_tied_to_lease and _may_delete(state, node):
        suffix = "" if node.bespoke else ", and the node was assigned to it"
        delete(state, node, reason + suffix)
        return
    note(state, node, "spare", reason)
    _save_attempt_count(state, node)
    # Only the event gets `reason`, which names a lease that must stay hidden from the next holder.
    node.lease, node.tenant, node.reason = None, None, "its lease no longer needs it"
    _requeue(state, node)
    state.save_node(node)
    _review_unused(state, node)


def detach_siblings(state: State, node: Node, reason: str) -> None:
    """Detach the lease's other nodes on this node's provider, so that the lease can start over."""
    lease = state.open_lease(node)
    for other in state.nodes_of(lease) if lease else ():
        if other is not node and other.provider == node.provider:
            detach(state, other, reason)


def park(state: State, node: Node) -> bool:
    """If the node may not be deleted yet, detach it from its lease and return True."""
    if _may_delete(state, node):
        return False
    if node.lease:
        detach(state, node, "it is kept until its provider answers")
    return True


def _attempts_key(node: Node) -> str:
    return f"{node.provider}/{node.label}"


def _save_attempt_count(state: State, node: Node) -> None:
    """Save the node's count of failed attempts on its lease, for its replacement to inherit."""
    lease = state.open_lease(node)
    if lease and lease.state is LeaseState.PENDING and node.attempt:
        bisect.insort(lease.attempts.setdefault(_attempts_key(node), []), node.attempt)
        state.journal.save(lease)
    node.attempt = 0


def _requeue(state: State, node: Node) -> None:
    if node in state.providers[node.provider].launches:
        enqueue(state, node)


def review_unused(state: State, provider: Provider) -> None:
    """Apply the config to the provider's nodes that have no holder yet."""
    for node in list(provider.nodes.values()):
        if node.state.is_unused:
            _review_unused(state, node)


def _review_unused(state: State, node: Node) -> None:
    if _may_delete(state, node) and (cause := _why_unwanted(state, node)):
        delete(state, node, cause)
    elif node.bespoke:
        _requeue(state, node)  # after a restart it was queued before its host was known
    else:
        start_age_timer(state, node)


def _why_unwanted(state: State, node: Node) -> str | None:
    if node.is_tied_to_lease and not node.lease:
        if node.bespoke:
            return "it was dedicated to a stack and cannot be reused"
        return "it was assigned to an earlier lease"
    if _is_outdated(state, node):
        return "it no longer matches the config"
    return _why_host_is_unusable(state, node)


def _why_host_is_unusable(state: State, node: Node) -> str | None:
    """Say why an unused node must leave its host. Stack members are left to their stack."""
    provider, lease = state.providers[node.provider], state.open_lease(node)
    known = provider.hosts.by_name.get(node.booking.host) if node.booking else None
    if known is None or node.bespoke:
        return None
    name = known.seen.host.name
    may_stay = known.health is not Health.DEAD or (lease and lease.kind.works_before_ready)
    if lease and node.progress.is_sent and may_stay:
        return None
    if closed := provider.hosts.why_closed(name):
        return f"its host {name} is {closed}"
    is_exclusive = provider.hosts.is_exclusive(name)
    return f"its host {name} is kept for an exclusive group" if is_exclusive else None


def _may_delete(state: State, node: Node) -> bool:
    """Say whether a node stored as unused really is. See reconcile/restore_guard.py."""
    return not state.is_inherited(node) or state.is_verified(state.providers[node.provider])


def _is_outdated(state: State, node: Node) -> bool:
    """Say whether the config would no longer make this node."""
    provider = state.providers[node.provider]
    label, lease = provider.policy.labels.get(node.label), state.open_lease(node)
    if node.progress.is_sent and lease and lease.kind.works_before_ready:
        return False  # a cluster worker can join, and take jobs, before it is ready
    if provider.zones and node.zone not in provider.zones and not node.bespoke:
        return True
    if not provider.in_service or label is None or label.recipe != node.recipe:
        return True
    if node.upload is None or (lease and lease.kind.tests_image):
        return False
    upload = state.uploads.get(node.upload)
    return not (label.image and upload and upload.state is UploadState.READY)


def start_age_timer(state: State, node: Node) -> None:
    """Replace a warm node when it has been ready for `max-ready-age`."""
    if node.state is not NodeState.READY or node.lease:
        return
    pool = state.policy.pools.get(node.label)
    if pool is None or pool.max_ready_age is None or not _may_delete(state, node):
        state.timers.cancel(deadline(node))
        return
    left = state.statuses[node.id].ready_since + pool.max_ready_age - state.now
    reason = f"it was ready for its max-ready-age of {format_duration(pool.max_ready_age)}"
    state.after(left, deadline(node), delete, node, reason)


def delete(state: State, node: Node, reason: str) -> None:
    """Start deleting a node. This cannot be undone."""
    if node.state is NodeState.DELETING:
        return
    node.hold = None
    _save_attempt_count(state, node)
    move(state, node, NodeState.DELETING, reason)
    status, provider = state.statuses[node.id], state.providers[node.provider]
    may_exist = node.progress.is_sent or provider.policy.has_resources or status.call
    if node.progress is Progress.BOOKED or not may_exist:
        retire(state, node, "it was never launched")
        return
    provider.polling.last_activity = state.now
    start_delete_deadline(state, node)
    if status.instance:
        deletion.request(state, provider, state.owner(node), ObservedResources([status.instance]))


def start_delete_deadline(state: State, node: Node) -> None:
    timeout = state.providers[node.provider].policy.delete_timeout
    state.after(timeout, deadline(node), _deletion_overdue, node)


def _deletion_overdue(state: State, node: Node) -> None:
    provider = state.providers[node.provider]
    state.statuses[node.id].stuck = True
    state.index_node(node)
    attempt = provider.removals.get(state.owner(node))
    cause = (attempt and attempt.error) or provider.condition()[1] or "the provider still has it"
    timeout = format_duration(provider.policy.delete_timeout)
    message = f"node {node.id} on {provider.name} is not gone after {timeout}: {cause}"
    state.journal.alarm("stuck-delete", node.id, message, **about(node))


def retire(state: State, node: Node, reason: str) -> None:
    """Drop the record. Anything that is later seen with the node's tags is a leak."""
    _stop_work(state, node)
    provider = state.providers[node.provider]
    deletion.cancel(provider, state.owner(node))
    for code in ("stuck-delete", "stuck-move", "unknown-lease"):
        state.journal.alarm(code, node.id, None, **about(node))
    seen = state.statuses[node.id].instance
    if instance_id := seen.id if seen else node.instance_id:
        state.hooks.instance_leaving(state, node.label, instance_id)
    note(state, node, "gone", reason)
    state.drop_node(node)


def _stop_work(state: State, node: Node) -> None:
    state.timers.cancel(deadline(node))
    state.timers.cancel(retry(node))
    provider = state.providers[node.provider]
    provider.launches.remove(node)
    provider.hosts.waiting.pop(node.id, None)
    provider.queues[Lane.CHECK].remove(state.owner(node))
