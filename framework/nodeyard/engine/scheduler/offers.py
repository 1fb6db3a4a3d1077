"""Whether a set of nodes fits on a set of providers."""

import copy
import enum
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import TYPE_CHECKING, Any

from nodeyard.engine.nodes import zones
from nodeyard.engine.state.hosts import YIELDING
from nodeyard.engine.state.lease_queue import Shape
from nodeyard.engine.state.ledger import Account, Charges, Key
from nodeyard.engine.state.provider import Provider
from nodeyard.engine.state.spare_nodes import SpareNodes
from nodeyard.engine.state.variants import LabelVariant
from nodeyard.model.records import NodeState
from nodeyard.placement.problem import Booking
from nodeyard.sdk import add, lowest, scale, subtract

if TYPE_CHECKING:
    from nodeyard.placement.ledger import Draft


class Horizon(enum.Enum):
    """How far ahead to look for capacity. Each value assumes that more has happened."""

    WARM = enum.auto()  # only nodes that are ready now
    NOW = enum.auto()  # new nodes are launched
    SOON = enum.auto()  # deletes finish, and spare nodes are evicted
    SHORTLY = enum.auto()  # the provider also recovers from a transient failure
    LATER = enum.auto()  # all leases that can expire have ended
    EVER = enum.auto()  # stacks, clusters, long holds and the provider's other users leave too


_IGNORED_ON_HOSTS = {
    Horizon.NOW: (),
    Horizon.SOON: YIELDING,
    Horizon.SHORTLY: YIELDING,
    Horizon.LATER: (*YIELDING, Account.TAKEN.name),
}


# Past this many combinations of variants, a request's labels fall back together.
_COMBINATIONS = 64


@dataclass(slots=True)
class Claims:
    """What the leases earlier in the queue have claimed of one provider."""

    reserved: Charges = field(default_factory=dict)
    contested: bool = False
    """Whether leases want more than they have reserved, so that no warm node may be added."""


