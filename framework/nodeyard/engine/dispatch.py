"""Starting driver calls within each provider's workers, and routing what they return."""

from itertools import chain
from typing import Any

from nodeyard.engine import launching, listing, polling, removal
from nodeyard.engine.calls import (
    Build,
    Call,
    Check,
    CheckImage,
    Grant,
    Lane,
    Launch,
    Migrate,
    NodeCall,
    Observe,
    Prepare,
    Remove,
    SendImage,
    Solve,
    Tend,
    Tended,
    TidyImages,
)
from nodeyard.engine.clusters import tending
from nodeyard.engine.hosts import following
from nodeyard.engine.images import builds, checks, review, tidying, uploads
from nodeyard.engine.provider import Provider
from nodeyard.engine.stacks import mending
from nodeyard.engine.state import State
from nodeyard.sdk import Owner, RateLimited
from nodeyard.sdk.errors import TimedOut
from nodeyard.units import format_duration

# A driver that keeps its deadline answers before the engine gives up on it.
SLACK = 5.0


def start_calls(state: State, provider: Provider) -> None:
    lane = provider.hung_lane()
    message = lane and f"all of the {lane} calls to provider {provider.name} hang"
    state.journal.alarm("hung-calls", provider.name, message, provider=provider.name)
    if not provider.configured or provider.quiet_until is not None:
        return
    for lane, queue in provider.queues.items():
        while queue and _has_worker(provider, lane):
            owner, _ = queue.popitem(last=False)
            if _hangs_again(provider, lane, owner):
                continue
            if lane is Lane.CHECK:
                _start(state, launching.next_call(state, provider, provider.nodes[owner.node]))
            elif remove := removal.next_call(state, provider, owner):
                _start(state, remove)
    # While starting, the queue may hold nodes that the config would no longer make.
    may_launch = provider.quota_wanted_after is None and not state.starting
    if may_launch and _has_worker(provider, Lane.LAUNCH):
        labels = [
            label for label in provider.launches.labels() if not provider.bar(label, has_image=True)
        ]
        while _has_worker(provider, Lane.LAUNCH) and (node_id := provider.launches.first(labels)):
            provider.launches.remove(node := provider.nodes[node_id])
            _start(state, launching.next_call(state, provider, node))
    if observe := polling.next_call(state, provider):
        _start(state, observe)
    for call in chain(tending.next_calls(state, provider), review.next_calls(state, provider)):
        _start(state, call)


def _has_worker(provider: Provider, lane: Lane) -> bool:
    return len(provider.running[lane]) < provider.width(lane)


def _hangs_again(provider: Provider, lane: Lane, owner: Owner) -> bool:
    """Say whether one node has taken as many workers as it may. A listing asks for it again."""
    calls = (call for call in provider.running[lane] if isinstance(call, NodeCall | Remove))
    return sum(call.owner == owner for call in calls) >= min(2, max(provider.width(lane) - 1, 1))


def _start(state: State, call: Call) -> None:
    state.last_call += 1
    call.number, call.started = state.last_call, state.now
    track(state, call)
    state.journal.batch.calls.append(call)


def track(state: State, call: Call) -> None:
    """Count a call as under way."""
    provider = state.providers[call.provider]
    provider.running[call.lane].add(call)
    provider.has_hung |= call.overdue
    if isinstance(call, NodeCall) and (watch := state.watches.get(call.owner.node)):
        watch.call = call
    left = call.started + (call.seconds or provider.policy.call_timeout) + SLACK - state.now
    state.after(left, ("call", str(call.number)), _overdue, call)


def _overdue(state: State, call: Call) -> None:
    """Go on without a call that hangs. It keeps its worker, since a thread cannot be stopped."""
    provider = state.providers[call.provider]
    call.overdue = provider.has_hung = True
    state.reallocate = True
    error = TimedOut(
        f"no answer within {format_duration(call.seconds or provider.policy.call_timeout)}"
    )
    if not isinstance(call, Launch):
        _deliver(state, provider, call, error)
    elif node := state.nodes.get(call.owner.node):
        launching.launch_overdue(state, node, error)


def finished(state: State, call: Call, result: Any) -> None:
    """Take in what a call returned, or the DriverError that it raised."""
    if isinstance(call, Build):
        builds.built(state, call, result)
    elif isinstance(call, Solve):
        mending.solved(state, call, result)
    provider = state.providers.get(call.provider)
    if provider is None or call not in provider.running[call.lane]:
        return
    provider.running[call.lane].remove(call)
    state.timers.cancel(("call", str(call.number)))
    state.reallocate |= call.overdue
    if isinstance(last := result.survey if isinstance(result, Tended) else result, RateLimited):
        polling.go_quiet(state, provider, last)
    if not (call.overdue and isinstance(call, Remove | TidyImages)):
        _deliver(state, provider, call, result)


def _deliver(state: State, provider: Provider, call: Call, result: Any) -> None:
    if isinstance(call, Observe):
        listing.finished(state, provider, call, result)
    elif isinstance(call, Remove):
        removal.finished(state, provider, call, result)
    elif isinstance(call, Tend):
        tending.finished(state, call, result)
    elif isinstance(call, SendImage):
        uploads.sent(state, provider, call, result)
    elif isinstance(call, CheckImage):
        checks.checked(state, provider, call, result)
    elif isinstance(call, TidyImages):
        tidying.finished(state, provider, call, result)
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
    Migrate: following.asked,
}
