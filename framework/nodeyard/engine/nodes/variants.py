"""Falling back to a label's next variant when one has no capacity."""

from nodeyard.engine.nodes import nodes, zones
from nodeyard.engine.state import State
from nodeyard.engine.state.provider import Provider
from nodeyard.model.records import Node
from nodeyard.sdk import shortfall
from nodeyard.util.units import format_duration

_FULL_SECONDS = 300.0


def is_full(provider: Provider, node: Node) -> bool:
    """Say whether launches have already fallen back from the node's variant."""
    is_open = any(each.name == node.variant for each in provider.open_variants(node.label))
    return not is_open and (node.label, node.variant) in provider.full_variants


def fall_back(state: State, node: Node, cause: str) -> bool:
    """Pass over the node's variant for a while, and return True if the label has another.

    Once all have been tried, the label is to back off, and then starts again with its best.
    """
    provider, label = state.providers[node.provider], node.label
    backoff = provider.backoffs.get(label)
    if len(provider.variants(label)) < 2 or (backoff and backoff.waiting):
        return False
    if is_full(provider, node):
        return True
    zones.reopen_all(provider, label)  # they were full for this variant only
    others = (each for each in provider.open_variants(label) if each.name != node.variant)
    if all(shortfall(each.charges, provider.ledger.ceiling) for each in others):
        provider.full_variants -= {(label, each.name) for each in provider.variants(label)}
        return False
    provider.full_variants.add(key := (label, node.variant))
    slot = ("full-variant", f"{provider.name}/{label}/{node.variant}")
    state.after(_FULL_SECONDS, slot, _reopen, provider, key)
    message = f"{node.variant} is passed over for {format_duration(_FULL_SECONDS)}: {cause}"
    state.journal.note("provider.variant-full", message, provider=provider.name, label=label)
    state.dirty.mark_allocation()
    for queued in map(provider.nodes.get, provider.launches.in_order([label])):
        if queued and queued is not node and queued.variant == node.variant:
            nodes.delete(state, queued, f"its variant {node.variant} has no capacity")
    return True


def _reopen(state: State, provider: Provider, key: tuple[str, str | None]) -> None:
    provider.full_variants.discard(key)
    state.dirty.mark_allocation()
