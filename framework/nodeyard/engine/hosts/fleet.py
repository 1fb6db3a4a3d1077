"""All that the engine knows of one provider's hosts. Only each `record` is stored."""

from __future__ import annotations

import enum
import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from nodeyard.engine.calls import Inventory, SeenHost
from nodeyard.engine.ledger import Account
from nodeyard.engine.policy import PlacementPolicy
from nodeyard.model.records import HostRecord
from nodeyard.placement.loading import loaded
from nodeyard.placement.problem import SLACK, Booking, Host, Level
from nodeyard.sdk import lowest

if TYPE_CHECKING:
    from nodeyard.placement.books import Books, Draft, Mask

LASTING = "LASTING"
"""An account beside the ledger's: what a stack or a cluster has, and will not release soon."""
GOING = (Account.LEAVING.name, Account.STUCK.name)
YIELDING = (Account.LEAVING.name, Account.SPARE.name)


class Health(enum.StrEnum):
    ALIVE = "alive"
    SUSPECT = "suspect"
    DEAD = "dead"


@dataclass(eq=False, slots=True)
class KnownHost:
    seen: SeenHost
    serial: int
    """Its place among the hosts of all providers, for paging."""
    heard: float
    """When its last heartbeat came, or else when we began to listen."""
    listed: bool = True
    health: Health = Health.ALIVE
    suspect_since: float = math.inf


@dataclass(eq=False, slots=True)
class Fleet:
    policy: PlacementPolicy = field(default_factory=PlacementPolicy)
    hosts: dict[str, KnownHost] = field(default_factory=dict)
    records: dict[str, HostRecord] = field(default_factory=dict)
    """The disabled hosts, listed or not."""
    inventory: Inventory = field(default_factory=Inventory)
    halted: bool = False
    """Whether so many hosts are silent that none is taken for dead."""
    exclusive: frozenset[tuple[Level, tuple[str | None, ...]]] = frozenset()
    """The domains that exclusivity groups have to themselves."""
    refusing: dict[str, None] = field(default_factory=dict)
    """The hosts on which a launch failed lately. They come last."""
    waiting: dict[str, None] = field(default_factory=dict)
    """The nodes whose launch waits for others to leave their host."""
    freed: bool = False
    bookings: dict[str, tuple[Booking, str]] = field(default_factory=dict)
    """By the id of a node or a lease, each with its account."""
    many_failed_at: float = -math.inf
    """When too many members were last seen failed for any to be replaced."""
    _books: Books | None = None
    _masks: dict[tuple[str, str | None], Mask] = field(default_factory=dict)
    _tiers: list[Mask] | None = None

    @property
    def books(self) -> Books:
        if self._books is None:
            # NumPy takes 12 MB, which a server without hosts is spared.
            from nodeyard.placement.books import Books

            hosts = [self._as_it_stands(known) for known in self.hosts.values()]
            self._books = Books(hosts, spread=self.policy.spread)
            for key, (booking, account) in self.bookings.items():
                self._books.add(key, booking, account)
        return self._books

    def changed(self) -> None:
        """Note that the hosts, or what they may be used for, are not as they were."""
        self._books, self._masks, self._tiers, self.freed = None, {}, None, True

    def book(self, key: str, booking: Booking | None, account: str = LASTING) -> None:
        """Set what is kept under `key`. None is nothing."""
        if old := self.bookings.pop(key, None):
            self.freed = True
            if self._books:
                self._books.remove(key, old[0].host)
        if booking:
            self.bookings[key] = (booking, account)
            if self._books:
                self._books.add(key, booking, account)

    def why_closed(self, name: str) -> str | None:
        known = self.hosts.get(name)
        if known is None:
            return "unknown"
        if known.health is not Health.ALIVE:
            return known.health
        if name in self.records:
            return "disabled"
        return "closed by its provider" if known.seen.reported.cordoned else None

    def is_exclusive(self, name: str) -> bool:
        known = self.hosts.get(name) if self.exclusive else None
        return known is not None and any(
            (level, known.seen.host.domain(level)) in self.exclusive for level in Level
        )

    def suited(self, label: str) -> list[str]:
        """Name the hosts that could run a label, room and health aside."""
        return [
            name
            for name, known in self.hosts.items()
            if (labels := known.seen.reported.labels) is None or label in labels
        ]

    def place(
        self,
        draft: Draft,
        label: str,
        count: int,
        *,
        zone: str | None = None,
        host: str | None = None,
        kept: Collection[str] = (),
    ) -> list[Booking]:
        """Find hosts for as many as fit of `count` nodes that belong to no stack."""
        if (demand := self.inventory.demands.get(label)) is None:
            return []
        allowed = self._mask(label, zone)
        if host is not None:
            allowed = allowed & self.books.mask([host])
        if kept:
            allowed = allowed & ~self.books.mask(kept)
        tries = [allowed & tier for tier in self._narrowest_first()]
        if self.refusing:
            willing = ~self.books.mask(self.refusing)
            tries = [each & willing for each in (*tries, allowed)]
        found: list[Booking] = []
        for mask in (*tries, allowed):
            while len(found) < count and (booking := draft.take(demand, mask)):
                found.append(booking)
        return found

    def ease(self, label: str) -> tuple[int, float]:
        """Rank a label among a lease's: those with fewer hosts, then the larger, go first."""
        if (demand := self.inventory.demands.get(label)) is None:
            return 0, 0.0
        books = self.books
        shares = (
            amount * books.scale[books.rows[name]].min()
            for name, amount in demand.amounts.items()
            if name in books.rows
        )
        return int(self._mask(label, None).sum()), -float(max(shares, default=0))

    def is_crowded(self, booking: Booking, others: Iterable[Booking]) -> bool:
        """Say whether the booking, and the others on its host, may not all be had at once."""
        if (column := self.books.columns.get(booking.host)) is None:
            return False
        host = loaded(self.books.hosts[column], [booking, *others])
        return any(host.usage[name] > host.usable(name) + SLACK for name in booking.amounts)

    def must_wait(self, key: str) -> bool:
        """Say whether a booking counts on the room of a node that is still being deleted."""
        booking = self.bookings[key][0]
        others = [each for other, each in self.books.on(booking.host).items() if other != key]
        going = [each for each, account in others if account in GOING]
        return bool(going) and (
            self.is_exclusive(booking.host)
            or any(map(booking.clashes_with, going))
            or self.is_crowded(booking, (each for each, _ in others))
        )

    def _narrowest_first(self) -> list[Mask]:
        """Group the hosts by how many labels they run, leaving out those that run most."""
        if self._tiers is None:
            names: dict[float, list[str]] = {}
            for name, known in self.hosts.items():
                labels = known.seen.reported.labels
                names.setdefault(math.inf if labels is None else len(labels), []).append(name)
            self._tiers = [self.books.mask(names[count]) for count in sorted(names)[:-1]]
        return self._tiers

    def _mask(self, label: str, zone: str | None) -> Mask:
        if (label, zone) not in self._masks:
            self._masks[label, zone] = self.books.mask(
                name
                for name in self.suited(label)
                if zone in (None, self.hosts[name].seen.host.zone) and not self.is_exclusive(name)
            )
        return self._masks[label, zone]

    def _as_it_stands(self, known: KnownHost) -> Host:
        host = known.seen.host
        # Past the provider's own ratio, it would refuse.
        overcommit: Mapping[str, float] = lowest(host.overcommit, self.policy.overcommit)
        return replace(
            host,
            overcommit=overcommit,
            standby=self.policy.standby,
            closed=self.why_closed(host.name),
        )
