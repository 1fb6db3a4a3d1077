"""Deleting until seen gone, the same way for nodes, leaks and purges."""

from nodeyard.engine.calls import Lane, Remains, Remove
from nodeyard.engine.clusters import departed
from nodeyard.engine.provider import Provider, Removal
from nodeyard.engine.state import State
from nodeyard.engine.timers import backoff
from nodeyard.model.records import Node
from nodeyard.sdk import DriverError, Owner, RateLimited
from nodeyard.sdk.ownership import LABEL_TAG

_FIRST_REPEAT = 5.0


def request(state: State, provider: Provider, owner: Owner, remains: Remains) -> None:
    """Delete what was just seen, unless the last delete may still be taking effect."""
    removal = provider.removals.setdefault(owner, Removal(remains))
    if removal.remains.instances and not remains.instances:
        removal.tries, removal.not_before = 0, state.now
    removal.remains = remains
    if not removal.running and state.now >= removal.not_before:
        provider.queues[Lane.DELETE][owner] = None


def cancel(provider: Provider, owner: Owner) -> None:
    provider.removals.pop(owner, None)
    provider.queues[Lane.DELETE].pop(owner, None)


def next_call(state: State, provider: Provider, owner: Owner) -> Remove | None:
    # A suspension means that the store is behind, so what it says to delete may be in use.
    if provider.record.suspended and owner not in provider.record.purging:
        return None
    removal = provider.removals[owner]
    removal.running = True
    for instance in removal.remains.instances:
        departed.note(state, instance.tags.get(LABEL_TAG), instance.id)
    watch = state.watches.get(owner.node)
    keep = bool(watch and watch.keep_console and removal.remains.instances)
    return Remove(provider=provider.name, owner=owner, remains=removal.remains, keep_console=keep)


def finished(state: State, provider: Provider, call: Remove, result: bool | DriverError) -> None:
    provider.polling.stirred = state.now
    error, node = result if isinstance(result, DriverError) else None, call.owner.node
    if call.keep_console and not error and node in state.nodes:
        _note_console(state, state.nodes[node], kept=result is True)
    if (removal := provider.removals.get(call.owner)) is None:
        return
    removal.running = False
    if isinstance(error, RateLimited):
        return
    if error and str(error) != str(removal.error):
        state.journal.note(
            "node.delete-failed",
            str(error),
            node=node,
            lease=state.nodes[node].lease if node in state.nodes else None,
            provider=provider.name,
            details={"error": error.kind},
        )
    removal.error = error
    if bool(call.remains.instances) == bool(removal.remains.instances):
        removal.tries += 1
        removal.not_before = state.now + backoff(removal.tries, first=_FIRST_REPEAT)


def _note_console(state: State, node: Node, *, kept: bool) -> None:
    state.watches[node.id].keep_console = False
    if kept:
        state.journal.note(
            "node.console-kept",
            f"`nodeyard node console {node.id}` shows its console log",
            node=node.id,
            lease=node.lease,
            tenant=node.tenant,
            provider=node.provider,
        )
