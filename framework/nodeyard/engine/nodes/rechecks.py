"""Probing ready nodes again, because a machine can hang while its provider lists it as running.

Warm nodes take turns, and a node is probed once more before its lease gets it. A node that has a
holder is never probed.
"""

from nodeyard.engine.nodes import nodes
from nodeyard.engine.state import State
from nodeyard.engine.state.calls import Lane, Probe
from nodeyard.engine.state.provider import Provider
from nodeyard.model.records import Node, NodeState
from nodeyard.sdk import DriverError, RateLimited
from nodeyard.sdk.errors import DefaultKeysRefused

_PERIOD_SECONDS = 60.0
# The least time between two nodes' turns. It bounds the cost of a pool of any size.
_TURN_SECONDS = 1.0
_RETRY_SECONDS, _LEASE_RETRY_SECONDS = 10.0, 2.0
_TRIES, _LEASE_TRIES = 3, 2
# A lease's node needs no new probe if it passed one this shortly before the last node was ready.
_FRESH_SECONDS = 30.0
# While no probe passes, the fault may be in our own network, so nodes are replaced only this often.
_OUTAGE_SECONDS = 120.0


def take_turn(state: State, provider: Provider) -> None:
    """Probe the warm node that has waited longest if it is due, or else set a timer for it."""
    if not (provider.policy.probes and provider.warm):
        return
    busy = len(provider.running[Lane.CHECK]) + len(provider.queues[Lane.CHECK])
    if 2 * busy >= provider.workers(Lane.CHECK):
        return  # leases need the other workers, and the end of any call brings us here again
    slot = ("recheck", provider.name)
    while True:
        node_id, last = next(iter(provider.warm.items()))
        if not state.is_due(slot, max(last + _PERIOD_SECONDS, provider.last_turn + _TURN_SECONDS)):
            return
        provider.last_turn = provider.warm[node_id] = state.now
        provider.warm.move_to_end(node_id)
        if _can_probe(state, node := provider.nodes[node_id]):
            # A timer, because a failure leaves work that this batch is too far along to do.
            state.after(0, nodes.retry(node), _probe, node)


def needed_for(state: State, own: list[Node]) -> list[Node]:
    """Return the ready nodes of a lease that must pass a probe before it becomes active."""
    fresh = max(state.statuses[node.id].ready_since for node in own) - _FRESH_SECONDS

    def is_needed(node: Node) -> bool:
        status, policy = state.statuses[node.id], state.providers[node.provider].policy
        is_stale = policy.probes_before_lease and status.probed_at < fresh
        is_in_doubt = is_stale or status.failed_probes > 0
        return isinstance(status.call, Probe) or (is_in_doubt and _can_probe(state, node))

    return list(filter(is_needed, own))


def request(state: State, node: Node) -> None:
    """Have a ready node probed, unless that has been asked for already."""
    if _can_probe(state, node) and state.timers.when(nodes.retry(node)) is None:
        _probe(state, node)


def _can_probe(state: State, node: Node) -> bool:
    """Say whether a probe tells anything, and the node could be deleted for failing it."""
    policy, lease = state.providers[node.provider].policy, state.open_lease(node)
    has_ssh = node.connection is not None and node.connection.type == "ssh"
    may_have_jobs = lease is not None and lease.kind.works_before_ready
    return policy.probes and (policy.has_own_probe or has_ssh) and not may_have_jobs


def _probe(state: State, node: Node) -> None:
    status, provider = state.statuses[node.id], state.providers[node.provider]
    if not _can_probe(state, node):
        state.dirty.mark_leases([node.lease])
    elif status.call is None and provider.has_used_its_share(Lane.CHECK, state.owner(node)):
        _failed(state, node, "an earlier probe has not returned")
    elif status.instance:
        nodes.enqueue(state, node)
        # The result cancels this timer. It fires if the call had to wait or was never made.
        state.after(_RETRY_SECONDS, nodes.retry(node), _probe, node)


def probed(state: State, node: Node, result: bool | DriverError) -> None:
    status, provider = state.statuses[node.id], state.providers[node.provider]
    if node.state is not NodeState.READY:
        return
    state.timers.cancel(nodes.retry(node))
    has_no_key = isinstance(result, DefaultKeysRefused) and not provider.has_passed_probe(node)
    if result is True or has_no_key:
        if status.failed_probes:
            nodes.set_reason(state, node, "it passes its probe again")
        note_pass(state, node)
    elif isinstance(result, RateLimited):
        request(state, node)
    elif _can_probe(state, node):
        _failed(state, node, str(result or "it does not answer"))
    if node.lease:
        # Wait for the last node's probe, or a large lease is reviewed once for each of its nodes.
        last = next(reversed(state.members[node.lease].values()))
        if last is node or not _awaits_probe(state, last):
            state.dirty.mark_leases([node.lease])


def _awaits_probe(state: State, node: Node) -> bool:
    is_queued = state.owner(node) in state.providers[node.provider].queues[Lane.CHECK]
    is_asked = is_queued or isinstance(state.statuses[node.id].call, Probe)
    return is_asked and node.state is NodeState.READY


def note_pass(state: State, node: Node) -> None:
    status = state.statuses[node.id]
    status.failed_probes = 0
    status.probed_at = state.providers[node.provider].last_probe_passed = state.now


def _failed(state: State, node: Node, cause: str) -> None:
    status, provider = state.statuses[node.id], state.providers[node.provider]
    if not status.failed_probes:
        status.first_failed_probe = state.now
    status.failed_probes += 1
    has_tries_left = status.failed_probes < (_LEASE_TRIES if node.lease else _TRIES)
    if not has_tries_left and _may_replace(state, provider, node):
        provider.last_replacement = state.now
        nodes.delete(state, node, f"it no longer passes its probe: {cause}")
        return
    nodes.set_reason(state, node, f"it failed its last probe: {cause}")
    if has_tries_left or node.lease:  # any other node waits for its next turn
        wait = _LEASE_RETRY_SECONDS if has_tries_left and node.lease else _RETRY_SECONDS
        state.after(wait, nodes.retry(node), _probe, node)


def _may_replace(state: State, provider: Provider, node: Node) -> bool:
    if not state.is_verified(provider) or provider.record.suspended:
        return False
    others_answer = provider.last_probe_passed > state.statuses[node.id].first_failed_probe
    is_first = provider.last_probe_passed > provider.last_replacement
    return others_answer or is_first or state.now >= provider.last_replacement + _OUTAGE_SECONDS
