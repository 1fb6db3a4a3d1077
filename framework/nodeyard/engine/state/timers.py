"""Timers on the monotonic clock."""

import heapq
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

Slot = tuple[str, str]
"""A timer's purpose and the id of its subject. Setting a slot replaces its timer."""
CONFIG_GRACE: Slot = ("config", "")
"""The timer that ends the grace period after a config change."""


def backoff(failures: int, *, first: float = 1.0, longest: float = 60.0) -> float:
    """Return the wait after this many failures in a row."""
    return min(first * 2.0 ** min(failures - 1, 30), longest)


class Timer(NamedTuple):
    when: float
    order: int
    slot: Slot
    action: Callable[..., None]
    args: tuple[Any, ...]


class Timers:
    def __init__(self) -> None:
        self._live: dict[Slot, Timer] = {}
        self._heap: list[Timer] = []
        self._order = itertools.count()

    def set(self, slot: Slot, when: float, action: Callable[..., None], *args: Any) -> None:
        timer = self._live[slot] = Timer(when, next(self._order), slot, action, args)
        heapq.heappush(self._heap, timer)
        # Replaced timers stay in the heap until they are due, so rebuild it when they pile up.
        if len(self._heap) > 1.25 * len(self._live):
            self._heap = list(self._live.values())
            heapq.heapify(self._heap)

    def cancel(self, slot: Slot) -> None:
        self._live.pop(slot, None)

    def when(self, slot: Slot) -> float | None:
        timer = self._live.get(slot)
        return timer.when if timer else None

    def next_due(self) -> float:
        while self._heap:
            if self._live.get(self._heap[0].slot) is self._heap[0]:
                return self._heap[0].when
            heapq.heappop(self._heap)
        return math.inf

    def due(self, now: float) -> Iterator[Timer]:
        """Remove and yield the timers that are due, earliest first."""
        while self.next_due() <= now:
            yield self._live.pop(heapq.heappop(self._heap).slot)
