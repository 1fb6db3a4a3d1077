"""The pending leases that still lack nodes, by tenant and in order of priority and arrival."""

import bisect
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from operator import attrgetter

from nodeyard.engine.state.ledger import Key
from nodeyard.model.ids import serial_of
from nodeyard.model.records import Lease, Request


@dataclass(frozen=True, slots=True)
class Shape:
    """The nodes that a lease still needs, and where it may get them.

    If one lease cannot be served, its tenant's later leases of the same shape cannot either. So the
    allocator looks only at the first lease of each shape, however long the queue is.
    """

    wanted: tuple[tuple[str, int], ...]
    same_provider: bool
    given_up: frozenset[str] = frozenset()
    """The providers that the lease may not use, or where it has no launch attempts left."""
    started_on: frozenset[str] = frozenset()
    """The providers of the nodes that it already has."""
    zones: tuple[tuple[str, str], ...] = ()
    """The zones of those nodes, as pairs of provider and zone."""
    checks_image: bool = False
    """Whether the lease tests a new image version, and so needs a newly launched node."""
    host: str | None = None
    has_site: bool = False
    """Whether the lease is for a stack member, whose placement is already decided."""
    tenant: str | None = None
    """Its tenant, if that has limits."""
    ready_only: frozenset[str] = frozenset()
    """The labels of which it takes no spare node that is still launching."""

    @property
    def takes_spares(self) -> bool:
        return not (self.checks_image or self.host or self.has_site)


def whole_shape(request: Request, given_up: frozenset[str], tenant: str | None) -> Shape:
    wanted = tuple(sorted(request.nodes.items()))
    return Shape(wanted, request.same_provider, given_up, host=request.host, tenant=tenant)


@dataclass(eq=False, slots=True)
class Waiter:
    lease: Lease
    shape: Shape
    rank: tuple[int, int]
    short: set[tuple[str, Key]]
    """The (provider or tenant, resource) pairs it has lacked, where it reserves capacity."""
    is_protected: bool = False
    """Whether fair share puts no other tenant's lease ahead of it. See scheduler/fair_share.py."""


RANK = attrgetter("rank")


class TenantQueue:
    """One tenant's waiting leases, in a line for each shape."""

    def __init__(self) -> None:
        self.lines: dict[Shape, list[Waiter]] = {}
        self.heads: dict[bool, list[Waiter]] = {True: [], False: []}
        """The first waiter of each line, in order of rank, by whether it is protected."""
        self.labels: Counter[str] = Counter()
        """How many lines want each label."""
        self.size = 0
        self.use = 0.0
        self.past_use: float | None = None
        """`use` summed over time, less the median of all tenants. fair_share.py keeps both."""

    def add(self, waiter: Waiter) -> None:
        line = self.lines.setdefault(waiter.shape, [])
        if not line:
            self.labels.update(label for label, _ in waiter.shape.wanted)
        position = count_ahead(line, waiter.rank)
        line.insert(position, waiter)
        self.size += 1
        if position == 0:
            self._replace_head(line[1:2], [waiter])

    def remove(self, waiter: Waiter) -> None:
        line = self.lines[waiter.shape]
        position = count_ahead(line, waiter.rank)
        del line[position]
        self.size -= 1
        if position == 0:
            self._replace_head([waiter], line[:1])
        if not line:
            del self.lines[waiter.shape]
            self.labels -= Counter(label for label, _ in waiter.shape.wanted)

    def _replace_head(self, old: list[Waiter], new: list[Waiter]) -> None:
        for waiter in old:
            heads = self.heads[waiter.is_protected]
            del heads[count_ahead(heads, waiter.rank)]
        for waiter in new:
            bisect.insort(self.heads[waiter.is_protected], waiter, key=RANK)


class LeaseQueue:
    def __init__(self) -> None:
        self.tenants: dict[str, TenantQueue] = {}
        """Only the tenants that have a waiting lease."""
        self.waiters: dict[str, Waiter] = {}
        self.shortages: dict[str, set[tuple[str, Key]]] = {}
        """Each waiter's `short`, kept while its lease is pending in case it must queue again."""
        self.measured_at = 0.0
        """When each tenant's `use` was last measured."""
        self.largest_step = 0.0
        """The most that one lease has added to a tenant's `use`, since several began to wait."""
        self._protected: set[str] = set()

    def put(self, lease: Lease, shape: Shape) -> None:
        queue = self.tenants.get(lease.tenant) or TenantQueue()
        self.remove(lease)
        rank = (lease.request.priority, serial_of(lease.id))
        # A stack, and a lease that has some of its nodes, have been given their capacity already.
        is_protected = shape.has_site or bool(shape.started_on) or lease.id in self._protected
        short = self.shortages.setdefault(lease.id, set())
        self.waiters[lease.id] = waiter = Waiter(lease, shape, rank, short, is_protected)
        self.tenants.setdefault(lease.tenant, queue).add(waiter)

    def remove(self, lease: Lease) -> Waiter | None:
        if waiter := self.waiters.pop(lease.id, None):
            queue = self.tenants[lease.tenant]
            queue.remove(waiter)
            if not queue.lines:
                del self.tenants[lease.tenant]
        return waiter

    def protect(self, waiter: Waiter) -> None:
        self._protected.add(waiter.lease.id)
        self.put(waiter.lease, waiter.shape)

    def forget(self, lease: Lease) -> None:
        """Drop what was kept for a lease that is no longer pending."""
        self.shortages.pop(lease.id, None)
        self._protected.discard(lease.id)

    def lines(self) -> Iterator[list[Waiter]]:
        return (line for queue in self.tenants.values() for line in queue.lines.values())

    def labels(self) -> set[str]:
        return {label for queue in self.tenants.values() for label in queue.labels}

    def shortages_of(self, waiter: Waiter) -> set[tuple[str, Key]]:
        """Return what a lease lacks. If the allocator skips it, a lease ahead of it shows that."""
        queue, labels = self.tenants[waiter.lease.tenant], dict(waiter.shape.wanted).keys()
        ahead = (each for each in queue.heads[False] if each.rank < waiter.rank)
        alike = (each.short for each in ahead if not labels.isdisjoint(dict(each.shape.wanted)))
        return waiter.short or queue.lines[waiter.shape][0].short or next(alike, set())


def count_ahead(line: list[Waiter], rank: tuple[int, int]) -> int:
    return bisect.bisect_left(line, rank, key=RANK)
