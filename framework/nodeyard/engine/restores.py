"""Allowing for a store that was restored from a backup, and so is behind the providers.

What such a store calls unused may have been handed out since. So after a start, unused nodes are
neither handed out nor deleted until the providers have had the chance to give a restore away.
"""

from nodeyard.engine import holds, nodes
from nodeyard.engine.calls import Observation
from nodeyard.engine.provider import Provider
from nodeyard.engine.state import State
from nodeyard.model.records import NodeState, Progress
from nodeyard.text import listed

_DOUBTED_SECONDS = 86_400.0
_START_SECONDS = 10.0
_START = ("start", "")


def begin_start(state: State) -> None:
    state.starting = any(node.state.is_unused for node in state.nodes.values())
    if state.starting:
        state.after(_START_SECONDS, _START, end_of_start)


def end_of_start(state: State) -> None:
    """Go on as usual once every provider has answered, or has been waited for long enough."""
    if not state.starting:
        return
    unheard = any(each.configured and not each.listed for each in state.providers.values())
    if not unheard or state.timers.when(_START) is None:
        state.starting, state.reallocate = False, True
        state.unreviewed.update({node.lease: None for node in state.nodes.values() if node.lease})
        for provider in state.providers.values():
            nodes.review_unused(state, provider)


def look_for_unsent(state: State, provider: Provider, seen: Observation) -> None:
    """Suspend the provider if it has instances of nodes whose launch the store never saw sent."""
    launched = [
        node
        for node in map(provider.nodes.get, provider.changing & seen.ours.keys())
        if node
        and node.state is NodeState.LAUNCHING
        and not node.progress.is_sent
        and state.is_inherited(node)
        and seen.ours[node.id].instances
    ]
    for node in launched:
        node.progress = Progress.SENT
    if launched:
        names = listed(sorted(node.id for node in launched))
        suspend(state, provider, f"instances of nodes that this store never launched ({names})")


def suspend(state: State, provider: Provider, finding: str) -> None:
    record = provider.record
    if not record.suspended:
        record.suspended = (
            f"it has {finding}, as after restoring a backup; check who uses its instances, "
            f"then run `nodeyard provider resume {provider.name}`"
        )
        state.journal.save(record)
        state.journal.note("provider.suspended", record.suspended, provider=provider.name)
    # On every provider: the whole store is behind, though only this one shows it.
    for node in list(state.nodes.values()):
        if node.state.is_unused and state.is_inherited(node) and node.progress.is_sent:
            reason = "it may have been leased after this store's backup was made"
            holds.set_aside(state, node, reason, _DOUBTED_SECONDS)
