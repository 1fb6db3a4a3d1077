"""Starts driver calls within each provider's worker limits, and routes results to handlers."""

from collections.abc import Callable, Iterable
from itertools import chain
from typing import Any, TypeVar

from nodeyard.engine.hosts import location
from nodeyard.engine.leases import grants, launch
from nodeyard.engine.nodes import deletion, poll_schedule, rechecks
from nodeyard.engine.reconcile import instances
from nodeyard.engine.state import State, calls
from nodeyard.engine.state.calls import AnyCall, Call, Lane, NodeCall
from nodeyard.engine.state.hooks import Handler, handle
from nodeyard.engine.state.provider import Provider
from nodeyard.engine.state.quarantine import blaming
from nodeyard.model.records import Node, ProviderRecord
from nodeyard.sdk import DriverError, RateLimited
from nodeyard.sdk.errors import TimedOut
from nodeyard.util.units import format_duration

R = TypeVar("R")

# Extra seconds past a call's timeout, so that the driver's own timeout error arrives first.
SLACK = 5.0
_FEATURE_LANES = frozenset({Lane.CLUSTER, Lane.UPLOAD, Lane.IMAGES})


def start_calls(state: State, provider: Provider) -> None:
    lane = provider.hung_lane()
    message = lane and f"all of the {lane} calls to provider {provider.name} hang"
    state.journal.provider_alarm("hung-calls", provider.name, message)
    if not provider.configured or provider.rate_limited_until is not None:
        return
    if state.is_quarantined(ProviderRecord, provider.name):
        return
    rechecks.take_turn(state, provider)
    for lane, queue in provider.queues.items():
        while queue and _has_worker(provider, lane):
            owner = queue.take()
            if provider.has_used_its_share(lane, owner):
                continue  # a later listing or a timer retries
            if lane is Lane.CHECK:
                _start_next_step(state, provider, provider.nodes[owner.node])
            elif remove := deletion.next_call(state, provider, owner):
                _start(state, remove)
    # During start-up, the queue may hold nodes that the current config no longer allows.
    may_launch = provider.quota_wanted_after is None and not state.starting
    if may_launch and _has_worker(provider, Lane.LAUNCH):
        labels = [
            label
            for label in provider.launches.labels()
            if not provider.block_reason(label, has_image=True)
        ]
        while _has_worker(provider, Lane.LAUNCH) and (node_id := provider.launches.first(labels)):
            provider.launches.start(node := provider.nodes[node_id])
            _start_next_step(state, provider, node)
    if observe := poll_schedule.next_call(state, provider):
        _start(state, observe)
    if _FEATURE_LANES.isdisjoint(provider.paused_lanes):
        for call in chain(*state.hooks.next_calls(state, provider)):
            _start(state, call)


def number_after(state: State, running: Iterable[AnyCall]) -> None:
    """Number this term's calls after those that an earlier term left running."""
    state.last_call = max((call.number for call in running), default=0)


def _start_next_step(state: State, provider: Provider, node: Node) -> None:
    # A node created in this batch is not stored yet, so a bug is also blamed on its lease.
    with blaming(state.open_lease(node)), blaming(node):
        _start(state, launch.next_call(state, provider, node))


def _has_worker(provider: Provider, lane: Lane) -> bool:
    is_free = len(provider.running[lane]) < provider.workers(lane)
    return is_free and lane not in provider.paused_lanes


def _start(state: State, call: AnyCall) -> None:
    state.last_call += 1
    call.number, call.started = state.last_call, state.now
    track(state, call)
    state.journal.request(call)


def track(state: State, call: AnyCall) -> None:
    """Record the call as running, and start its timeout."""
    provider = state.providers[call.provider]
    provider.running[call.lane].add(call)
    provider.has_hung |= call.overdue
    if isinstance(call, NodeCall) and (status := state.statuses.get(call.owner.node)):
        status.call = call
    left = call.started + (call.seconds or provider.policy.call_timeout) + SLACK - state.now
    state.after(left, ("call", str(call.number)), _overdue, call)


def _overdue(state: State, call: AnyCall) -> None:
    """Treat a hung call as timed out. It keeps its worker, because a thread cannot be stopped."""
    provider = state.providers[call.provider]
    call.overdue = provider.has_hung = True
    state.dirty.mark_allocation()
    timeout = call.seconds or provider.policy.call_timeout
    error = TimedOut(f"no answer within {format_duration(timeout)}")
    if isinstance(call, calls.Launch):
        if node := state.nodes.get(call.owner.node):
            launch.launch_overdue(state, node, error)
    elif handler := _handler_of(state, call):
        handler.on_result(state, call, error)


def finished(state: State, call: Call[R], result: R | DriverError) -> None:
    """Pass a call's result, or the DriverError that it raised, to the call's handler."""
    handler = _handler_of(state, call)
    if handler is None:
        return
    with blaming(handler.subject(state, call)):
        # Work on the server's own machine has no provider, and is not tracked.
        if call.provider and not _untrack(state, call, result):
            return
        if call.takes_late_result or not call.overdue:
            handler.on_result(state, call, result)


def _untrack(state: State, call: Call[R], result: R | DriverError) -> bool:
    """Free the call's worker. Return False if an earlier term made the call."""
    provider = state.providers.get(call.provider)
    if provider is None or call not in provider.running[call.lane]:
        return False
    provider.running[call.lane].remove(call)
    state.timers.cancel(("call", str(call.number)))
    if call.overdue:
        state.dirty.mark_allocation()
        if isinstance(call, NodeCall) and (node := state.nodes.get(call.owner.node)):
            state.dirty.mark_leases([node.lease])  # its next call may have waited for this worker
    if isinstance(error := call.error_in(result), RateLimited):
        poll_schedule.pause_calls(state, provider, error, call.lane)
    return True


def _handler_of(state: State, call: AnyCall) -> Handler[State] | None:
    return _HANDLERS.get(type(call)) or state.hooks.handlers.get(type(call))


def _for_node(
    on_result: Callable[[State, Node, R], None],
) -> Callable[[State, NodeCall[Any], R], None]:
    """Wrap a handler so that it runs only if the node is still waiting for this call."""

    def deliver(state: State, call: NodeCall[Any], result: R) -> None:
        status = state.statuses.get(call.owner.node)
        if status and status.call is call:
            status.call = None
            on_result(state, state.nodes[call.owner.node], result)

    return deliver


def _provider_of(state: State, call: AnyCall) -> object:
    return getattr(state.providers.get(call.provider), "record", None)


def _node_of(state: State, call: NodeCall[Any] | calls.Remove) -> object:
    return state.nodes.get(call.owner.node) or _provider_of(state, call)


_HANDLERS = (
    handle(calls.Observe, instances.finished, _provider_of)
    | handle(calls.Remove, deletion.finished, _node_of)
    | handle(calls.Prepare, _for_node(launch.prepared), _node_of)
    | handle(calls.Launch, _for_node(launch.launched), _node_of)
    | handle(calls.Check, _for_node(launch.checked), _node_of)
    | handle(calls.Probe, _for_node(rechecks.probed), _node_of)
    | handle(calls.Grant, _for_node(grants.granted), _node_of)
    | handle(calls.Migrate, _for_node(location.move_requested), _node_of)
)
