"""Starting driver calls within each provider's workers, and routing what they return."""

from typing import Any

from nodeyard.engine import launching, listing, nodes, polling, removal
from nodeyard.engine.calls import (
    Call,
    Check,
    Grant,
    Lane,
    Launch,
    NodeCall,
    Observe,
    Prepare,
    Remove,
)
from nodeyard.engine.ledger import charges
from nodeyard.engine.provider import Provider
from nodeyard.engine.state import State
from nodeyard.sdk import RateLimited, add
from nodeyard.sdk.errors import TimedOut
from nodeyard.units import format_duration

# A driver that keeps its deadline answers before the engine gives up on it.
SLACK = 5.0


def withdraw_barred(state: State, provider: Provider) -> None:
    """Give up the queued launches that may no longer start, so that their leases can move on."""
    queue = provider.queues[Lane.LAUNCH]
    if not queue:
        return
    bars = {label: bar for label in provider.queued_labels if (bar := provider.bar(label))}
    over = {key: -room for key, room in provider.ledger.room().items() if room < 0}
    if not bars and not over:
        return
    for owner in list(reversed(queue)):
        node = provider.nodes[owner.node]
        taken = charges(node.label, node.cost)
        if node.label in bars:
            nodes.delete(state, node, f"{provider.name} cannot launch it now: {bars[node.label]}")
        elif any(taken.get(key) and excess > 0 for key, excess in over.items()):
            nodes.delete(state, node, f"{provider.name} no longer has room for it")
            if node.id not in provider.nodes:
                over = add(over, {key: -amount for key, amount in taken.items() if key in over})
    provider.queued_labels = {provider.nodes[owner.node].label for owner in queue}


def start_calls(state: State, provider: Provider) -> None:
    if not provider.configured or provider.quiet_until is not None:
        return
    lanes = [Lane.DELETE, Lane.CHECK]
    if provider.quota_wanted_after is None:
        lanes.append(Lane.LAUNCH)
    for lane in lanes:
        queue = provider.queues[lane]
        while queue and len(provider.running[lane]) < provider.width(lane):
            owner, _ = queue.popitem(last=False)
            if lane is not Lane.DELETE:
                _start(state, launching.next_call(state, provider, provider.nodes[owner.node]))
            elif remove := removal.next_call(provider, owner):
                _start(state, remove)
    if observe := polling.next_call(state, provider):
        _start(state, observe)


def _start(state: State, call: Call) -> None:
    state.last_call += 1
    call.number, call.started = state.last_call, state.now
    track(state, call)
    state.journal.batch.calls.append(call)


def track(state: State, call: Call) -> None:
    """Count a call as under way."""
    provider = state.providers[call.provider]
    provider.running[call.lane].add(call)
    if isinstance(call, NodeCall) and (watch := state.watches.get(call.owner.node)):
        watch.call = call
    left = call.started + provider.policy.call_timeout + SLACK - state.now
    state.after(left, ("call", str(call.number)), _overdue, call)


def _overdue(state: State, call: Call) -> None:
    """Go on without a call that hangs. It keeps its worker, since a thread cannot be stopped."""
    provider = state.providers[call.provider]
    call.overdue = True
    state.reallocate = True
    error = TimedOut(f"no answer within {format_duration(provider.policy.call_timeout)}")
    if not isinstance(call, Launch):
        _deliver(state, provider, call, error)
    elif node := state.nodes.get(call.owner.node):
        launching.launch_overdue(state, node, error)


def finished(state: State, call: Call, result: Any) -> None:
    """Take in what a call returned, or the DriverError that it raised."""
    provider = state.providers.get(call.provider)
    if provider is None or call not in provider.running[call.lane]:
        return
    provider.running[call.lane].remove(call)
    state.timers.cancel(("call", str(call.number)))
    state.reallocate |= call.overdue
    if isinstance(result, RateLimited):
        polling.go_quiet(state, provider, result)
    if not (call.overdue and isinstance(call, Remove)):
        _deliver(state, provider, call, result)


def _deliver(state: State, provider: Provider, call: Call, result: Any) -> None:
    if isinstance(call, Observe):
        listing.finished(state, provider, call, result)
    elif isinstance(call, Remove):
        removal.finished(state, provider, call, result)
    elif isinstance(call, NodeCall):
        watch = state.watches.get(call.owner.node)
        if watch is None or watch.call is not call:
            return
        watch.call = None
        _HANDLERS[type(call)](state, state.nodes[call.owner.node], result)


_HANDLERS: dict[type, Any] = {
    Prepare: launching.prepared,
    Launch: launching.launched,
    Check: launching.checked,
    Grant: launching.granted,
}
