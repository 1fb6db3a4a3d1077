"""Cancelling queued launches that cannot be sent, to free their leases and their capacity.

A transient provider failure only delays launches, since cancelling them all would cost more.
"""

from nodeyard.engine.nodes import nodes
from nodeyard.engine.scheduler import tenant_limits
from nodeyard.engine.scheduler.offers import Horizon, Offer
from nodeyard.engine.state import State
from nodeyard.engine.state.ledger import charges
from nodeyard.engine.state.provider import Provider
from nodeyard.model.records import Lease, Node
from nodeyard.sdk import add, subtract


def cancel_blocked(state: State, provider: Provider) -> None:
    if not (labels := provider.launches.labels()):
        return
    if provider.configured and not provider.listed:
        # Delete nothing yet: after a restore, a node stored as queued may really be in use.
        blocked = [label for label in labels if provider.block_reason(label, has_image=True)]
        for node in _queued(provider, blocked):
            nodes.park(state, node)
        return
    delayed = []
    for label in labels:
        if block_reason := provider.block_reason(label, ignore_transient=True, has_image=True):
            for node in _queued(provider, [label]):
                nodes.delete(state, node, f"{provider.name} cannot launch it: {block_reason}")
        elif provider.block_reason(label, has_image=True):
            delayed.append(label)
    _cancel_excess(state, provider)
    if delayed and state.dirty.needs_allocation:
        _move_elsewhere(state, provider, delayed)


def _queued(provider: Provider, labels: list[str]) -> list[Node]:
    return [provider.nodes[node_id] for node_id in provider.launches.in_order(labels)]


def _cancel_excess(state: State, provider: Provider) -> None:
    """If capacity has shrunk below what is booked, cancel launches from the back of the queue."""
    over = {key: -left for key, left in provider.ledger.available().items() if left < 0}
    if not over:
        return
    for node in reversed(_queued(provider, provider.launches.labels())):
        taken = charges(node.label, node.cost)
        if any(taken.get(key) and excess > 0 for key, excess in over.items()):
            nodes.delete(state, node, f"{provider.name} no longer has capacity for it")
            if node.id not in provider.nodes:
                over = subtract(over, taken)


def _move_elsewhere(state: State, provider: Provider, labels: list[str]) -> None:
    """Cancel the launches of leases that have sent none yet, if another provider has capacity."""
    offers = [Offer(p) for p in state.providers.values() if p.is_open and p is not provider]
    for label in labels:
        if not any(offer.makes(label) and offer.launches(label, Horizon.NOW) for offer in offers):
            continue
        # Stop at the first lease that cannot move, to avoid scanning the whole queue.
        while node_id := provider.launches.first([label]):
            lease = state.open_lease(provider.nodes[node_id])
            if lease is None or not _move_lease(state, provider, lease, offers):
                break


def _move_lease(state: State, provider: Provider, lease: Lease, offers: list[Offer]) -> bool:
    own = state.nodes_of(lease)
    if any(node.progress.is_sent for node in own):
        return False
    shares = tenant_limits.fit_from_scratch(state, lease, offers)
    if shares is None:
        return False
    for share in shares:
        offer = share.offer
        offer.reserved_spares[share.label] += share.spares
        need = offer.need({share.label: share.launches})
        offer.claims.reserved = add(offer.claims.reserved, need)
    for node in own:
        nodes.delete(state, node, f"{provider.name} cannot launch now, and another provider can")
    return True
