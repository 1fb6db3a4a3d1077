"""Things to do at a later time on the monotonic clock."""

import heapq
import itertools
import math
from collections.abc import Callable, Iterator

Slot = tuple[str, str]
"""What a timer is for, and whose it is. Setting a slot replaces its timer."""


def backoff(failures: int, *, first: float = 1.0, longest: float = 60.0) -> float:
    """Return the wait after this many failures in a row."""
    return min(first * 2.0 ** min(failures - 1, 30), longest)


class Timers:
    def __init__(self) -> None:
        self._live: dict[Slot, tuple[float, int, Callable[[], None]]] = {}
        self._heap: list[tuple[float, int, Slot]] = []
        self._order = itertools.count()

    def set(self, slot: Slot, when: float, action: Callable[[], None]) -> None:
        order = next(self._order)
        self._live[slot] = (when, order, action)
        heapq.heappush(self._heap, (when, order, slot))
        # Replaced timers stay in the heap until they surface, so renewals would pile up.
        if len(self._heap) > 2 * len(self._live) + 100:
            self._heap = [(when, order, slot) for slot, (when, order, _) in self._live.items()]
            heapq.heapify(self._heap)

    def cancel(self, slot: Slot) -> None:
        self._live.pop(slot, None)

    def when(self, slot: Slot) -> float | None:
        timer = self._live.get(slot)
        return timer[0] if timer else None

    def next_due(self) -> float:
        while self._heap:
            when, order, slot = self._heap[0]
            if (timer := self._live.get(slot)) and timer[1] == order:
                return when
            heapq.heappop(self._heap)
        return math.inf

    def due(self, now: float) -> Iterator[Callable[[], None]]:
        """Remove and yield the actions that are due, earliest first."""
        while self.next_due() <= now:
            yield self._live.pop(heapq.heappop(self._heap)[2])[2]
