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
        self._patient: list[tuple[float, int, Action]] = []
        self._order = itertools.count()

    def at(self, when: float, action: Action) -> None:
        heapq.heappush(self._heap, (when, next(self._order), action))

    def after(self, seconds: float, action: Action) -> None:
        self.at(self.now + seconds, action)

    def no_sooner(self, seconds: float, action: Action) -> None:
        """Like `after`, for an action that can wait until just before the next other one."""
        heapq.heappush(self._patient, (self.now + seconds, next(self._order), action))

    def next_due(self, *, is_urgent: bool) -> float:
        """If it `is_urgent`, even the actions that can wait are run on time."""
        heaps = (self._heap, self._patient) if is_urgent else (self._heap,)
        return min([heap[0][0] for heap in heaps if heap], default=math.inf)

    def run_due(self) -> None:
        for heap in (self._patient, self._heap):
            while heap and heap[0][0] <= self.now:
                heapq.heappop(heap)[2]()
