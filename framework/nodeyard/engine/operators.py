"""What an operator can order."""

from collections.abc import Collection

from nodeyard.engine import leases, nodes, polling, removal, sweep
from nodeyard.engine.errors import Refused
from nodeyard.engine.provider import Provider
from nodeyard.engine.state import State
from nodeyard.model.records import Node, NodeState
from nodeyard.sdk import Owner
from nodeyard.text import plural, quote


def delete(state: State, node_id: str, by: str = "an operator") -> Node:
    node = state.find_node(node_id)
    if node.state is not NodeState.DELETING:
        leases.lose_node(state, node, f"{by} deleted it")
        nodes.delete(state, node, f"{by} deleted it")
    return node


def forget(state: State, node_id: str) -> None:
    """Drop a record without waiting for the provider. An instance that is left is a leak."""
    for key in state.unreadable:
        if key.partition("/")[2] == node_id:
            del state.unreadable[key]
            state.journal.batch.changes[key] = None
            state.journal.alarm("unreadable-record", key, None)
            return
    node = state.find_node(node_id)
    provider = state.providers[node.provider]
    if node.state in (NodeState.IN_USE, NodeState.HELD) and provider.configured:
        message = f"node {node.id} is {node.state}; release or delete it before you forget it"
        raise Refused("wrong-state", message)
    leases.lose_node(state, node, "an operator forgot it")
    nodes.retire(state, node, "an operator forgot it")
    if provider.configured:
        polling.recount(state, provider)


def pause(state: State, name: str, reason: str) -> Provider:
    """Give the provider no new leases or launches. Its nodes live on, and deletes go on."""
    provider = state.find_provider(name)
    provider.record.paused = reason
    _record_order(state, provider, "paused", reason)
    return provider


def resume(state: State, name: str) -> Provider:
    """Lift a pause, a suspension and a halt of the sweep."""
    provider = state.find_provider(name)
    record = provider.record
    record.paused = record.suspended = None
    record.known_strays = [node_id for node_id, left in provider.leftovers.items() if left.stray]
    sweep.clear_leaks(state, provider)
    state.unreviewed.update({node.lease: None for node in provider.nodes.values() if node.lease})
    state.unkept.update(dict.fromkeys(state.stacks))
    ask_for_listing(state, name)
    _record_order(state, provider, "resumed", "resumed by an operator")
    return provider


def ask_for_listing(state: State, name: str) -> None:
    provider = state.find_provider(name)
    provider.polling.asked, provider.polling.asked_after = True, state.last_call


def purge(state: State, name: str, installation: str, node_ids: Collection[str]) -> list[Owner]:
    """Delete what these nodes of a lost installation left. Of our own, only strays are taken."""
    provider, confirmed = state.find_provider(name), set(node_ids)
    present = sweep.purgeable(state, provider)
    owners = [
        owner for owner in present if owner.installation == installation and owner.node in confirmed
    ]
    if owners:
        provider.record.purging = list(dict.fromkeys([*provider.record.purging, *owners]))
        for owner in owners:
            removal.request(state, provider, owner, present[owner])
        message = f"purging {plural(len(owners), 'node')} of installation {quote(installation)}"
        _record_order(state, provider, "purging", message)
    return owners


def _record_order(state: State, provider: Provider, what: str, message: str) -> None:
    state.journal.save(provider.record)
    state.journal.note(f"provider.{what}", message, provider=provider.name)
    state.reallocate = True