class Offer:
    """The capacity that one provider has left, during one pass over the queue.

    `choosing` gives offers of the same capacity as particular variants. They share all claims.
    """

    def __init__(self, provider: Provider) -> None:
        self.provider = provider
        self.claims = Claims()
        self._chosen: Mapping[str, LabelVariant] = {}
        self.reserved_spares: Counter[str] = Counter()
        self.scarce: set[Key] = set()
        """Resources that earlier leases lack. Spare nodes that use them are not handed out."""
        self.reserved_hosts: set[str] = set()

    def choosing(self, chosen: Mapping[str, LabelVariant]) -> "Offer":
        offer = copy.copy(self)
        offer._chosen = chosen
        return offer

    def each_variant(self, label: str) -> list["Offer"]:
        """Return an offer for each of the label's variants, best first, unless one is chosen."""
        variants = [] if label in self._chosen else self.provider.variants(label)
        return [self.choosing({label: each}) for each in variants] if variants[1:] else [self]

    def variant(self, label: str) -> LabelVariant:
        return self._chosen.get(label) or self.provider.open_variants(label)[0]

    def charges(self, label: str) -> Charges:
        return self.variant(label).charges

    def is_open(self, label: str) -> bool:
        """Say whether the label's variant has not recently been found to have no capacity."""
        return label not in self._chosen or self._chosen[label] in self.provider.open_variants(
            label
        )

    def price(self, wanted: Iterable[tuple[str, int]]) -> float:
        """Return the price of those of the nodes that it makes. An unknown price is the highest."""
        prices = ((self.variant(label).price, n) for label, n in wanted if self.makes(label))
        return sum(math.inf if price is None else price * count for price, count in prices)

    def spares(self, shape: Shape, label: str, zone: str | None) -> SpareNodes:
        """A tenant's limits were checked for this variant, so it gets no spare node of another."""
        chosen = self._chosen.get(label) if shape.tenant else None
        return self.provider.spares[label].within(zone, chosen.name if chosen else None)

    def makes(self, label: str) -> bool:
        return label in self.provider.policy.labels

    def unreserved_spares(self, label: str) -> int:
        return max(len(self.provider.spares[label]) - self.reserved_spares[label], 0)

    def zone_for(self, shape: Shape, horizon: Horizon) -> str | None:
        """Choose where all of the shape's nodes on this provider go."""
        # Later horizons assign no nodes, and count capacity for the provider as a whole.
        if not self.provider.zones or horizon not in (Horizon.WARM, Horizon.NOW):
            return None
        if shape.has_site and self.provider.policy.has_hosts:
            return None
        if current := dict(shape.zones).get(self.provider.name):
            return current
        wanted = [(label, count) for label, count in shape.wanted if self.makes(label)]

        def zone_rank(zone: str) -> tuple[bool, bool, int, float]:
            lacking = Counter(
                {label: n - self.spares_for(shape, label, zone, horizon) for label, n in wanted}
            )
            last_full = zones.last_full(self.provider, zone, +lacking)
            # If all zones are full, prefer the one with spare nodes, to avoid relaunching them.
            hostless = not self.has_hosts_for(shape, +lacking, zone)
            return hostless, last_full > -math.inf, (+lacking).total(), last_full

        return min(self.provider.zones, key=zone_rank)

    def spares_for(self, shape: Shape, label: str, zone: str | None, horizon: Horizon) -> int:
        # Later horizons count spare nodes as free capacity instead.
        is_immediate = horizon in (Horizon.WARM, Horizon.NOW)
        if not (is_immediate and shape.takes_spares and self.provider.quota_known):
            return 0
        if self.scarce and any(self.charges(label).get(key) for key in self.scarce):
            return 0
        spares = self.provider.spares[label]
        # While listings fail, a node that is still launching cannot become ready.
        if horizon is Horizon.WARM or self.provider.fault or label in shape.ready_only:
            free = max(len(spares.ready) - self.reserved_spares[label], 0)
            return min(free, len(self.spares(shape, label, zone).ready))
        return min(self.unreserved_spares(label), len(self.spares(shape, label, zone)))

    def draft(self, shape: Shape | None, horizon: Horizon, pack: bool = False) -> "Draft | None":
        """Start a tentative placement on hosts. Return None if the allocator chooses no hosts."""
        provider = self.provider
        if not provider.policy.has_hosts or horizon not in _IGNORED_ON_HOSTS:
            return None
        if shape and shape.has_site:
            return None
        return provider.hosts.ledger.draft(_IGNORED_ON_HOSTS[horizon], pack=pack)

    def has_hosts_for(self, shape: Shape, wanted: Mapping[str, int], zone: str | None) -> bool:
        hosts = self.provider.hosts
        where: dict[str, Any] = {"zone": zone, "host": shape.host, "kept": self.reserved_hosts}
        return any(
            (draft := self.draft(shape, Horizon.NOW, pack)) is None
            or all(
                len(hosts.place(draft, label, wanted[label], **where)) == wanted[label]
                for label in sorted(wanted, key=hosts.placement_order)
            )
            for pack in _packings([self], shape)
        )

    def may_have(self, host: str | None) -> bool:
        """Say whether the provider has this host or has not been listed yet. None means any."""
        provider = self.provider
        return host is None or (
            provider.policy.has_hosts
            and (host in provider.hosts.by_name or not provider.quota_known)
        )

    def launches(self, label: str, horizon: Horizon, has_image: bool = False) -> bool:
        provider = self.provider
        if not has_image and horizon is not Horizon.EVER and provider.lacks_image(label):
            return False
        if horizon is not Horizon.EVER and not self.is_open(label):
            return False
        match horizon:
            case Horizon.WARM:
                return False
            case Horizon.NOW | Horizon.SOON:
                launching = provider.counts[label, NodeState.LAUNCHING]
                retrying = provider.keeps_failing(label) and launching
                blocked = retrying or provider.block_reason(label, has_image=True)
                return provider.quota_wanted_after is None and not blocked
            case Horizon.SHORTLY:
                blocked = provider.block_reason(label, ignore_transient=True, has_image=True)
                return provider.quota_known and not (blocked or provider.keeps_failing(label))
            case Horizon.LATER:
                return not provider.keeps_failing(label) and label not in provider.quota.unpriced
            case Horizon.EVER:
                return True

    def available(self, horizon: Horizon) -> Charges:
        ledger = self.provider.ledger
        match horizon:
            case Horizon.WARM:
                return {}
            case Horizon.NOW:
                return subtract(ledger.available(), self.claims.reserved)
            case Horizon.SOON | Horizon.SHORTLY:
                available = ledger.available(Account.LEAVING, Account.SPARE)
                return subtract(available, self.claims.reserved, self.need(self.reserved_spares))
            case Horizon.LATER:
                return ledger.available(Account.TAKEN, Account.SPARE, Account.LEAVING)
            case Horizon.EVER:
                return ledger.capacity

    def need(self, wanted: Mapping[str, int]) -> Charges:
        return add(*(scale(self.charges(label), count) for label, count in wanted.items()))

    def is_exhausted(self, label: str) -> bool:
        """Say whether no further lease can get a node of this label here, or reserve any more."""
        one = Shape(((label, 1),), same_provider=True)
        if self.spares_for(one, label, None, Horizon.NOW):
            return False
        if not (self.launches(label, Horizon.NOW) or self.launches(label, Horizon.SHORTLY)):
            return True
        if self.reserved_hosts and not fit([self], one, Horizon.SHORTLY):
            return not fit([self], one, Horizon.NOW)
        available, cost = self.available(Horizon.SOON), self.charges(label)
        return any(cost.get(key) and left <= 0 for key, left in available.items())

    def is_awaited(self, labels: Iterable[str]) -> bool:
        """Say whether leases should wait briefly for this provider's quota to be read."""
        provider = self.provider
        return provider.awaited and not any(provider.block_reason(label) for label in labels)


