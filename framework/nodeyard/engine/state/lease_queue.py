"""The pending leases that still lack nodes, in the order in which they are served."""

import bisect
from dataclasses import dataclass
from operator import attrgetter

from nodeyard.engine.state.ledger import Key
from nodeyard.model.ids import serial_of
from nodeyard.model.records import Lease, Request


@dataclass(frozen=True, slots=True)
class Shape:
    """The nodes that a lease still needs, and where it may get them.

    If one lease cannot be served, no later lease of the same shape can. So the allocator looks only
    at the first lease of each shape, however long the queue is.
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


_RANK = attrgetter("rank")


class LeaseQueue:
    def __init__(self) -> None:
        self.lines: dict[Shape, list[Waiter]] = {}
        self.waiters: dict[str, Waiter] = {}
        self.shortages: dict[str, set[tuple[str, Key]]] = {}
        """Each waiter's `short`, kept while its lease is pending in case it must queue again."""

    def put(self, lease: Lease, shape: Shape) -> None:
        self.remove(lease)
        rank = (lease.request.priority, serial_of(lease.id))
        waiter = Waiter(lease, shape, rank, self.shortages.setdefault(lease.id, set()))
        self.waiters[lease.id] = waiter
        bisect.insort(self.lines.setdefault(shape, []), waiter, key=_RANK)

    def remove(self, lease: Lease) -> Waiter | None:
        waiter = self.waiters.pop(lease.id, None)
        if waiter:
            line = self.lines[waiter.shape]
            del line[count_ahead(line, waiter)]
            if not line:
                del self.lines[waiter.shape]
        return waiter

    def forget_shortages(self, lease: Lease) -> None:
        self.shortages.pop(lease.id, None)

    def labels(self) -> set[str]:
        return {label for shape in self.lines for label, _ in shape.wanted}


def count_ahead(line: list[Waiter], waiter: Waiter) -> int:
    return bisect.bisect_left(line, waiter.rank, key=_RANK)
