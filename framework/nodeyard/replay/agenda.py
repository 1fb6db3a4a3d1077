"""A replay's virtual clock, and what is due on it."""

import heapq
import itertools
import math
from collections.abc import Callable

Action = Callable[[], None]


class Agenda:
    def __init__(self) -> None:
        self.now = 0.0
        """The seconds since the epoch. It serves as the monotonic clock too."""
        self._heap: list[tuple[float, int, Action]] = []
        self._order = itertools.count()

    def at(self, when: float, action: Action) -> None:
        heapq.heappush(self._heap, (when, next(self._order), action))

    def after(self, seconds: float, action: Action) -> None:
        self.at(self.now + seconds, action)

    def next_due(self) -> float:
        return self._heap[0][0] if self._heap else math.inf

    def run_due(self) -> None:
        while self._heap and self._heap[0][0] <= self.now:
            heapq.heappop(self._heap)[2]()
