"""When to list a provider, and when to leave it alone."""

import math
from itertools import chain

from nodeyard.engine.calls import Check, Lane, Launch, Observe, Prepare
from nodeyard.engine.provider import Provider
from nodeyard.engine.state import State
from nodeyard.engine.timers import backoff
from nodeyard.model.records import NodeState
from nodeyard.sdk import RateLimited
from nodeyard.units import format_duration

# How long leases wait for a better provider's quota before they go to the next.
PATIENCE = 10.0
# Pauses that are closer together than this, with no launch between them, count as one.
_CALM_SECONDS = 60.0


def want_quota(state: State, provider: Provider) -> None:
    """Launch nothing more until the quota has been read afresh."""
    provider.quota_wanted_after = state.last_call
    if not provider.awaited:
        provider.awaited = True
        state.after(PATIENCE, ("patience", provider.name), stop_awaiting, provider)


def recount(state: State, provider: Provider) -> None:
    """Launch nothing more until a full listing has shown what a dropped record left."""
    provider.polling.resources_listed = -math.inf
    want_quota(state, provider)


def stop_awaiting(state: State, provider: Provider) -> None:
    state.timers.cancel(("patience", provider.name))
    provider.awaited = False
    state.reallocate = True


def go_quiet(state: State, provider: Provider, error: RateLimited) -> None:
    """Honour a `Retry-After`."""
    until, begun = state.now + error.retry_after, provider.quiet_until
    if begun is not None and until <= begun:
        return
    if begun is None:
        message = f"no calls for {format_duration(error.retry_after)}: {error}"
        state.journal.note("provider.rate-limited", message, provider=provider.name)
    if state.now > provider.quiet_ended + _CALM_SECONDS:
        provider.quiet_for = 0.0
    added = until - max(state.now, begun or state.now)
    provider.quiet_total += added
    provider.quiet_for += added
    provider.quiet_until = provider.quiet_ended = until
    state.reallocate = True
    state.after(error.retry_after, ("quiet", provider.name), _end_quiet, provider)


def _end_quiet(state: State, provider: Provider) -> None:
    provider.quiet_until = None
    provider.polling.stirred = state.now
    # A listing goes before any launch, or launches could use up every allowance.
    want_quota(state, provider)
    state.reallocate = True


def next_call(state: State, provider: Provider) -> Observe | None:
    """Return the listing to make now, or set a timer for the next."""
    running = provider.running[Lane.LIST]
    if provider.polling.backlog:
        return None
    if len(running) >= provider.width(Lane.LIST) or not all(call.overdue for call in running):
        return None
    if not state.is_due(("list", provider.name), _due(provider)):
        return None
    return Observe(
        provider=provider.name,
        installation=state.installation,
        with_resources=provider.policy.has_resources and _needs_resources(state, provider),
        refresh_quota=provider.quota_wanted_after is not None,
        leftovers=frozenset(provider.leftovers),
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
    # The longer nothing has happened, the longer the gap; and a slow listing gets a rest.
    gap = max(policy.poll_interval, (polling.ended - polling.stirred) / 10, 2 * polling.took)
    return min(
        max(polling.ended + gap, _wanted_from(provider)), polling.ended + policy.idle_poll_interval
    )


def _wanted_from(provider: Provider) -> float:
    """Return from when something waits for a listing.

    A node that is queued for its launch, or in a call, has nothing to learn from one; unless its
    launch may hang, and its instance must be found by its tags.
    """
    calls = [
        call
        for call in chain(provider.running[Lane.LAUNCH], provider.running[Lane.CHECK])
        if isinstance(call, Prepare | Launch | Check)
        and not call.overdue
        and call.owner.node in provider.changing
    ]
    busy = len(provider.launches) + len({call.owner.node for call in calls})
    if len(provider.changing) > busy or provider.polling.doubts or provider.removals:
        return -math.inf
    launches = (call.started for call in calls if isinstance(call, Launch))
    return min(launches, default=math.inf) + provider.policy.call_timeout / 2


def _needs_resources(state: State, provider: Provider) -> bool:
    polling = provider.polling
    return bool(
        polling.asked
        or provider.leftovers
        or provider.record.purging
        or state.now >= polling.resources_listed + provider.policy.idle_poll_interval
        or any(n and state is NodeState.DELETING for (_, state), n in provider.counts.items())
    )
