"""One pass over the queue: who gets which nodes, and who keeps their turn for what.

A lease gets all the nodes that it lacks, or none. One that must wait reserves what it is short
of, so that later leases cannot starve it, while those that need other things pass it by.
"""

import enum
import heapq
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import islice, product, repeat

from nodeyard.engine import nodes, warm
from nodeyard.engine.allowances import Allowances
from nodeyard.engine.hosts import crowding
from nodeyard.engine.ledger import Account, Charges, charges
from nodeyard.engine.offers import Horizon, Offer, Share, fit, groups
from nodeyard.engine.queue import Shape, Waiter
from nodeyard.engine.state import State
from nodeyard.model.records import Lease, Node
from nodeyard.sdk import QuotaExceeded, add, shortfall, subtract


class _Turn(enum.Enum):
    SERVED = enum.auto()
    EVICTING = enum.auto()  # room is on its way, and there may be more for the next in line
    BLOCKED = enum.auto()
    STARTS_OVER = enum.auto()  # it gave up its nodes, and must be queued anew


def allocate(state: State) -> None:
    offers = [Offer(provider) for provider in state.providers.values() if provider.is_open]
    fronts = [(line[0].rank, 0, line) for line in state.queue.lines.values()]
    heapq.heapify(fronts)
    allowances = Allowances(state)
    while fronts:
        _, position, line = heapq.heappop(fronts)
        waiter = line[position]
        # After a failure, a provider that has not failed this lease comes first.
        ranked = sorted(offers, key=lambda offer: waiter.lease.failures.get(offer.provider.name, 0))
        candidates = list(groups(ranked, waiter.shape))
        turn = _take_turn(state, allowances.affordable(waiter, candidates), waiter)
        if turn is _Turn.STARTS_OVER:
            return
        if turn is not _Turn.SERVED:
            allowances.keep_turn(waiter, candidates, is_promised=turn is _Turn.EVICTING)
        if turn is _Turn.EVICTING:
            position += 1
        if turn is not _Turn.BLOCKED and position < len(line):
            heapq.heappush(fronts, (line[position].rank, position, line))
    for offer in offers:
        offer.provider.reserved = offer.reserved
    warm.balance(state, offers)


def _take_turn(state: State, candidates: list[list[Offer]], waiter: Waiter) -> _Turn:
    lease, shape = waiter.lease, waiter.shape
    wanted = dict(shape.wanted)

    awaited = False
    for horizon in (Horizon.WARM, Horizon.NOW):
        for group in candidates:
            if horizon is Horizon.NOW and any(offer.is_awaited(wanted) for offer in group):
                awaited = True
                break
            if shares := fit(group, shape, horizon):
                _hand_out(state, lease, shares)
                return _Turn.SERVED

    if not awaited:
        for horizon, group in product((Horizon.SOON, Horizon.SHORTLY), candidates):
            if shares := fit(group, shape, horizon):
                return _wait_briefly(state, waiter, shares)
        if shape.started_on:
            # Leases that each keep a part could wait for one another for ever.
            state.queue.remove(lease)
            state.unreviewed[lease.id] = None
            for node in state.nodes_of(lease):
                nodes.detach(state, node, f"lease {lease.id} cannot be completed here for now")
            return _Turn.STARTS_OVER

    for group in candidates:
        # Holding others up is pointless if no release of ours would let it launch.
        if shares := fit(group, shape, Horizon.LATER):
            _keep_hosts(shape, shares)
            for offer in group:
                need = _speak_for_spares(offer, shape, wanted)
                offer.frozen.update(_reserve(offer, waiter, need))
        for offer in group:
            _yield_to_hidden_quota(state, offer, lease, wanted)
    return _Turn.BLOCKED


def _hand_out(state: State, lease: Lease, shares: list[Share]) -> None:
    state.queue.remove(lease)
    for share in shares:
        provider = share.offer.provider
        spares = provider.spares[share.label].within(share.zone)
        for node in list(islice(spares.best_first(), share.spares)):
            nodes.attach(state, node, lease)
        for booking in share.bookings or repeat(None, share.launches):
            nodes.book(state, provider, share.label, share.zone, lease, booking)


