"""The part of the usage history that is in memory. It does not grow with the number of leases."""

from collections import defaultdict
from dataclasses import dataclass, field

from nodeyard.model.usage_blocks import BlockId
from nodeyard.model.usage_records import Phase, UsageEntry, UsageIndex
from nodeyard.model.usage_totals import HOUR, Sources, Subtotal


@dataclass(slots=True)
class OpenTotals:
    """A block of totals that this term has begun, and still adds to."""

    block: BlockId
    subtotals: dict[tuple[Sources, str | None], Subtotal] = field(default_factory=dict)


@dataclass(slots=True)
class TenantUsage:
    index: UsageIndex
    entries: list[UsageEntry] = field(default_factory=list)
    open_totals: dict[int, OpenTotals] = field(default_factory=dict)
    """By day."""


@dataclass(slots=True)
class Counter:
    """The node time and the cost that have run up in this term, for the metrics."""

    nodes: int = 0
    price: float = 0.0
    seconds: float = 0.0
    cost: float = 0.0
    time: float = 0.0

    def at(self, now: float) -> tuple[float, float]:
        passed = max(now - self.time, 0.0)
        return self.seconds + self.nodes * passed, self.cost + self.price * passed / HOUR

    def change(self, now: float, nodes: int, price: float | None) -> None:
        (self.seconds, self.cost), self.time = self.at(now), now
        self.nodes += nodes
        self.price = max(self.price + nodes * (price or 0.0), 0.0) if self.nodes else 0.0


class UsageTable:
    def __init__(self) -> None:
        self.tenants: dict[str, TenantUsage] = {}
        """By the id of the index."""
        self.last_entry = 0
        self.counters: defaultdict[tuple[str, str, Phase], Counter] = defaultdict(Counter)
        """By provider, label and phase."""

    def of(self, tenant: str) -> TenantUsage:
        if tenant not in self.tenants:
            self.tenants[tenant] = TenantUsage(UsageIndex(id=tenant))
        return self.tenants[tenant]
