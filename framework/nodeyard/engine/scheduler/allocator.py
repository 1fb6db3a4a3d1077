"""One pass over the lease queue, which assigns nodes and reserves capacity.

A lease gets all the nodes that it lacks, or none. A lease that must wait reserves the resources
that it is short of, so later leases cannot starve it. Leases that need other resources go ahead.
"""

import enum
import math
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import groupby, islice, product, repeat

from nodeyard.engine.hosts import eviction
from nodeyard.engine.nodes import nodes
from nodeyard.engine.scheduler import warm_pools
from nodeyard.engine.scheduler.fair_share import FairShare
from nodeyard.engine.scheduler.offers import (
    Horizon,
    Offer,
    Share,
    fit,
    fits_beside_own_nodes,
    groups,
)
from nodeyard.engine.scheduler.queue_order import Cursor, walk
from nodeyard.engine.scheduler.tenant_limits import TenantLimits
from nodeyard.engine.state import State
from nodeyard.engine.state.lease_queue import Shape, Waiter
from nodeyard.engine.state.ledger import WHOLE, Account, Charges, charges
from nodeyard.engine.state.provider import Provider
from nodeyard.engine.state.quarantine import WARM_POOLS, blaming
from nodeyard.model.records import Lease, Node
from nodeyard.sdk import QuotaExceeded, add, shortfall, subtract

# While a tenant waits for no more shapes than this, a pass looks at each of them.
_FEW_SHAPES = 4

_Reservation = tuple[Waiter, list[Offer], list[Share]]
"""A reservation that binds other tenants' leases only if they have a worse priority."""


class _Outcome(enum.Enum):
    SERVED = enum.auto()
    EVICTING = enum.auto()  # capacity is being freed, and there may be more for the next lease
    BLOCKED = enum.auto()
    STARTS_OVER = enum.auto()  # the lease gave up its nodes, and must be queued again


def allocate(state: State) -> None:
    offers = [Offer(provider) for provider in state.providers.values() if provider.is_open]
    limits, fair_share = TenantLimits(state), FairShare(state)
    fair_share.begin_pass()
    postponed: list[_Reservation] = []
    for waiter, cursor in walk(state.queue, fair_share):
        while postponed and postponed[0][0].rank[0] < waiter.rank[0]:
            earlier, group, shares = postponed.pop(0)
            _reserve_for_later(group, earlier, shares, fair_share)
        closed = [offer for offer in offers if not cursor.may_use(offer, waiter.shape)]
        usable = (offer for offer in offers if offer not in closed)
        candidates = [
            group
            for group in groups(sorted(usable, key=partial(_rank, waiter)), waiter.shape)
            if all(cursor.may_use(offer, waiter.shape) for offer in group)
        ]
        with blaming(waiter.lease):
            affordable = limits.affordable(waiter, candidates)
            outcome = _try_to_serve(state, affordable, waiter, cursor, fair_share, postponed)
        if outcome is _Outcome.STARTS_OVER:
            fair_share.end_pass()
            return
        if outcome is _Outcome.SERVED:
            fair_share.note_served(waiter)
        else:
            limits.reserve(waiter, candidates, is_promised=outcome is _Outcome.EVICTING)
        if outcome is _Outcome.BLOCKED:
            _wait_behind_own_leases(closed, limits, waiter, cursor)
            _note_exhausted_labels(offers, limits, waiter, cursor)
        else:
            cursor.go_on_behind(waiter)
    fair_share.end_pass()
    for offer in offers:
        offer.provider.reserved = offer.claims.reserved
    if WARM_POOLS not in state.quarantined:
        with blaming(WARM_POOLS):
            warm_pools.balance(state, offers)


def _rank(waiter: Waiter, offer: Offer) -> tuple[int, int, float]:
    """A provider that has not failed this lease comes first. Then priority counts, then price."""
    failures = waiter.lease.failures.get(offer.provider.name, 0)
    return failures, offer.provider.policy.priority, offer.price(waiter.shape.wanted)