def _keep_hosts(shape: Shape, shares: list[Share]) -> bool:
    """If the lease is short of hosts, give later ones none of those that it is waiting for."""
    short = False
    for offer in dict.fromkeys(share.offer for share in shares if share.bookings):
        own = [share for share in shares if share.offer is offer]
        zone = offer.zone_for(shape, Horizon.NOW)
        wanted = {
            share.label: max(
                share.launches - offer.spares_for(shape, share.label, zone, Horizon.NOW), 0
            )
            for share in own
        }
        if not offer.has_hosts_for(shape, wanted, zone):
            offer.kept_hosts.update(each.host for share in own for each in share.bookings)
            short = True
    return short


def _wait_briefly(state: State, waiter: Waiter, shares: list[Share]) -> _Turn:
    by_offer: dict[Offer, Counter[str]] = {}
    short_of_hosts = _keep_hosts(waiter.shape, shares)
    for share in shares:
        by_offer.setdefault(share.offer, Counter())[share.label] += share.launches
    for offer, wanted in by_offer.items():
        # Those behind it may go unheard in this pass, and would evict what the pool added.
        offer.contested = True
        need = _speak_for_spares(offer, waiter.shape, wanted)
        coming = subtract(offer.provider.ledger.room(Account.LEAVING), offer.reserved)
        _reserve(offer, waiter, need)
        _make_room(state, offer, waiter.lease, shortfall(need, coming))
        _yield_to_hidden_quota(state, offer, waiter.lease, wanted)
        if short_of_hosts:
            bookings = [each for s in shares if s.offer is offer for each in s.bookings]
            crowding.make_room(state, offer.provider, bookings, f"lease {waiter.lease.id}")
    more = any(next(_victims(offer), None) for offer in by_offer)
    return _Turn.EVICTING if more else _Turn.BLOCKED


def _speak_for_spares(offer: Offer, shape: Shape, wanted: Mapping[str, int]) -> Charges:
    """Keep the spare nodes that a waiting lease will use, and return what the rest needs."""
    rest, zone = {}, offer.zone_for(shape, Horizon.NOW)
    for label, count in wanted.items():
        if offer.makes(label):
            spares = min(count, offer.spares_for(shape, label, zone, Horizon.NOW))
            offer.spoken_for[label] += spares
            rest[label] = count - spares
    return offer.need(rest)


def _reserve(offer: Offer, waiter: Waiter, need: Charges) -> Charges:
    """Keep the lease's turn for all that it has ever been short of. Return what it lacks now."""
    name, short = offer.provider.name, shortfall(need, offer.room(Horizon.NOW))
    waiter.short.update((name, key) for key in short)
    kept = {key: amount for key, amount in need.items() if (name, key) in waiter.short}
    offer.reserved = add(offer.reserved, kept)
    return short


def _make_room(state: State, offer: Offer, lease: Lease, short: Charges) -> None:
    """Delete spare nodes until nothing is `short`."""
    missing = dict(short)
    victims = []
    for node in _victims(offer):
        if not missing:
            break
        frees = charges(node.label, node.cost)
        if any(frees.get(key) for key in missing):
            victims.append(node)
            missing = {key: left for key, left in subtract(missing, frees).items() if left > 0}
    for node in victims:
        _evict(state, node, lease)


def _yield_to_hidden_quota(
    state: State, offer: Offer, lease: Lease, wanted: Mapping[str, int]
) -> None:
    """Evict a spare node for each repeated refusal that the sums cannot explain."""
    provider = offer.provider
    for label in wanted:
        backoff = provider.backoffs.get(label)
        if not backoff or not isinstance(backoff.error, QuotaExceeded):
            continue
        offer.contested = True
        if backoff.waiting and backoff.failures > 1 and not backoff.evicted:
            victim = next((node for node in _victims(offer) if node.label not in wanted), None)
            if victim:
                backoff.evicted = True
                _evict(state, victim, lease)


def _victims(offer: Offer) -> Iterator[Node]:
    for label, spares in list(offer.provider.spares.items()):
        yield from islice(warm.least_useful(spares), offer.unclaimed(label))


def _evict(state: State, node: Node, lease: Lease) -> None:
    nodes.delete(state, node, f"it gave way to lease {lease.id}")
