"""Giving up queued launches, so that their leases can move on and their room can serve others.

A passing trouble only holds launches back: giving them all up would cost more than the trouble.
"""

from nodeyard.engine import allowances, nodes
from nodeyard.engine.ledger import charges
from nodeyard.engine.offers import Horizon, Offer
from nodeyard.engine.provider import Provider
from nodeyard.engine.state import State
from nodeyard.model.records import Lease, Node
from nodeyard.sdk import add, subtract


def withdraw(state: State, provider: Provider) -> None:
    if not (labels := provider.launches.labels()):
        return
    if provider.configured and not provider.listed:
        # If the store was restored, what it has queued may have been launched and handed out.
        for node in _queued(
            provider, [label for label in labels if provider.bar(label, has_image=True)]
        ):
            nodes.park(state, node)
        return
    passing = []
    for label in labels:
        if bar := provider.bar(label, patient=True, has_image=True):
            for node in _queued(provider, [label]):
                nodes.delete(state, node, f"{provider.name} cannot launch it: {bar}")
        elif provider.bar(label, has_image=True):
            passing.append(label)
    _shed_the_excess(state, provider)
    if passing and state.reallocate:
        _move_elsewhere(state, provider, passing)


def _queued(provider: Provider, labels: list[str]) -> list[Node]:
    return [provider.nodes[node_id] for node_id in provider.launches.in_order(labels)]


def _shed_the_excess(state: State, provider: Provider) -> None:
    """When room has shrunk below what is booked, take launches from the back of the queue."""
    over = {key: -room for key, room in provider.ledger.room().items() if room < 0}
    if not over:
        return
    for node in reversed(_queued(provider, provider.launches.labels())):
        taken = charges(node.label, node.cost)
        if any(taken.get(key) and excess > 0 for key, excess in over.items()):
            nodes.delete(state, node, f"{provider.name} no longer has room for it")
            if node.id not in provider.nodes:
                over = subtract(over, taken)


def _move_elsewhere(state: State, provider: Provider, labels: list[str]) -> None:
    """Free the leases that have nothing to lose here, as far as other providers have room."""
    offers = [
        Offer(each) for each in state.providers.values() if each.is_open and each is not provider
    ]
    for label in labels:
        if not any(offer.makes(label) and offer.launches(label, Horizon.NOW) for offer in offers):
            continue
        # Only the front is looked at: when that cannot move, the rest are left with it.
        while node_id := provider.launches.first([label]):
            lease = state.open_lease(provider.nodes[node_id])
            if lease is None or not _leave(state, provider, lease, offers):
                break


def _leave(state: State, provider: Provider, lease: Lease, offers: list[Offer]) -> bool:
    own = state.nodes_of(lease)
    if any(node.progress.is_sent for node in own):
        return False
    shares = allowances.fit_anew(state, lease, offers)
    if shares is None:
        return False
    for share in shares:
        share.offer.spoken_for[share.label] += share.spares
        share.offer.reserved = add(
            share.offer.reserved, share.offer.need({share.label: share.launches})
        )
    for node in own:
        nodes.delete(state, node, f"{provider.name} is in trouble, and another provider has room")
    return True
