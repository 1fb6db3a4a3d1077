"""The order in which one pass visits the queue, and the leases that it can skip."""

import bisect
import heapq
from collections.abc import Iterator

from nodeyard.engine.scheduler.fair_share import FairShare, Standing
from nodeyard.engine.scheduler.offers import Horizon, Offer
from nodeyard.engine.state.lease_queue import RANK, LeaseQueue, Shape, TenantQueue, Waiter
from nodeyard.engine.state.ledger import Charges, Key
from nodeyard.engine.state.provider import Provider
from nodeyard.sdk import add

Position = tuple[int, bool, Standing, int]
"""A lease's priority, whether fair share applies to it, its tenant's standing, and its arrival."""


def position(waiter: Waiter, fair_share: FairShare, standing: Standing) -> Position:
    priority, arrival = waiter.rank
    if waiter.is_protected and fair_share.is_contested:
        return priority, False, (0.0, 0.0), arrival
    return priority, True, standing, arrival


class Cursor:
    """How far a pass has come in one tenant's queue, and what it has learnt about the tenant."""

    def __init__(self, queue: TenantQueue) -> None:
        self.queue = queue
        self.exhausted: set[str] = set()
        """The labels of which the tenant can get no node, and has nothing left to reserve."""
        self._kept: dict[Provider, Charges] = {}
        """What its earlier leases have reserved against its own later leases only."""
        self._visited = {True: (-1, 0), False: (-1, 0)}
        self._behind: list[Waiter] = []

    def keep(self, provider: Provider, amounts: Charges) -> None:
        self._kept[provider] = add(self._kept.get(provider, {}), amounts)

    def left(self, offer: Offer) -> Charges:
        """Return what its later leases may still take of each resource that is kept."""
        if not (kept := self._kept.get(offer.provider)):
            return {}
        # What a lease lacks on hosts cannot be told from the provider's totals.
        free = {} if offer.provider.policy.has_hosts else offer.available(Horizon.NOW)
        return {key: max(free.get(key, 0) - amount, 0) for key, amount in kept.items()}

    def may_use(self, offer: Offer, shape: Shape) -> bool:
        """Say whether the shape could do without what is kept, with the variants on offer."""

        def least(label: str, key: Key) -> float:
            return min(each.charges(label).get(key, 0) for each in offer.each_variant(label))

        return all(
            sum(n * least(label, key) for label, n in shape.wanted if offer.makes(label)) <= left
            for key, left in self.left(offer).items()
        )

    def candidates(self) -> list[Waiter]:
        """Return the leases among which the tenant's next one is."""
        found = self._behind[:1]
        for is_protected, heads in self.queue.heads.items():
            index = bisect.bisect_right(heads, self._visited[is_protected], key=RANK)
            if not is_protected and self.exhausted:
                index = self._skip_exhausted(heads, index)
            found += heads[index : index + 1]
        return found

    def _skip_exhausted(self, heads: list[Waiter], index: int) -> int:
        if self.exhausted.issuperset(self.queue.labels):
            return len(heads)
        while index < len(heads) and self.exhausted.issuperset(dict(heads[index].shape.wanted)):
            index += 1
        return index

    def visit(self, waiter: Waiter) -> None:
        if self._behind and self._behind[0] is waiter:
            del self._behind[0]
        else:
            self._visited[waiter.is_protected] = waiter.rank

    def go_on_behind(self, waiter: Waiter) -> None:
        """Visit the next lease of the same shape too, even if it is not the first of its line."""
        line = self.queue.lines.get(waiter.shape, [])
        if 0 < (index := bisect.bisect_right(line, waiter.rank, key=RANK)) < len(line):
            bisect.insort(self._behind, line[index], key=RANK)


def walk(queue: LeaseQueue, fair_share: FairShare) -> Iterator[tuple[Waiter, Cursor]]:
    """Yield the leases in the order of service. Serving one changes its tenant's place."""
    heap: list[tuple[Position, Waiter, Cursor]] = []

    def push(tenant: str, cursor: Cursor) -> None:
        if waiters := cursor.candidates():
            standing = fair_share.standing(tenant)
            first = min((position(each, fair_share, standing), each, cursor) for each in waiters)
            heapq.heappush(heap, first)

    for tenant, own in queue.tenants.items():
        push(tenant, Cursor(own))
    while heap:
        _, waiter, cursor = heapq.heappop(heap)
        cursor.visit(waiter)
        yield waiter, cursor
        push(waiter.lease.tenant, cursor)
