"""When to list a provider's instances, and when to pause calls to it."""

import math
from itertools import chain

from nodeyard.engine.state import State
from nodeyard.engine.state.calls import Check, Lane, Launch, Observe, Prepare
from nodeyard.engine.state.provider import Provider
from nodeyard.engine.state.timers import backoff
from nodeyard.model.records import NodeState
from nodeyard.sdk import RateLimited
from nodeyard.util.units import format_duration

# How long leases wait for a preferred provider's quota to be read before they try the next.
_QUOTA_WAIT_SECONDS = 10.0
# Rate-limit pauses closer together than this, with no launch between them, count as one.
_PAUSE_GAP_SECONDS = 60.0
_LAUNCHING_LANES = (Lane.LAUNCH, Lane.CHECK, Lane.LIST)


def want_quota(state: State, provider: Provider) -> None:
    """Stop launches until the quota has been read again."""
    provider.quota_wanted_after = state.last_call
    if not provider.awaited:
        provider.awaited = True
        state.after(_QUOTA_WAIT_SECONDS, ("quota-wait", provider.name), stop_awaiting, provider)


def recount(state: State, provider: Provider) -> None:
    """Stop launches until a full listing shows what a dropped node left on the provider."""
    provider.polling.resources_listed = -math.inf
    want_quota(state, provider)


def stop_awaiting(state: State, provider: Provider) -> None:
    state.timers.cancel(("quota-wait", provider.name))
    provider.awaited = False
    state.dirty.mark_allocation()


def pause_calls(state: State, provider: Provider, error: RateLimited, lane: Lane) -> None:
    """Honour a `Retry-After` that a call in `lane` was given."""
    if error.this_kind_only:
        _pause_lane(state, provider, error, lane)
        return
    until, paused_until = state.now + error.retry_after, provider.rate_limited_until
    if paused_until is not None and until <= paused_until:
        return
    if paused_until is None:
        message = f"no calls for {format_duration(error.retry_after)}: {error}"
        state.journal.note("provider.rate-limited", message, provider=provider.name)
    _count_pause(state, provider, until)
    provider.rate_limited_until = until
    state.after(error.retry_after, ("rate-limit", provider.name), _resume_calls, provider)


def _pause_lane(state: State, provider: Provider, error: RateLimited, lane: Lane) -> None:
    until = state.now + error.retry_after
    if until <= provider.paused_lanes.get(lane, -math.inf):
        return
    if lane not in provider.paused_lanes:
        message = f"no {lane} calls for {format_duration(error.retry_after)}: {error}"
        state.journal.note("provider.rate-limited", message, provider=provider.name)
    if lane in _LAUNCHING_LANES:
        _count_pause(state, provider, until)
    provider.paused_lanes[lane] = until
    slot = ("rate-limit", f"{provider.name}/{lane}")
    state.after(error.retry_after, slot, _resume_lane, provider, lane)


def _count_pause(state: State, provider: Provider, until: float) -> None:
    """Add up the time for which launches cannot advance, since their deadlines leave it out."""
    if state.now > provider.rate_limit_ended + _PAUSE_GAP_SECONDS:
        provider.rate_limited_for = 0.0
    added = max(until - max(state.now, provider.rate_limit_ended), 0)
    provider.rate_limited_total += added
    provider.rate_limited_for += added
    provider.rate_limit_ended = max(provider.rate_limit_ended, until)
    state.dirty.mark_allocation()


def _resume_lane(state: State, provider: Provider, lane: Lane) -> None:
    del provider.paused_lanes[lane]
    provider.polling.last_activity = state.now
    state.dirty.mark_allocation()


def _resume_calls(state: State, provider: Provider) -> None:
    provider.rate_limited_until = None
    provider.polling.last_activity = state.now
    # List before launching, or launches could use up the rate limit every time.
    want_quota(state, provider)
    state.dirty.mark_allocation()


def next_call(state: State, provider: Provider) -> Observe | None:
    """Return the listing to make now, or set a timer for the next."""
    running = provider.running[Lane.LIST]
    if provider.polling.backlog or Lane.LIST in provider.paused_lanes:
        return None
    if len(running) >= provider.workers(Lane.LIST) or not all(call.overdue for call in running):
        return None
    if not state.is_due(("list", provider.name), _due(provider)):
        return None
    return Observe(
        provider=provider.name,
        installation=state.installation,
        providers=state.configured_providers(),
        with_resources=provider.policy.has_resources and _needs_resources(state, provider),
        refresh_quota=provider.quota_wanted_after is not None,
        orphans=frozenset(provider.orphans),
        previous=provider.seen,
    )


def _due(provider: Provider) -> float:
    polling, policy = provider.polling, provider.policy
    if polling.asked:
        return polling.ended
    if polling.failures:
        return polling.ended + backoff(polling.failures)
    if provider.quota_wanted_after is not None:
        return polling.ended + policy.poll_interval
    # Poll less often the longer nothing has happened, and the slower the listing is.
    gap = max(policy.poll_interval, (polling.ended - polling.last_activity) / 10, 2 * polling.took)
    soonest = max(polling.ended + gap, _needed_at(provider))
    return min(soonest, polling.ended + policy.idle_poll_interval)


def _needed_at(provider: Provider) -> float:
    """Return the earliest time at which a listing would be useful.

    A node that is queued or in a driver call needs no listing. The exception is a launch call that
    seems to hang, because its instance must then be found by its tags.
    """
    calls = [
        call
        for call in chain(provider.running[Lane.LAUNCH], provider.running[Lane.CHECK])
        if isinstance(call, Prepare | Launch | Check)
        and not call.overdue
        and call.owner.node in provider.changing
    ]
    busy = len(provider.launches) + len({call.owner.node for call in calls})
    if len(provider.changing) > busy or provider.polling.needs_recheck or provider.removals:
        return -math.inf
    launches = (call.started for call in calls if isinstance(call, Launch))
    return min(launches, default=math.inf) + provider.policy.call_timeout / 2


def _needs_resources(state: State, provider: Provider) -> bool:
    polling = provider.polling
    return bool(
        polling.asked
        or provider.orphans
        or provider.has_renamed_leaks
        or provider.record.purging
        or state.now >= polling.resources_listed + provider.policy.idle_poll_interval
        or any(n and state is NodeState.DELETING for (_, state), n in provider.counts.items())
    )
