"""The server's status, its history of events, and explanations of leases and nodes."""

from collections import Counter

from nodeyard import __version__
from nodeyard.engine.auth import tokens
from nodeyard.engine.explain import explanations, labels, warm_pools
from nodeyard.engine.leases import names
from nodeyard.engine.state import State
from nodeyard.engine.state.caller import Caller
from nodeyard.engine.state.errors import Refused
from nodeyard.model.records import LeaseState, NodeState
from nodeyard.runtime.loop import EngineLoop, events_of
from nodeyard.services.paging import Paging, having
from nodeyard.services.providers import provider_view
from nodeyard.wire import overview as wire
from nodeyard.wire.labels import Label, LabelPage


def status(state: State, caller: Caller) -> wire.Status:
    nodes, alarms = dict.fromkeys(NodeState, 0), list(state.journal.alarms.values())
    if caller.sees_all:
        leases, queue_depth = state.lease_counts, len(state.queue.waiters)
        for provider in state.providers.values():
            for (_, node_state), count in provider.counts.items():
                nodes[node_state] += count
    else:
        leases, alarms = state.leases_of[caller.owner].counts, []
        queue_depth = own.size if (own := state.queue.tenants.get(caller.owner)) else 0
        nodes |= Counter(n.state for n in state.nodes.values() if n.tenant == caller.tenant)
    return wire.Status(
        version=__version__,
        installation=state.installation,
        queue_depth=queue_depth,
        leases={each: leases[each] for each in LeaseState},
        nodes=nodes,
        providers=[provider_view(provider) for provider in state.providers.values()],
        warm_pools=list(map(wire.WarmPool.of, warm_pools.describe_all(state, caller))),
        alarms=[wire.Alarm.of(alarm) for alarm in alarms],
    )


def explain(state: State, identifier: str, caller: Caller) -> wire.Explanation:
    identifier = names.lease_id(state, caller, identifier)
    return wire.Explanation.of(explanations.explain(state, identifier, caller), id=identifier)


async def events(
    engine: EngineLoop,
    caller: Caller,
    paging: Paging,
    newest_first: bool,
    wait: float,
    **wanted: str | None,
) -> wire.EventPage:
    """`wait` delays an empty page."""
    wanted, after = names.in_filters(engine.state, caller, wanted), paging.cursor or 0
    if wait and newest_first:
        raise Refused("invalid-request", "`wait` goes only with the order `oldest`")

    def has_news(state: State) -> bool:
        nonlocal after
        history = state.journal.history
        if any(having(history.oldest_first(caller, after), wanted)):
            return True
        after = max(after, history.last_id)
        return False

    if wait:
        await engine.wait_until(
            events_of(None if caller.sees_all else caller.tenant), has_news, wait
        )
        tokens.require_valid(engine.state, caller, engine.coordinator.clock.time())
    history = engine.state.journal.history
    found = history.newest_first(caller) if newest_first else history.oldest_first(caller, after)
    numbered = ((each.id, each) for each in having(found, wanted))
    return paging.page(wire.EventPage, numbered, wire.Event.of, descending=newest_first)


def label_page(state: State, caller: Caller, paging: Paging) -> LabelPage:
    numbered = enumerate(labels.names_for(state, caller))
    return paging.page(
        LabelPage, numbered, lambda name: Label.of(labels.describe(state, caller, name))
    )
