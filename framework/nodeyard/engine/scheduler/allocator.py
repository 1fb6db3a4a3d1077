"""One pass over the lease queue, which assigns nodes and reserves capacity.

A lease gets all the nodes that it lacks, or none. A lease that must wait reserves the resources
that it is short of, so later leases cannot starve it. Leases that need other resources go ahead.
"""

import enum
import heapq
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import islice, product, repeat

from nodeyard.engine.hosts import eviction
from nodeyard.engine.nodes import nodes
from nodeyard.engine.scheduler import warm_pools
from nodeyard.engine.scheduler.offers import Horizon, Offer, Share, fit, groups
from nodeyard.engine.scheduler.tenant_limits import TenantLimits
from nodeyard.engine.state import State
from nodeyard.engine.state.lease_queue import Shape, Waiter
from nodeyard.engine.state.ledger import Account, Charges, charges
from nodeyard.engine.state.quarantine import WARM_POOLS, blaming
from nodeyard.model.records import Lease, Node
from nodeyard.sdk import QuotaExceeded, add, shortfall, subtract


class _Outcome(enum.Enum):
    SERVED = enum.auto()
    EVICTING = enum.auto()  # capacity is being freed, and there may be more for the next lease
    BLOCKED = enum.auto()
    STARTS_OVER = enum.auto()  # the lease gave up its nodes, and must be queued again


def allocate(state: State) -> None:
    offers = [Offer(provider) for provider in state.providers.values() if provider.is_open]
    heads = [(line[0].rank, 0, line) for line in state.queue.lines.values()]
    heapq.heapify(heads)
    limits = TenantLimits(state)
    while heads:
        _, position, line = heapq.heappop(heads)
        waiter = line[position]
        # After a failure, a provider that has not failed this lease comes first.
        ranked = sorted(offers, key=lambda offer: waiter.lease.failures.get(offer.provider.name, 0))
        candidates = list(groups(ranked, waiter.shape))
        with blaming(waiter.lease):
            outcome = _try_to_serve(state, limits.affordable(waiter, candidates), waiter)
        if outcome is _Outcome.STARTS_OVER:
            return
        if outcome is not _Outcome.SERVED:
            limits.reserve(waiter, candidates, is_promised=outcome is _Outcome.EVICTING)
        if outcome is _Outcome.EVICTING:
            position += 1
        if outcome is not _Outcome.BLOCKED and position < len(line):
            heapq.heappush(heads, (line[position].rank, position, line))
    for offer in offers:
        offer.provider.reserved = offer.reserved
    if WARM_POOLS not in state.quarantined:
        with blaming(WARM_POOLS):
            warm_pools.balance(state, offers)


def _try_to_serve(state: State, candidates: list[list[Offer]], waiter: Waiter) -> _Outcome:
    lease, shape = waiter.lease, waiter.shape
    wanted = dict(shape.wanted)

    awaited = False
    for horizon in (Horizon.WARM, Horizon.NOW):
        for group in candidates:
            if horizon is Horizon.NOW and any(offer.is_awaited(wanted) for offer in group):
                awaited = True
                break
            if shares := fit(group, shape, horizon):
                _assign(state, lease, shares)
                return _Outcome.SERVED

    if not awaited:
        for horizon, group in product((Horizon.SOON, Horizon.SHORTLY), candidates):
            if shares := fit(group, shape, horizon):
                return _wait_for_capacity(state, waiter, shares)
        if shape.started_on:
            # Leases that each keep some of their nodes could deadlock, so this one gives up its
            # own.
            state.queue.remove(lease)
            state.dirty.mark_leases([lease.id])
            for node in state.nodes_of(lease):
                nodes.detach(state, node, f"lease {lease.id} cannot get its other nodes here yet")
            return _Outcome.STARTS_OVER

    for group in candidates:
        # Reserve capacity only where the release of Nodeyard's own nodes would let it launch.
        if shares := fit(group, shape, Horizon.LATER):
            _reserve_hosts(shape, shares)
            for offer in group:
                need = _reserve_spares(offer, shape, wanted)
                offer.scarce.update(_reserve(offer, waiter, need))
        for offer in group:
            _evict_for_quota(state, offer, lease, wanted)
    return _Outcome.BLOCKED


def _assign(state: State, lease: Lease, shares: list[Share]) -> None:
    state.queue.remove(lease)
    for share in shares:
        provider = share.offer.provider
        spares = provider.spares[share.label].within(share.zone)
        for node in list(islice(spares.best_first(), share.spares)):
            nodes.attach(state, node, lease)
        for booking in share.bookings or repeat(None, share.launches):
            nodes.book(state, provider, share.label, share.zone, lease, booking)


