"""Whether a set of nodes fits on a set of providers."""

import enum
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from nodeyard.engine import zones
from nodeyard.engine.hosts.fleet import YIELDING
from nodeyard.engine.ledger import Account, Charges, Key
from nodeyard.engine.provider import Provider
from nodeyard.engine.queue import Shape
from nodeyard.model.records import NodeState
from nodeyard.placement.problem import Booking
from nodeyard.sdk import add, scale, subtract

if TYPE_CHECKING:
    from nodeyard.placement.books import Draft


class Horizon(enum.Enum):
    """How much must happen before there is room."""

    WARM = enum.auto()  # nothing: the nodes are ready
    NOW = enum.auto()  # launches
    SOON = enum.auto()  # deletes end, and spare nodes give way
    SHORTLY = enum.auto()  # a provider's passing trouble ends too
    LATER = enum.auto()  # our holders release
    EVER = enum.auto()  # everyone else leaves too


_IGNORED_ON_HOSTS = {
    Horizon.NOW: (),
    Horizon.SOON: YIELDING,
    Horizon.SHORTLY: YIELDING,
    Horizon.LATER: (*YIELDING, Account.TAKEN.name),
}


class Offer:
    """What one provider has left for the next in line, during one pass over the queue."""

    def __init__(self, provider: Provider) -> None:
        self.provider = provider
        self.reserved: Charges = {}
        """Room that leases further up are waiting for."""
        self.spoken_for: Counter[str] = Counter()
        """Spare nodes that they will take."""
        self.frozen: set[Key] = set()
        """What they are short of. Spare nodes that use it will have to give way to them."""
        self.contested = False
        """Whether leases want more than they have reserved, so that no warm node may be added."""
        self.kept_hosts: set[str] = set()
        """The hosts on which they wait for room."""

    def makes(self, label: str) -> bool:
        return label in self.provider.policy.labels

    def unclaimed(self, label: str) -> int:
        return max(len(self.provider.spares[label]) - self.spoken_for[label], 0)

    def zone_for(self, shape: Shape, horizon: Horizon) -> str | None:
        """Choose where all of the shape's nodes on this provider go."""
        # Further out nothing is booked or handed over, and the room is the whole provider's.
        if not self.provider.zones or horizon not in (Horizon.WARM, Horizon.NOW):
            return None
        if shape.has_site and self.provider.policy.has_hosts:
            return None
        if begun := dict(shape.zones).get(self.provider.name):
            return begun
        wanted = [(label, count) for label, count in shape.wanted if self.makes(label)]

        def drawbacks(zone: str) -> tuple[bool, bool, int, float]:
            lacking = Counter(
                {label: n - self.spares_for(shape, label, zone, horizon) for label, n in wanted}
            )
            last_full = zones.last_full(self.provider, zone, +lacking)
            # Among full zones it stays with its nodes, or each try would launch them all anew.
            hostless = not self.has_hosts_for(shape, +lacking, zone)
            return hostless, last_full > -math.inf, (+lacking).total(), last_full

        return min(self.provider.zones, key=drawbacks)

    def _spares(self, label: str, zone: str | None, horizon: Horizon) -> int:
        # Further out, spare nodes count as room instead.
        if horizon not in (Horizon.WARM, Horizon.NOW) or not self.provider.quota_known:
            return 0
        if self.frozen and any(self.provider.charges(label).get(key) for key in self.frozen):
            return 0
        spares = self.provider.spares[label]
        # Without listings, a node that is still launching cannot come to be ready.
        if horizon is Horizon.WARM or self.provider.fault:
            unclaimed = max(len(spares.ready) - self.spoken_for[label], 0)
            return min(unclaimed, len(spares.within(zone).ready))
        return min(self.unclaimed(label), len(spares.within(zone)))

    def spares_for(self, shape: Shape, label: str, zone: str | None, horizon: Horizon) -> int:
        return self._spares(label, zone, horizon) if shape.takes_spares else 0

    def draft(self, shape: Shape | None, horizon: Horizon, pack: bool = False) -> "Draft | None":
        """Begin choosing hosts, if that is for the allocator to do."""
        provider = self.provider
        if not provider.policy.has_hosts or horizon not in _IGNORED_ON_HOSTS:
            return None
        if shape and shape.has_site:
            return None
        return provider.fleet.books.draft(_IGNORED_ON_HOSTS[horizon], pack=pack)

    def has_hosts_for(self, shape: Shape, wanted: Mapping[str, int], zone: str | None) -> bool:
        fleet = self.provider.fleet
        where: dict[str, Any] = {"zone": zone, "host": shape.host, "kept": self.kept_hosts}
        return any(
            (draft := self.draft(shape, Horizon.NOW, pack)) is None
            or all(
                len(fleet.place(draft, label, wanted[label], **where)) == wanted[label]
                for label in sorted(wanted, key=fleet.ease)
            )
            for pack in _packings([self], shape)
        )

    def may_have(self, host: str | None) -> bool:
        """Say whether it has a host of this name, or has yet to say. None stands for any."""
        provider = self.provider
        return host is None or (
            provider.policy.has_hosts and (host in provider.fleet.hosts or not provider.quota_known)
        )

    def launches(self, label: str, horizon: Horizon, has_image: bool = False) -> bool:
        provider = self.provider
        if not has_image and horizon is not Horizon.EVER and provider.lacks_image(label):
            return False
        match horizon:
            case Horizon.WARM:
                return False
            case Horizon.NOW | Horizon.SOON:
                tried = provider.on_trial(label) and provider.counts[label, NodeState.LAUNCHING]
                return provider.quota_wanted_after is None and not (
                    tried or provider.bar(label, has_image=True)
                )
            case Horizon.SHORTLY:
                troubled = provider.on_trial(label) or provider.bar(
                    label, patient=True, has_image=True
                )
                return provider.quota_known and not troubled
            case Horizon.LATER:
                return not provider.on_trial(label)
            case Horizon.EVER:
                return True

    def room(self, horizon: Horizon) -> Charges:
        ledger = self.provider.ledger
        match horizon:
            case Horizon.WARM:
                return {}
            case Horizon.NOW:
                return subtract(ledger.room(), self.reserved)
            case Horizon.SOON | Horizon.SHORTLY:
                room = ledger.room(Account.LEAVING, Account.SPARE)
                return subtract(room, self.reserved, self.need(self.spoken_for))
            case Horizon.LATER:
                return ledger.room(Account.TAKEN, Account.SPARE, Account.LEAVING)
            case Horizon.EVER:
                return ledger.capacity

    def need(self, wanted: Mapping[str, int]) -> Charges:
        return add(*(scale(self.provider.charges(label), count) for label, count in wanted.items()))

    def is_awaited(self, labels: Iterable[str]) -> bool:
        """Say whether it is worth waiting a moment to learn if there is room here."""
        provider = self.provider
        return provider.awaited and not any(provider.bar(label) for label in labels)


