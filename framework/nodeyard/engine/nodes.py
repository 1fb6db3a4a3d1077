"""A node's life cycle: the changes of state that every other concern is made of."""

import bisect
from typing import Any

from nodeyard.engine import removal
from nodeyard.engine.calls import Lane, Remains
from nodeyard.engine.clusters import departed
from nodeyard.engine.hosts.fleet import Health
from nodeyard.engine.provider import Provider
from nodeyard.engine.state import State
from nodeyard.engine.timers import Slot
from nodeyard.model.records import Lease, LeaseState, Node, NodeState, Progress, UploadState
from nodeyard.model.transitions import is_legal
from nodeyard.placement.problem import Booking
from nodeyard.units import format_duration


def deadline(node: Node) -> Slot:
    """Return the slot of the timer that bounds the node's present state."""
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
    """Ask for the node's next call, unless one is under way."""
    if state.watches[node.id].call is not None:
        return
    provider = state.providers[node.provider]
    if node.progress is Progress.CREATED:
        provider.queues[Lane.CHECK][state.owner(node)] = None
    elif node.bespoke and node.booking and provider.fleet.must_wait(node.id):
        provider.launches.remove(node)
        provider.fleet.waiting[node.id] = None
        set_reason(state, node, f"waiting for nodes to leave host {node.booking.host}")
    else:
        provider.fleet.waiting.pop(node.id, None)
        provider.launches.put(node, state.open_lease(node))


def book(
    state: State,
    provider: Provider,
    label: str,
    zone: str | None,
    lease: Lease | None,
    booking: Booking | None,
) -> Node:
    """Make the record of a new node. It counts against the limits from now on."""
    upload = state.uploads[lease.checks] if lease and lease.checks else provider.upload_for(label)
    if lease and lease.site:
        booking = lease.site.booking
        state.keep_room(lease, needed=False)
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
        cost=provider.quota.costs[label],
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
    await_turn(state, node)
    return node


def zone_of(provider: Provider, booking: Booking) -> str | None:
    """Return the host's zone, if the driver launches by zones."""
    known = provider.fleet.hosts.get(booking.host)
    return known.seen.host.zone if known and known.seen.host.zone in provider.zones else None


def await_turn(state: State, node: Node) -> None:
    """Queue a node whose launch has not been sent."""
    enqueue(state, node)
    provider = state.providers[node.provider]
    timeout = provider.policy.launch_timeout
    state.after(timeout, deadline(node), _no_turn, node, provider.quiet_total)


def _no_turn(state: State, node: Node, quiet_mark: float) -> None:
    provider = state.providers[node.provider]
    if (paused := provider.quiet_total - quiet_mark) > 0:
        state.after(paused, deadline(node), _no_turn, node, provider.quiet_total)
    elif park(state, node):
        await_turn(state, node)
    else:
        delete(state, node, "its turn to launch did not come in time")


def attach(state: State, node: Node, lease: Lease) -> None:
    """Set a node aside for a pending lease."""
    owed = lease.attempts.get(_attempts_key(node))
    node.lease, node.tenant, node.attempt = lease.id, lease.tenant, owed.pop() if owed else 0
    if node.attempt:
        state.journal.save(lease)
    if node.state is NodeState.READY:
        state.timers.cancel(deadline(node))
    _rerank(state, node)
    state.save_node(node)


def detach(state: State, node: Node, reason: str) -> None:
    """Take a node from a lease that never became active."""
    if node.is_marked and _may_go(state, node):
        delete(
            state, node, reason if node.bespoke else f"{reason}, and its SSH keys are on the node"
        )
        return
    note(state, node, "spare", reason)
    _pass_attempt_on(state, node)
    # The event has the reason, which names a lease that the next holder may not see.
    node.lease, node.tenant, node.reason = None, None, "the lease that wanted it went on without it"
    _rerank(state, node)
    state.save_node(node)
    _review_unused(state, node)


def detach_companions(state: State, node: Node, reason: str) -> None:
    """Take from the node's lease its other nodes on that provider, so that it can start over."""
    lease = state.open_lease(node)
    for other in state.nodes_of(lease) if lease else ():
        if other is not node and other.provider == node.provider:
            detach(state, other, reason)


def park(state: State, node: Node) -> bool:
    """Keep an unused node that may not go yet, and let its lease go on without it."""
    if _may_go(state, node):
        return False
    if node.lease:
        detach(state, node, "it is kept until its provider answers")
    return True


def _attempts_key(node: Node) -> str:
    return f"{node.provider}/{node.label}"


def _pass_attempt_on(state: State, node: Node) -> None:
    """Leave the node's count of failures to the one that will take its place."""
    lease = state.open_lease(node)
    if lease and lease.state is LeaseState.PENDING and node.attempt:
        bisect.insort(lease.attempts.setdefault(_attempts_key(node), []), node.attempt)
        state.journal.save(lease)
    node.attempt = 0


