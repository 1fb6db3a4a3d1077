"""Operators' commands for nodes and providers."""

from collections.abc import Collection

from nodeyard.engine.control import damaged_records
from nodeyard.engine.leases import leases
from nodeyard.engine.nodes import deletion, nodes, poll_schedule
from nodeyard.engine.reconcile import orphans
from nodeyard.engine.state import State
from nodeyard.engine.state.errors import Refused
from nodeyard.engine.state.provider import Provider
from nodeyard.model.records import Node, NodeState
from nodeyard.sdk import Owner
from nodeyard.util.text import plural, quote


def delete(state: State, node_id: str, by: str = "an operator") -> Node:
    node = state.find_node(node_id)
    if node.state is not NodeState.DELETING:
        leases.lose_node(state, node, f"{by} deleted it")
        nodes.delete(state, node, f"{by} deleted it")
    return node


def forget(state: State, node_id: str) -> None:
    """Drop a node's record without deleting its instance, which then counts as a leak."""
    if damaged_records.forget(state, node_id):
        return
    node = state.find_node(node_id)
    provider = state.providers[node.provider]
    if node.state in (NodeState.IN_USE, NodeState.HELD) and provider.configured:
        message = f"node {node.id} is {node.state}; release or delete it before you forget it"
        raise Refused("wrong-state", message)
    leases.lose_node(state, node, "an operator forgot it")
    if (lease := state.open_lease(node)) and node.state in (NodeState.IN_USE, NodeState.HELD):
        lease.has_forgotten_nodes = True
        state.journal.save(lease)
    nodes.retire(state, node, "an operator forgot it")
    if provider.configured:
        poll_schedule.recount(state, provider)


def pause(state: State, name: str, reason: str) -> Provider:
    """Stop new leases and launches on the provider. Its nodes keep running, and deletes go on."""
    provider = state.find_provider(name)
    provider.record.paused = reason
    _record_command(state, provider, "paused", reason)
    return provider


def resume(state: State, name: str) -> Provider:
    """End a pause or a suspension, and restart the deletion of leaks if that was halted."""
    provider = state.find_provider(name)
    record = provider.record
    record.paused = record.suspended = None
    record.known_strays = [node_id for node_id, orphan in provider.orphans.items() if orphan.stray]
    orphans.mark_leaks_deletable(state, provider)
    state.dirty.mark_leases(node.lease for node in provider.nodes.values())
    state.hooks.unfrozen(state)
    ask_for_listing(state, name)
    _record_command(state, provider, "resumed", "resumed by an operator")
    return provider


def ask_for_listing(state: State, name: str) -> None:
    provider = state.find_provider(name)
    provider.polling.asked, provider.polling.asked_after = True, state.last_call


def purge(state: State, name: str, installation: str, node_ids: Collection[str]) -> list[Owner]:
    """Delete these nodes' resources. For this installation, only those that no lease can hold."""
    provider, confirmed = state.find_provider(name), set(node_ids)
    present = orphans.purgeable(state, provider)
    owners = [
        owner for owner in present if owner.installation == installation and owner.node in confirmed
    ]
    if owners:
        provider.record.purging = list(dict.fromkeys([*provider.record.purging, *owners]))
        for owner in owners:
            deletion.request(state, provider, owner, present[owner])
        message = f"purging {plural(len(owners), 'node')} of installation {quote(installation)}"
        _record_command(state, provider, "purging", message)
    return owners


def _record_command(state: State, provider: Provider, what: str, message: str) -> None:
    state.journal.save(provider.record)
    state.journal.note(f"provider.{what}", message, provider=provider.name)
    state.dirty.mark_allocation()