@dataclass(frozen=True, slots=True)
class Share:
    """The part of a request that one provider serves with one label."""

    offer: Offer
    label: str
    zone: str | None
    spares: int
    launches: int
    bookings: Sequence[Booking] = ()
    """One for each launch, if Nodeyard chooses the provider's hosts."""


def groups(offers: Iterable[Offer], shape: Shape) -> Iterator[list[Offer]]:
    """Yield each set of providers that might serve `shape` together, in the order given.

    A set comes once for each choice of variants, best first.
    """
    labels = [label for label, _ in shape.wanted]
    allowed = [
        offer
        for offer in offers
        if offer.provider.name not in shape.given_up and offer.may_have(shape.host)
    ]
    if not shape.same_provider:
        yield from _by_variant([each for each in allowed if any(map(each.makes, labels))], labels)
        return
    for offer in allowed:
        if all(map(offer.makes, labels)) and shape.started_on <= {offer.provider.name}:
            yield from _by_variant([offer], labels)


def _by_variant(group: list[Offer], labels: list[str]) -> Iterator[list[Offer]]:
    choices = {
        (offer, label): variants
        for offer, label in product(group, labels)
        if offer.makes(label) and len(variants := offer.provider.variants(label)) > 1
    }
    if not choices:
        yield group
        return
    picks: Iterable[Sequence[LabelVariant]] = product(*choices.values())
    if math.prod(map(len, choices.values())) > _COMBINATIONS:
        still_open = [offer.provider.open_variants(label) for offer, label in choices]
        picks = _in_step(still_open) + _in_step(list(choices.values()))
    for pick in picks:
        chosen = dict(zip(choices, pick, strict=True))
        yield [
            offer.choosing({label: each for (own, label), each in chosen.items() if own is offer})
            for offer in group
        ]