def _reserve_hosts(shape: Shape, shares: list[Share]) -> bool:
    """If the lease is short of hosts, reserve those that it waits for and return True."""
    short = False
    for offer in dict.fromkeys(share.offer for share in shares if share.bookings):
        own = [share for share in shares if share.offer is offer]
        zone = offer.zone_for(shape, Horizon.NOW)
        wanted = {}
        for share in own:
            spares = offer.spares_for(shape, share.label, zone, Horizon.NOW)
            wanted[share.label] = max(share.launches - spares, 0)
        if not offer.has_hosts_for(shape, wanted, zone):
            offer.reserved_hosts.update(each.host for share in own for each in share.bookings)
            short = True
    return short


def _wait_for_capacity(state: State, waiter: Waiter, shares: list[Share]) -> _Outcome:
    by_offer: dict[Offer, Counter[str]] = {}
    short_of_hosts = _reserve_hosts(waiter.shape, shares)
    for share in shares:
        by_offer.setdefault(share.offer, Counter())[share.label] += share.launches
    for offer, wanted in by_offer.items():
        # Add no warm nodes: leases that this pass does not reach would only evict them.
        offer.contested = True
        need = _reserve_spares(offer, waiter.shape, wanted)
        coming = subtract(offer.provider.ledger.available(Account.LEAVING), offer.reserved)
        _reserve(offer, waiter, need)
        _free_capacity(state, offer, waiter.lease, shortfall(need, coming))
        _evict_for_quota(state, offer, waiter.lease, wanted)
        if short_of_hosts:
            bookings = [each for s in shares if s.offer is offer for each in s.bookings]
            eviction.free_capacity(state, offer.provider, bookings, f"lease {waiter.lease.id}")
    more = any(next(_evictable(offer), None) for offer in by_offer)
    return _Outcome.EVICTING if more else _Outcome.BLOCKED


def _reserve_spares(offer: Offer, shape: Shape, wanted: Mapping[str, int]) -> Charges:
    """Reserve the spare nodes that a waiting lease will use. Return the cost of its other nodes."""
    rest, zone = {}, offer.zone_for(shape, Horizon.NOW)
    for label, count in wanted.items():
        if offer.makes(label):
            spares = min(count, offer.spares_for(shape, label, zone, Horizon.NOW))
            offer.reserved_spares[label] += spares
            rest[label] = count - spares
    return offer.need(rest)


def _reserve(offer: Offer, waiter: Waiter, need: Charges) -> Charges:
    """Reserve each resource that the lease has ever been short of. Return what it lacks now."""
    name, short = offer.provider.name, shortfall(need, offer.available(Horizon.NOW))
    waiter.short.update((name, key) for key in short)
    kept = {key: amount for key, amount in need.items() if (name, key) in waiter.short}
    offer.reserved = add(offer.reserved, kept)
    return short


def _free_capacity(state: State, offer: Offer, lease: Lease, short: Charges) -> None:
    """Delete enough spare nodes to free the amounts in `short`."""
    missing = dict(short)
    victims = []
    for node in _evictable(offer):
        if not missing:
            break
        frees = charges(node.label, node.cost)
        if any(frees.get(key) for key in missing):
            victims.append(node)
            missing = {key: left for key, left in subtract(missing, frees).items() if left > 0}
    for node in victims:
        _evict(state, node, lease)


def _evict_for_quota(state: State, offer: Offer, lease: Lease, wanted: Mapping[str, int]) -> None:
    """Evict a spare node after repeated quota errors, which show a limit that was not reported."""
    for label in wanted:
        backoff = offer.provider.backoffs.get(label)
        if not backoff or not isinstance(backoff.error, QuotaExceeded):
            continue
        offer.contested = True
        if backoff.waiting and backoff.failures > 1 and not backoff.evicted:
            victim = next((node for node in _evictable(offer) if node.label not in wanted), None)
            if victim:
                backoff.evicted = True
                _evict(state, victim, lease)


def _evictable(offer: Offer) -> Iterator[Node]:
    for label, spares in list(offer.provider.spares.items()):
        yield from islice(warm_pools.eviction_order(spares), offer.unreserved_spares(label))


def _evict(state: State, node: Node, lease: Lease) -> None:
    nodes.delete(state, node, f"it was evicted to free capacity for lease {lease.id}")
