"""A node's life cycle: the changes of state that every other concern is made of."""

from typing import Any

from nodeyard.engine import removal
from nodeyard.engine.calls import Lane, Remains
from nodeyard.engine.provider import Provider
from nodeyard.engine.state import State
from nodeyard.engine.timers import Slot
from nodeyard.model.records import Keys, Lease, Node, NodeState, Progress
from nodeyard.model.transitions import is_legal
from nodeyard.units import format_duration


def deadline(node: Node) -> Slot:
    """Return the slot of the timer that bounds the node's present state."""
    return ("deadline", node.id)


def retry(node: Node) -> Slot:
    return ("retry", node.id)


def note(state: State, node: Node, what: str, message: str, **details: Any) -> None:
    state.journal.note(f"node.{what}", message, details=details, **about(node))


def about(node: Node) -> dict[str, str | None]:
    return {"node": node.id, "lease": node.lease, "provider": node.provider, "label": node.label}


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


def enqueue(state: State, node: Node, lane: Lane) -> None:
    """Ask for the node's next call, unless one is under way."""
    if state.watches[node.id].call is None:
        provider = state.providers[node.provider]
        provider.queues[lane][state.owner(node)] = None
        if lane is Lane.LAUNCH:
            provider.queued_labels.add(node.label)


def book(state: State, provider: Provider, label: str, lease: Lease | None) -> Node:
    """Make the record of a new node. It counts against the limits from now on."""
    node = Node(
        id=state.issue_id("n"),
        label=label,
        provider=provider.name,
        state=NodeState.LAUNCHING,
        reason=f"wanted by lease {lease.id}" if lease else "wanted by the warm pool",
        cost=dict(provider.quota.costs[label]),
        recipe=provider.policy.labels[label].recipe,
        created_at=state.journal.wall,
    )
    if lease:
        attach(state, node, lease)
    else:
        state.save_node(node)
    note(state, node, node.state, node.reason)
    await_turn(state, node)
    return node


def await_turn(state: State, node: Node) -> None:
    """Queue a node whose launch has not been sent."""
    enqueue(state, node, Lane.LAUNCH)
    timeout = state.providers[node.provider].policy.launch_timeout
    state.after(timeout, deadline(node), delete, node, "no worker was free to launch it in time")


def attach(state: State, node: Node, lease: Lease) -> None:
    """Set a node aside for a pending lease."""
    node.lease, node.attempt = lease.id, lease.failures.get(node.provider, 0)
    if node.state is NodeState.READY:
        state.timers.cancel(deadline(node))
    state.save_node(node)


def detach(state: State, node: Node, reason: str) -> None:
    """Take a node from a lease that never became active."""
    if node.keys is not Keys.NONE:
        delete(state, node, f"{reason}, and its SSH keys are on the node")
    elif is_outdated(state, node):
        delete(state, node, reason)
    else:
        note(state, node, "spare", reason)
        node.lease, node.reason = None, reason
        state.save_node(node)
        watch_age(state, node)


def is_outdated(state: State, node: Node) -> bool:
    """Say whether the config would no longer make this node."""
    provider = state.providers[node.provider]
    label = provider.policy.labels.get(node.label)
    return not provider.in_service or label is None or label.recipe != node.recipe


def watch_age(state: State, node: Node) -> None:
    """Replace a warm node when it has been ready for `max-ready-age`."""
    if node.state is not NodeState.READY or node.lease:
        return
    pool = state.policy.pools.get(node.label)
    if pool is None or pool.max_ready_age is None:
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
    for code in ("stuck-delete", "unknown-lease"):
        state.journal.alarm(code, node.id, None, **about(node))
    note(state, node, "gone", reason)
    state.drop_node(node)


def _stop_work(state: State, node: Node) -> None:
    state.timers.cancel(deadline(node))
    state.timers.cancel(retry(node))
    queues, owner = state.providers[node.provider].queues, state.owner(node)
    for lane in (Lane.LAUNCH, Lane.CHECK):
        queues[lane].pop(owner, None)