@dataclass(frozen=True, slots=True)
class Share:
    """The part of a request that one provider serves with one label."""

    offer: Offer
    label: str
    zone: str | None
    spares: int
    launches: int
    bookings: Sequence[Booking] = ()
    """One for each launch, where we choose hosts."""


def groups(offers: Iterable[Offer], shape: Shape) -> Iterator[list[Offer]]:
    """Yield each set of providers that might serve `shape` together, in the order given."""
    labels = [label for label, _ in shape.wanted]
    allowed = [
        offer
        for offer in offers
        if offer.provider.name not in shape.given_up and offer.may_have(shape.host)
    ]
    if not shape.same_provider:
        yield [offer for offer in allowed if any(map(offer.makes, labels))]
        return
    for offer in allowed:
        if all(map(offer.makes, labels)) and shape.started_on <= {offer.provider.name}:
            yield [offer]


def fit(group: Sequence[Offer], shape: Shape, horizon: Horizon) -> list[Share] | None:
    """Return how `group` would serve all of `shape`, or None."""
    if horizon is Horizon.WARM and not all(
        any(offer.provider.spares[label].ready for offer in group) for label, _ in shape.wanted
    ):
        return None  # the usual case while leases wait, and not worth choosing zones for
    return next(
        filter(None, (_fit(group, shape, horizon, pack) for pack in _packings(group, shape))), None
    )


def _packings(group: Sequence[Offer], shape: Shape) -> tuple[bool, ...]:
    """Nodes of several sizes may fit when packed, though not when spread."""
    mixed = len(shape.wanted) > 1 and any(offer.provider.policy.has_hosts for offer in group)
    return (False, True) if mixed else (False,)


def _fit(group: Sequence[Offer], shape: Shape, horizon: Horizon, pack: bool) -> list[Share] | None:
    def ease(item: tuple[str, int]) -> tuple[int, list[tuple[int, float]]]:
        makers = [offer.provider for offer in group if offer.makes(item[0])]
        return len(makers), [each.fleet.ease(item[0]) for each in makers]

    rooms = {offer: offer.room(horizon) for offer in group}
    chosen = {offer: offer.zone_for(shape, horizon) for offer in group}
    drafts: dict[Offer, Draft | None] = {}
    shares = []
    # A label that few providers and hosts can take goes first, before the others take its room.
    for label, left in sorted(shape.wanted, key=ease) if shape.wanted[1:] else shape.wanted:
        for offer in group:
            if not left or not offer.makes(label):
                continue
            spares, launches = min(left, offer.spares_for(shape, label, chosen[offer], horizon)), 0
            bookings: list[Booking] = []
            if spares < left and offer.launches(label, horizon, shape.checks_image):
                each = offer.provider.charges(label)
                launches = how_many(each, rooms[offer], left - spares)
                if launches and offer not in drafts:
                    drafts[offer] = offer.draft(shape, horizon, pack)
                if launches and (draft := drafts[offer]):
                    bookings = offer.provider.fleet.place(
                        draft,
                        label,
                        launches,
                        zone=chosen[offer],
                        host=shape.host,
                        kept=() if horizon is Horizon.LATER else offer.kept_hosts,
                    )
                    launches = len(bookings)
                rooms[offer] = subtract(rooms[offer], scale(each, launches))
            if spares or launches:
                shares.append(Share(offer, label, chosen[offer], spares, launches, bookings))
                left -= spares + launches  # noqa: PLW2901
        if left:
            return None
    return shares


def how_many(each: Charges, room: Charges, most: int) -> int:
    counts = (
        round(room[key] / amount, 9) for key, amount in each.items() if amount and key in room
    )
    return max(math.floor(min([most, *counts])), 0)
