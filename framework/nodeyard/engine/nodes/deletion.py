"""Repeating a delete until a listing shows that it worked, for nodes, leaks and purges alike."""

from nodeyard.engine.state import State
from nodeyard.engine.state.calls import Lane, ObservedResources, Remove
from nodeyard.engine.state.provider import Provider, Removal
from nodeyard.engine.state.timers import backoff
from nodeyard.model.records import Node
from nodeyard.sdk import DriverError, Owner, RateLimited
from nodeyard.sdk.ownership import LABEL_TAG

_FIRST_RETRY_SECONDS = 5.0


def request(state: State, provider: Provider, owner: Owner, observed: ObservedResources) -> None:
    """Delete what was just seen, unless the last delete may still be taking effect."""
    removal = provider.removals.setdefault(owner, Removal(observed))
    if removal.observed.instances and not observed.instances:
        removal.tries, removal.not_before = 0, state.now
    removal.observed = observed
    if not removal.running and state.now >= removal.not_before:
        node = provider.nodes.get(owner.node)
        provider.queues[Lane.DELETE].put(owner, node.tenant if node else None)


def cancel(provider: Provider, owner: Owner) -> None:
    provider.removals.pop(owner, None)
    provider.queues[Lane.DELETE].remove(owner)


def next_call(state: State, provider: Provider, owner: Owner) -> Remove | None:
    # A suspended provider's records may be out of date, so what they say to delete may be in use.
    if provider.record.suspended and owner not in provider.record.purging:
        return None
    removal = provider.removals[owner]
    removal.running = True
    for instance in removal.observed.instances:
        state.hooks.instance_leaving(state, instance.tags.get(LABEL_TAG), instance.id)
    status = state.statuses.get(owner.node)
    keep = bool(status and status.keep_console and removal.observed.instances)
    return Remove(provider=provider.name, owner=owner, observed=removal.observed, keep_console=keep)


def finished(state: State, call: Remove, result: bool | DriverError) -> None:
    provider = state.providers[call.provider]
    provider.polling.last_activity = state.now
    error, node = result if isinstance(result, DriverError) else None, call.owner.node
    if call.observed.instances and (status := state.statuses.get(node)) and not status.misses:
        status.existed_at = state.now
    if call.keep_console and not error and node in state.nodes:
        state.statuses[node].keep_console = False
        if result is True:
            _note_console(state, state.nodes[node])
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
    if bool(call.observed.instances) == bool(removal.observed.instances):
        removal.tries += 1
        removal.not_before = state.now + backoff(removal.tries, first=_FIRST_RETRY_SECONDS)


def _note_console(state: State, node: Node) -> None:
    state.journal.note(
        "node.console-kept",
        f"`nodeyard node console {node.id}` shows its console log",
        node=node.id,
        lease=node.lease,
        tenant=node.tenant,
        provider=node.provider,
    )