def _rerank(state: State, node: Node) -> None:
    if node in state.providers[node.provider].launches:
        enqueue(state, node)


def review_unused(state: State, provider: Provider) -> None:
    """Apply the config to the provider's nodes that have no holder yet."""
    for node in list(provider.nodes.values()):
        if node.state.is_unused:
            _review_unused(state, node)


def _review_unused(state: State, node: Node) -> None:
    if _may_go(state, node) and node.is_marked and not node.lease:
        was = (
            "it was made for a stack"
            if node.bespoke
            else "an earlier lease's SSH keys may be on it"
        )
        delete(state, node, was)
    elif _may_go(state, node) and _is_outdated(state, node):
        delete(state, node, "the config no longer makes such a node")
    elif _may_go(state, node) and (cause := _why_not_there(state, node)):
        delete(state, node, cause)
    elif node.bespoke:
        _rerank(state, node)  # at a start it was queued before its host was known
    else:
        watch_age(state, node)


def _why_not_there(state: State, node: Node) -> str | None:
    """Say why an unused node must give up its host. A stack sees to its own members."""
    provider, lease = state.providers[node.provider], state.open_lease(node)
    known = provider.fleet.hosts.get(node.booking.host) if node.booking else None
    if known is None or node.bespoke:
        return None
    name = known.seen.host.name
    spared = known.health is not Health.DEAD or (lease and lease.is_a_workers)
    if lease and node.progress.is_sent and spared:
        return None
    closed = provider.fleet.why_closed(name)
    closed = closed or (
        "kept for an exclusive group" if provider.fleet.is_exclusive(name) else None
    )
    return closed and f"its host {name} is {closed}"


def _may_go(state: State, node: Node) -> bool:
    """Say whether an unused node is surely unused. See restores.py."""
    return not state.is_inherited(node) or state.is_vetted(state.providers[node.provider])


def _is_outdated(state: State, node: Node) -> bool:
    """Say whether the config would no longer make this node."""
    provider = state.providers[node.provider]
    label, lease = provider.policy.labels.get(node.label), state.open_lease(node)
    if node.progress.is_sent and lease and lease.is_a_workers:
        return False  # a worker can join, and take work, before it is ready
    if provider.zones and node.zone not in provider.zones and not node.bespoke:
        return True
    if not provider.in_service or label is None or label.recipe != node.recipe:
        return True
    if node.upload is None or (lease and lease.checks):
        return False
    upload = state.uploads.get(node.upload)
    return not (label.image and upload and upload.state is UploadState.READY)


def watch_age(state: State, node: Node) -> None:
    """Replace a warm node when it has been ready for `max-ready-age`."""
    if node.state is not NodeState.READY or node.lease:
        return
    pool = state.policy.pools.get(node.label)
    if pool is None or pool.max_ready_age is None or not _may_go(state, node):
        state.timers.cancel(deadline(node))
        return
    left = state.watches[node.id].ready_since + pool.max_ready_age - state.now
    reason = f"it was ready for its max-ready-age of {format_duration(pool.max_ready_age)}"
    state.after(left, deadline(node), delete, node, reason)


def delete(state: State, node: Node, reason: str) -> None:
    """Start deleting a node. There is no way back."""
    if node.state is NodeState.DELETING:
        return
    node.hold = None
    _pass_attempt_on(state, node)
    move(state, node, NodeState.DELETING, reason)
    watch, provider = state.watches[node.id], state.providers[node.provider]
    if node.progress is Progress.BOOKED or (
        node.progress is Progress.PREPARING and not provider.policy.has_resources and not watch.call
    ):
        retire(state, node, "it was never launched")
        return
    provider.polling.stirred = state.now
    watch_deletion(state, node)
    if watch.instance:
        removal.request(state, provider, state.owner(node), Remains([watch.instance]))


def watch_deletion(state: State, node: Node) -> None:
    timeout = state.providers[node.provider].policy.delete_timeout
    state.after(timeout, deadline(node), _deletion_overdue, node)


def _deletion_overdue(state: State, node: Node) -> None:
    provider = state.providers[node.provider]
    state.watches[node.id].stuck = True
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
    removal.cancel(provider, state.owner(node))
    for code in ("stuck-delete", "stuck-move", "unknown-lease"):
        state.journal.alarm(code, node.id, None, **about(node))
    seen = state.watches[node.id].instance
    if instance_id := seen.id if seen else node.instance_id:
        departed.note(state, node.label, instance_id)
    note(state, node, "gone", reason)
    state.drop_node(node)


def _stop_work(state: State, node: Node) -> None:
    state.timers.cancel(deadline(node))
    state.timers.cancel(retry(node))
    provider = state.providers[node.provider]
    provider.launches.remove(node)
    provider.fleet.waiting.pop(node.id, None)
    provider.queues[Lane.CHECK].pop(state.owner(node), None)
