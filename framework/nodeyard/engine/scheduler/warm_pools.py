"""Keeping warm pools filled, with the capacity that no lease needs."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice

from nodeyard.engine.nodes import nodes, zones
from nodeyard.engine.scheduler.offers import Horizon, Offer, Share, fit, how_many
from nodeyard.engine.state import State
from nodeyard.engine.state.lease_queue import Shape
from nodeyard.engine.state.provider import Provider
from nodeyard.engine.state.spare_nodes import SpareNodes
from nodeyard.model.records import Node
from nodeyard.placement.problem import Booking

_ROTATION_STEPS = 10


def eviction_order(*pools: SpareNodes) -> Iterator[Node]:
    """Yield first the nodes that are furthest from ready, then those that are oldest."""
    return chain(
        *(reversed(pool.launching.values()) for pool in pools),
        *(pool.ready.values() for pool in pools),
    )


def balance(state: State, offers: Sequence[Offer]) -> None:
    """Launch or delete spare nodes until each label's pool has its size."""
    serving = [offer.provider for offer in offers]
    paused = [provider for provider in state.providers.values() if provider.record.paused]
    wanted = state.queue.labels()
    for label, pool in state.pools.sizes.items():
        count, pool.is_short = _count(serving, label), False
        if count < pool.size:
            _fill(state, offers, label, pool.size - count)
            pool.is_short = _count(serving, label) < pool.size
        elif pool.most and (stale := _stale(state, serving, label, pool.most)):
            _rotate(state, offers, label, pool.size, stale)
        elif label not in wanted:
            _trim(state, serving, label, count - pool.most)
        if paused:
            _trim(state, paused, label, _count(paused, label) - pool.most)


def sparing_launches(state: State, shape: Shape, shares: list[Share]) -> list[Share]:
    """Have a lease launch its own nodes where it would take those that `auto-ready` is launching.

    Its start is cold either way, and those nodes can give the next leases a warm one.
    """
    labels = frozenset(
        share.label
        for share in shares
        if share.spares > len(share.offer.spares(shape, share.label, share.zone).ready)
        and (auto := state.policy.pools[share.label].auto_ready)
        and not auto.take_booting
        and _count([*state.providers.values()], share.label) <= state.pools.sizes[share.label].size
    )
    if not labels:
        return shares
    group = list(dict.fromkeys(share.offer for share in shares))
    return fit(group, replace(shape, ready_only=labels), Horizon.NOW) or shares


def _count(providers: Sequence[Provider], label: str) -> int:
    return sum(len(provider.spares.get(label, ())) for provider in providers)


def _fill(state: State, offers: Sequence[Offer], label: str, lacking: int) -> None:
    makers = (offer for offer in offers if offer.makes(label) and not offer.claims.contested)
    ranked = sorted(makers, key=lambda o: (o.provider.policy.priority, o.price([(label, 1)])))
    for offer in (each for maker in ranked for each in maker.each_variant(label)):
        if not lacking:
            return
        priority, has_price = offer.provider.policy.priority, offer.variant(label).price is not None
        rivals = (
            each for each in ranked if has_price and each.provider.policy.priority == priority
        )
        if any(each.is_awaited([label]) for each in (offer, *rivals)):  # a rival may be cheaper
            return
        if offer.launches(label, Horizon.NOW):
            count = how_many(offer.charges(label), offer.available(Horizon.NOW), lacking)
            if offer.provider.keeps_failing(label):
                count = min(count, 1)
            zone = zones.to_launch_in(offer.provider, label)
            bookings: Sequence[Booking | None] = [None] * count
            if count and (draft := offer.draft(None, Horizon.NOW)):
                zone = None
                hosts = offer.provider.hosts
                bookings = hosts.place(draft, label, count, kept=offer.reserved_hosts)
            for booking in bookings:
                nodes.book(state, offer.provider, label, offer.variant(label), zone, None, booking)
            lacking -= len(bookings)


def _stale(state: State, providers: Sequence[Provider], label: str, size: int) -> list[Node]:
    """Return the next few warm nodes whose image has a newer version."""
    found: list[Node] = []
    for provider in filter(state.is_verified, providers):
        ready, used = provider.spares[label].ready, []
        for node_id in provider.images.stale:
            if len(found) >= math.ceil(size / _ROTATION_STEPS):
                break
            if node_id in ready:
                found.append(ready[node_id])
            elif node_id not in provider.nodes or not provider.nodes[node_id].state.is_unused:
                used.append(node_id)
        for node_id in used:
            del provider.images.stale[node_id]
    return found


def _rotate(
    state: State, offers: Sequence[Offer], label: str, size: int, stale: list[Node]
) -> None:
    """Replace stale nodes. Launch first if there is capacity, so that the pool does not shrink."""
    serving = [offer.provider for offer in offers]
    surplus = sum(len(provider.spares[label].ready) for provider in serving) - size
    if surplus <= 0 and not any(provider.spares[label].launching for provider in serving):
        _fill(state, offers, label, len(stale))
        could_launch = any(o.makes(label) and o.launches(label, Horizon.NOW) for o in offers)
        if could_launch and _count(serving, label) == size:
            surplus = 1
    for node in stale[: max(surplus, 0)]:
        nodes.delete(state, node, "a different version of its image is now in service")


def _trim(state: State, providers: Sequence[Provider], label: str, surplus: int) -> None:
    if surplus <= 0:
        return
    pools = [each.spares[label] for each in reversed(providers) if state.is_verified(each)]
    for node in list(islice(eviction_order(*pools), surplus)):
        nodes.delete(state, node, "no lease or warm pool needs it")