def _note_exhausted_labels(
    offers: list[Offer], limits: TenantLimits, waiter: Waiter, cursor: Cursor
) -> None:
    """Find the labels that the tenant cannot get, so that its other leases for them are skipped."""
    # What holds for a client's lease need not hold for a managed one, such as an image's check.
    if len(cursor.queue.lines) <= _FEW_SHAPES or waiter.lease.kind.is_managed:
        return
    used_up, wanted = limits.used_up(waiter.lease.tenant), dict(waiter.shape.wanted)
    if (WHOLE, "instances") in used_up:
        cursor.exhausted.update(cursor.queue.labels)

    def is_exhausted(offer: Offer, label: str) -> bool:
        cost = offer.charges(label)
        closed = any(map(cost.get, used_up)) or bool(shortfall(cost, cursor.left(offer)))
        return closed or (label in wanted and offer.is_exhausted(label))

    for label in cursor.queue.labels.keys() - cursor.exhausted if used_up else wanted:
        variants = (each for one in offers if one.makes(label) for each in one.each_variant(label))
        if all(is_exhausted(offer, label) for offer in variants):
            cursor.exhausted.add(label)


def _try_to_serve(
    state: State,
    candidates: list[list[Offer]],
    waiter: Waiter,
    cursor: Cursor,
    fair_share: FairShare,
    postponed: list[_Reservation],
) -> _Outcome:
    lease, shape, tenant = waiter.lease, waiter.shape, waiter.lease.tenant
    wanted = dict(shape.wanted)

    shares = next(filter(None, (fit(group, shape, Horizon.WARM) for group in candidates)), None)
    shares, awaited = (shares, False) if shares else _best_launch(candidates, waiter)
    if shares:
        _assign(state, lease, shape, warm_pools.sparing_launches(state, shape, shares))
        return _Outcome.SERVED

    if not awaited:
        for horizon, group in product((Horizon.SOON, Horizon.SHORTLY), candidates):
            if shares := fit(group, shape, horizon):
                return _wait_for_capacity(state, waiter, shares, fair_share)
        if shape.started_on:
            # Leases that each keep some of their nodes could deadlock, so this one gives up its
            # own.
            state.queue.remove(lease)
            state.dirty.mark_leases([lease.id])
            for node in state.nodes_of(lease):
                nodes.detach(state, node, f"lease {lease.id} cannot get its other nodes here yet")
            return _Outcome.STARTS_OVER

    for group, shares in _best_to_wait_for(candidates, shape):
        # Reserve capacity only where the release of Nodeyard's own nodes would let it launch.
        if shares and fair_share.is_contested and not fits_beside_own_nodes(group, shape, tenant):
            _reserve_within_tenant(group, waiter, cursor)
            postponed.append((waiter, group, shares))
        elif shares:
            _reserve_for_later(group, waiter, shares, fair_share)
        for offer in group:
            _evict_for_quota(state, offer, lease, wanted)
    return _Outcome.BLOCKED


def _reserve_for_later(
    group: list[Offer], waiter: Waiter, shares: list[Share], fair_share: FairShare
) -> None:
    short_of_hosts = _reserve_hosts(waiter.shape, shares)
    for offer in group:
        need = _reserve_spares(offer, waiter.shape, dict(waiter.shape.wanted))
        offer.scarce.update(_reserve(offer, waiter, need))
        lacking = need if short_of_hosts else _ever_short_of(offer, waiter, need)
        fair_share.note_reserved(waiter, offer.provider, lacking)


def _reserve_within_tenant(group: list[Offer], waiter: Waiter, cursor: Cursor) -> None:
    """Hold up only the tenant's own leases, for a lease that does not fit beside its own nodes.

    Otherwise a tenant could stop all others, by keeping one node and asking for the whole provider.
    """
    for offer in group:
        need = offer.need({label: n for label, n in waiter.shape.wanted if offer.makes(label)})
        _note_shortages(offer, waiter, need)
        # A lease that lacks no amount may lack hosts, on which all of its needs depend.
        on_hosts = need if offer.provider.policy.has_hosts else {}
        cursor.keep(offer.provider, _ever_short_of(offer, waiter, need) or on_hosts)