def _in_step(choices: list[list[LabelVariant]]) -> list[list[LabelVariant]]:
    """Return the first of each list, then the second of each, and so on."""
    ranks = range(max(map(len, choices)))
    return [[each[min(rank, len(each) - 1)] for each in choices] for rank in ranks]


def fit(group: Sequence[Offer], shape: Shape, horizon: Horizon) -> list[Share] | None:
    """Return how `group` would serve all of `shape`, or None."""
    if horizon is Horizon.WARM and not all(
        any(offer.provider.spares[label].ready for offer in group) for label, _ in shape.wanted
    ):
        return None  # the usual case while leases wait, and not worth choosing zones for
    attempts = (_fit(group, shape, horizon, pack) for pack in _packings(group, shape))
    return next(filter(None, attempts), None)


def fits_beside_own_nodes(group: Sequence[Offer], shape: Shape, tenant: str) -> bool:
    """Say whether `shape` would fit once the leases of all other tenants had ended."""
    return any(_fit(group, shape, Horizon.LATER, pack, tenant) for pack in _packings(group, shape))


def _packings(group: Sequence[Offer], shape: Shape) -> tuple[bool, ...]:
    """Return the values of `pack` to try. Mixed sizes may fit when packed but not when spread."""
    mixed = len(shape.wanted) > 1 and any(offer.provider.policy.has_hosts for offer in group)
    return (False, True) if mixed else (False,)


def _fit(
    group: Sequence[Offer], shape: Shape, horizon: Horizon, pack: bool, staying: str | None = None
) -> list[Share] | None:
    """`staying` is a tenant whose nodes do not count as free capacity."""

    def flexibility(item: tuple[str, int]) -> tuple[int, list[tuple[int, float]]]:
        providers = [offer.provider for offer in group if offer.makes(item[0])]
        return len(providers), [each.hosts.placement_order(item[0]) for each in providers]

    available = {offer: offer.available(horizon) for offer in group}
    if staying:
        for offer in group:
            ledger = offer.provider.ledger
            on_hosts = subtract(offer.provider.host_totals(), ledger.accounts[Account.LONG_TERM])
            available[offer] = subtract(
                lowest(available[offer], on_hosts), ledger.taken_by(staying)
            )
    chosen = {offer: offer.zone_for(shape, horizon) for offer in group}
    drafts: dict[Offer, Draft | None] = {}
    shares = []
    # Place the most constrained label first, before the others use the capacity that it needs.
    for label, left in sorted(shape.wanted, key=flexibility) if shape.wanted[1:] else shape.wanted:
        for offer in group:
            if not left or not offer.makes(label):
                continue
            spares, launches = min(left, offer.spares_for(shape, label, chosen[offer], horizon)), 0
            bookings: list[Booking] = []
            if spares < left and offer.launches(label, horizon, shape.checks_image):
                each = offer.charges(label)
                launches = how_many(each, available[offer], left - spares)
                if launches and offer not in drafts:
                    drafts[offer] = offer.draft(shape, horizon, pack)
                if launches and (draft := drafts[offer]):
                    bookings = offer.provider.hosts.place(
                        draft,
                        label,
                        launches,
                        zone=chosen[offer],
                        host=shape.host,
                        kept=() if horizon is Horizon.LATER else offer.reserved_hosts,
                    )
                    launches = len(bookings)
                available[offer] = subtract(available[offer], scale(each, launches))
            if spares or launches:
                shares.append(Share(offer, label, chosen[offer], spares, launches, bookings))
                left -= spares + launches  # noqa: PLW2901
        if left:
            return None
    return shares


def how_many(each: Charges, available: Charges, most: int) -> int:
    counts = (
        round(available[key] / amount, 9)
        for key, amount in each.items()
        if amount and key in available
    )
    return max(math.floor(min([most, *counts])), 0)
