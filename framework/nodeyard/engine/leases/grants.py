"""Telling the driver which lease gets a ready node, and installing that lease's SSH keys."""

from nodeyard.engine.leases import launch
from nodeyard.engine.nodes import nodes
from nodeyard.engine.state import State
from nodeyard.engine.state.calls import Lane
from nodeyard.engine.state.timers import backoff
from nodeyard.model.records import Keys, Lease, Node, NodeState
from nodeyard.sdk import DriverError, RateLimited, Refusal

_TRIES = 4


def is_needed(state: State, lease: Lease, node: Node) -> bool:
    has_work = lease.request.ssh_keys or state.providers[node.provider].policy.assigns
    return bool(has_work) and node.keys is not Keys.INSTALLED


def request(state: State, node: Node) -> None:
    if node.keys is Keys.NONE:
        node.keys = Keys.SENT
        state.save_node(node)
    if state.statuses[node.id].instance and state.timers.when(nodes.retry(node)) is None:
        nodes.enqueue(state, node)


def granted(state: State, node: Node, error: DriverError | None) -> None:
    status, lease = state.statuses[node.id], state.open_lease(node)
    if node.state is not NodeState.READY or lease is None:
        return
    is_hung = state.providers[node.provider].is_checking(node.id)
    is_final = isinstance(error, Refusal) or status.tries + 1 >= _TRIES or is_hung
    if error is None:
        node.keys = Keys.INSTALLED
        state.save_node(node)
        state.dirty.mark_leases([lease.id])
    elif isinstance(error, RateLimited):
        request(state, node)
    elif is_final and not lease.kind.works_before_ready:  # a worker may be running jobs already
        what = "SSH keys were not installed" if lease.request.ssh_keys else "node was not assigned"
        launch.fail(state, node, DriverError(f"the lease's {what}: {error}"))
    else:
        nodes.set_reason(state, node, f"ready, but not yet assigned to its lease: {error}")
        status.tries += 1
        state.after(backoff(status.tries), nodes.retry(node), _retry, node)


def _retry(state: State, node: Node) -> None:
    if state.providers[node.provider].has_used_its_share(Lane.CHECK, state.owner(node)):
        # Its earlier calls still hang, so a new one would be dropped from the queue.
        state.after(backoff(state.statuses[node.id].tries), nodes.retry(node), _retry, node)
    else:
        request(state, node)
