"""Warm pools: the last in line for room, and the first to give it up."""

import math
from collections.abc import Iterator, Sequence
from itertools import chain, islice

from nodeyard.engine import nodes, zones
from nodeyard.engine.offers import Horizon, Offer, how_many
from nodeyard.engine.provider import Provider
from nodeyard.engine.spares import Spares
from nodeyard.engine.state import State
from nodeyard.model.records import Node
from nodeyard.placement.problem import Booking

_RENEWAL_STEPS = 10


def least_useful(*pools: Spares) -> Iterator[Node]:
    """Yield first the nodes that are furthest from ready, then those that are oldest."""
    return chain(
        *(reversed(pool.launching.values()) for pool in pools),
        *(pool.ready.values() for pool in pools),
    )


def balance(state: State, offers: Sequence[Offer]) -> None:
    """Bring each label's spare nodes to its `min-ready`, with the room that leases have left."""
    serving = [offer.provider for offer in offers]
    paused = [provider for provider in state.providers.values() if provider.record.paused]
    wanted = state.queue.labels()
    for label, pool in state.policy.pools.items():
        lacking = pool.min_ready - _count(serving, label)
        if lacking > 0:
            _fill(state, offers, label, lacking)
        elif pool.min_ready and (stale := _stale(state, serving, label, pool.min_ready)):
            _renew(state, offers, label, pool.min_ready, stale)
        elif label not in wanted:
            _trim(state, serving, label, -lacking)
        if paused:
            _trim(state, paused, label, _count(paused, label) - pool.min_ready)


def _count(providers: Sequence[Provider], label: str) -> int:
    return sum(len(provider.spares.get(label, ())) for provider in providers)


def _fill(state: State, offers: Sequence[Offer], label: str, lacking: int) -> None:
    for offer in offers:
        if not lacking or not offer.makes(label) or offer.contested:
            continue
        if offer.is_awaited([label]):
            return
        if offer.launches(label, Horizon.NOW):
            count = how_many(offer.provider.charges(label), offer.room(Horizon.NOW), lacking)
            if offer.provider.on_trial(label):
                count = min(count, 1)
            zone = zones.to_launch_in(offer.provider, label)
            bookings: Sequence[Booking | None] = [None] * count
            if count and (draft := offer.draft(None, Horizon.NOW)):
                zone = None
                bookings = offer.provider.fleet.place(draft, label, count, kept=offer.kept_hosts)
            for booking in bookings:
                nodes.book(state, offer.provider, label, zone, None, booking)
            lacking -= len(bookings)


def _stale(state: State, providers: Sequence[Provider], label: str, size: int) -> list[Node]:
    """Return the next few warm nodes whose image has a newer version."""
    found: list[Node] = []
    for provider in filter(state.is_vetted, providers):
        ready, used = provider.spares[label].ready, []
        for node_id in provider.shelf.stale:
            if len(found) >= math.ceil(size / _RENEWAL_STEPS):
                break
            if node_id in ready:
                found.append(ready[node_id])
            elif node_id not in provider.nodes or not provider.nodes[node_id].state.is_unused:
                used.append(node_id)
        for node_id in used:
            del provider.shelf.stale[node_id]
    return found


def _renew(state: State, offers: Sequence[Offer], label: str, size: int, stale: list[Node]) -> None:
    """Replace them: the new ones first if there is room, so that the pool does not shrink."""
    serving = [offer.provider for offer in offers]
    surplus = sum(len(provider.spares[label].ready) for provider in serving) - size
    if surplus <= 0 and not any(provider.spares[label].launching for provider in serving):
        _fill(state, offers, label, len(stale))
        could_launch = any(
            each.makes(label) and each.launches(label, Horizon.NOW) for each in offers
        )
        if could_launch and _count(serving, label) == size:
            surplus = 1
    for node in stale[: max(surplus, 0)]:
        nodes.delete(state, node, "its image has another version now")


def _trim(state: State, providers: Sequence[Provider], label: str, surplus: int) -> None:
    if surplus <= 0:
        return
    pools = [
        provider.spares[label] for provider in reversed(providers) if state.is_vetted(provider)
    ]
    for node in list(islice(least_useful(*pools), surplus)):
        nodes.delete(state, node, "no lease or warm pool wants it")