def _wait_behind_own_leases(
    closed: list[Offer], limits: TenantLimits, waiter: Waiter, cursor: Cursor
) -> None:
    """On providers that its tenant's earlier leases keep it from, keep the later ones behind it."""
    if closed:
        candidates = limits.affordable(waiter, list(groups(closed, waiter.shape)))
        for group, shares in _best_to_wait_for(candidates, waiter.shape):
            if shares:
                _reserve_within_tenant(group, waiter, cursor)


def _best_launch(candidates: list[list[Offer]], waiter: Waiter) -> tuple[list[Share] | None, bool]:
    """Return how to serve the lease now, and whether it must first wait for a provider's quota.

    Each provider offers its best variant that fits, which may cost more than it was ranked by.
    """
    shape, labels = waiter.shape, dict(waiter.shape.wanted)
    best: list[Share] | None = None
    fitting: set[Provider] = set()
    for group in filter(None, candidates):
        if best:
            *tier, price = _rank(waiter, best[0].offer)
            if not shape.same_provider or price == math.inf:
                break
            if group[0].provider in fitting or list(_rank(waiter, group[0])[:2]) != tier:
                continue
        if any(offer.is_awaited(labels) for offer in group):
            return None, True
        if shares := fit(group, shape, Horizon.NOW):
            fitting.add(group[0].provider)
            if not best or _rank(waiter, group[0]) < _rank(waiter, best[0].offer):
                best = shares
    return best, False


def _best_to_wait_for(
    candidates: list[list[Offer]], shape: Shape
) -> Iterator[tuple[list[Offer], list[Share] | None]]:
    """Yield each set of providers once, with its best variants that will fit after other leases."""
    for _, same in groupby(candidates, key=lambda group: [offer.provider for offer in group]):
        tried = ((group, fit(group, shape, Horizon.LATER)) for group in same)
        first = next(tried)
        yield first if first[1] else next((each for each in tried if each[1]), first)


def _assign(state: State, lease: Lease, shape: Shape, shares: list[Share]) -> None:
    state.queue.remove(lease)
    for share in shares:
        provider, variant = share.offer.provider, share.offer.variant(share.label)
        spares = share.offer.spares(shape, share.label, share.zone)
        for node in list(islice(spares.best_first(), share.spares)):
            nodes.attach(state, node, lease)
        for booking in share.bookings or repeat(None, share.launches):
            nodes.book(state, provider, share.label, variant, share.zone, lease, booking)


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


def _wait_for_capacity(
    state: State, waiter: Waiter, shares: list[Share], fair_share: FairShare
) -> _Outcome:
    by_offer: dict[Offer, Counter[str]] = {}
    short_of_hosts = _reserve_hosts(waiter.shape, shares)
    for share in shares:
        by_offer.setdefault(share.offer, Counter())[share.label] += share.launches
    for offer, wanted in by_offer.items():
        # Add no warm nodes: leases that this pass does not reach would only evict them.
        offer.claims.contested = True
        need = _reserve_spares(offer, waiter.shape, wanted)
        coming = subtract(offer.provider.ledger.available(Account.LEAVING), offer.claims.reserved)
        _reserve(offer, waiter, need)
        lacking = need if short_of_hosts else _ever_short_of(offer, waiter, need)
        fair_share.note_reserved(waiter, offer.provider, lacking)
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
    short = _note_shortages(offer, waiter, need)
    offer.claims.reserved = add(offer.claims.reserved, _ever_short_of(offer, waiter, need))
    return short


def _note_shortages(offer: Offer, waiter: Waiter, need: Charges) -> Charges:
    short = shortfall(need, offer.available(Horizon.NOW))
    waiter.short.update((offer.provider.name, key) for key in short)
    return short


def _ever_short_of(offer: Offer, waiter: Waiter, need: Charges) -> Charges:
    name = offer.provider.name
    return {key: amount for key, amount in need.items() if (name, key) in waiter.short}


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
        offer.claims.contested = True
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
