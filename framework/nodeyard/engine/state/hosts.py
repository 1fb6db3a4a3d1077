"""The in-memory state of one provider's hosts. Only the `records` are stored."""

from __future__ import annotations

import enum
import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from nodeyard.engine.state.calls import Inventory, SeenHost
from nodeyard.engine.state.ledger import Account
from nodeyard.engine.state.policy import PlacementPolicy
from nodeyard.model.records import HostRecord
from nodeyard.placement.problem import SLACK, Booking, Host, Level, with_bookings
from nodeyard.sdk import lowest

if TYPE_CHECKING:
    from nodeyard.placement.ledger import Draft, HostLedger, Mask

DELETING = (Account.LEAVING.name, Account.STUCK.name)
YIELDING = (Account.LEAVING.name, Account.SPARE.name)
"""The accounts whose capacity can be reclaimed without waiting for a lease to end."""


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
    """The time of its last heartbeat or, before the first, when the server began to expect them."""
    listed: bool = True
    health: Health = Health.ALIVE
    suspect_since: float = math.inf


@dataclass(eq=False, slots=True)
class ProviderHosts:
    policy: PlacementPolicy = field(default_factory=PlacementPolicy)
    by_name: dict[str, KnownHost] = field(default_factory=dict)
    records: dict[str, HostRecord] = field(default_factory=dict)
    """The disabled hosts, including any that the provider no longer lists."""
    inventory: Inventory = field(default_factory=Inventory)
    halted: bool = False
    """Whether so many hosts have missed heartbeats that none is declared dead."""
    exclusive: frozenset[tuple[Level, tuple[str | None, ...]]] = frozenset()
    """The domains, such as hosts or racks, that are reserved for exclusivity groups."""
    refusing: dict[str, None] = field(default_factory=dict)
    """The hosts on which a launch failed recently. Placement tries them last."""
    waiting: dict[str, None] = field(default_factory=dict)
    """The nodes that cannot launch until other nodes on their host have been deleted."""
    freed: bool = False
    bookings: dict[str, tuple[Booking, str]] = field(default_factory=dict)
    """By node id or lease id, its booking and the name of its account."""
    many_failed_at: float = -math.inf
    """When replacement was last held back because too many stack members had failed at once."""
    _ledger: HostLedger | None = None
    _masks: dict[tuple[str, str | None], Mask] = field(default_factory=dict)
    _tiers: list[Mask] | None = None

    @property
    def ledger(self) -> HostLedger:
        if self._ledger is None:
            # Imported here, so that a server without hosts does not load NumPy (12 MB).
            from nodeyard.placement.ledger import HostLedger

            hosts = [self._placement_host(known) for known in self.by_name.values()]
            self._ledger = HostLedger(hosts, spread=self.policy.spread)
            for key, (booking, account) in self.bookings.items():
                self._ledger.add(key, booking, account)
        return self._ledger

    def changed(self) -> None:
        """Drop the caches after a change to the hosts or to what they may be used for."""
        self._ledger, self._masks, self._tiers, self.freed = None, {}, None, True

    def book(
        self, key: str, booking: Booking | None, account: str = Account.LONG_TERM.name
    ) -> None:
        """Set the booking for `key`, or remove it if `booking` is None."""
        if old := self.bookings.pop(key, None):
            self.freed = True
            if self._ledger:
                self._ledger.remove(key, old[0].host)
        if booking:
            self.bookings[key] = (booking, account)
            if self._ledger:
                self._ledger.add(key, booking, account)

    def why_closed(self, name: str) -> str | None:
        known = self.by_name.get(name)
        if known is None:
            return "unknown"
        if known.health is not Health.ALIVE:
            return known.health
        if name in self.records:
            return "disabled"
        return "closed by its provider" if known.seen.reported.cordoned else None

    def is_exclusive(self, name: str) -> bool:
        known = self.by_name.get(name) if self.exclusive else None
        return known is not None and any(
            (level, known.seen.host.domain(level)) in self.exclusive for level in Level
        )

    def able_to_run(self, label: str) -> list[str]:
        """Return the hosts that can run the label, ignoring their free capacity and health."""
        return [
            name
            for name, known in self.by_name.items()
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
        """Book hosts for up to `count` nodes that belong to no stack."""
        if (demand := self.inventory.demands.get(label)) is None:
            return []
        allowed = self._mask(label, zone)
        if host is not None:
            allowed = allowed & self.ledger.mask([host])
        if kept:
            allowed = allowed & ~self.ledger.mask(kept)
        candidates = [allowed & tier for tier in self._tiers_by_label_count()]
        if self.refusing:
            not_refusing = ~self.ledger.mask(self.refusing)
            candidates = [each & not_refusing for each in (*candidates, allowed)]
        found: list[Booking] = []
        for mask in (*candidates, allowed):
            while len(found) < count and (booking := draft.take(demand, mask)):
                found.append(booking)
        return found

    def placement_order(self, label: str) -> tuple[int, float]:
        """Return a sort key that puts labels with fewer usable hosts first, then larger labels."""
        if (demand := self.inventory.demands.get(label)) is None:
            return 0, 0.0
        ledger = self.ledger
        shares = (
            amount * ledger.scale[ledger.rows[name]].min()
            for name, amount in demand.amounts.items()
            if name in ledger.rows
        )
        return int(self._mask(label, None).sum()), -float(max(shares, default=0))

    def overbooks(self, booking: Booking, others: Iterable[Booking]) -> bool:
        """Return whether the booking and the others together exceed the capacity of their host."""
        if (column := self.ledger.columns.get(booking.host)) is None:
            return False
        host = with_bookings(self.ledger.hosts[column], [booking, *others])
        return any(host.usage[name] > host.usable(name) + SLACK for name in booking.amounts)

    def must_wait(self, key: str) -> bool:
        """Return whether a booking needs capacity from a node that is still being deleted."""
        booking = self.bookings[key][0]
        others = [each for other, each in self.ledger.on(booking.host).items() if other != key]
        deleting = [each for each, account in others if account in DELETING]
        return bool(deleting) and (
            self.is_exclusive(booking.host)
            or any(map(booking.clashes_with, deleting))
            or self.overbooks(booking, (each for each, _ in others))
        )

    def _tiers_by_label_count(self) -> list[Mask]:
        """Group hosts by how many labels they run, fewest first, and omit the last group."""
        if self._tiers is None:
            names: dict[float, list[str]] = {}
            for name, known in self.by_name.items():
                labels = known.seen.reported.labels
                names.setdefault(math.inf if labels is None else len(labels), []).append(name)
            self._tiers = [self.ledger.mask(names[count]) for count in sorted(names)[:-1]]
        return self._tiers

    def _mask(self, label: str, zone: str | None) -> Mask:
        if (label, zone) not in self._masks:
            self._masks[label, zone] = self.ledger.mask(
                name
                for name in self.able_to_run(label)
                if zone in (None, self.by_name[name].seen.host.zone) and not self.is_exclusive(name)
            )
        return self._masks[label, zone]

    def _placement_host(self, known: KnownHost) -> Host:
        host = known.seen.host
        # Use the lower ratio, because the provider rejects launches beyond its own.
        overcommit: Mapping[str, float] = lowest(host.overcommit, self.policy.overcommit)
        return replace(
            host,
            overcommit=overcommit,
            standby=self.policy.standby,
            closed=self.why_closed(host.name),
        )
