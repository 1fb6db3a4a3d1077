"""The server's status, its history of events, and explanations of leases and nodes."""

from collections import Counter

from nodeyard import __version__
from nodeyard.engine.explain import explanations
from nodeyard.engine.leases import names
from nodeyard.engine.state import State
from nodeyard.engine.state.caller import Caller
from nodeyard.model.records import LeaseState, NodeState
from nodeyard.services.paging import Paging, having
from nodeyard.services.providers import provider_view
from nodeyard.wire import overview as wire


def status(state: State, caller: Caller) -> wire.Status:
    nodes, alarms = dict.fromkeys(NodeState, 0), list(state.journal.alarms.values())
    if caller.sees_all:
        leases, queue_depth = state.lease_counts, len(state.queue.waiters)
        for provider in state.providers.values():
            for (_, node_state), count in provider.counts.items():
                nodes[node_state] += count
    else:
        own = [lease for lease in state.leases.values() if lease.tenant == caller.tenant]
        leases, alarms = Counter(lease.state for lease in own), []
        queue_depth = sum(lease.id in state.queue.waiters for lease in own)
        nodes |= Counter(n.state for n in state.nodes.values() if n.tenant == caller.tenant)
    return wire.Status(
        version=__version__,
        installation=state.installation,
        queue_depth=queue_depth,
        leases={each: leases[each] for each in LeaseState},
        nodes=nodes,
        providers=[provider_view(provider) for provider in state.providers.values()],
        alarms=[wire.Alarm.of(alarm) for alarm in alarms],
    )


def explain(state: State, identifier: str, caller: Caller) -> wire.Explanation:
    identifier = names.lease_id(state, caller, identifier)
    return wire.Explanation.of(explanations.explain(state, identifier, caller), id=identifier)


def events(
    state: State, caller: Caller, paging: Paging, newest_first: bool, **wanted: str | None
) -> wire.EventPage:
    history = reversed(state.journal.history) if newest_first else state.journal.history
    wanted = names.in_filters(state, caller, wanted)
    numbered = ((each.id, each) for each in having(history, wanted) if caller.sees(each.tenant))
    return paging.page(wire.EventPage, numbered, wire.Event.of, descending=newest_first)
