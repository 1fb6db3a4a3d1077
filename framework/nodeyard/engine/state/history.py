"""The latest events. Each tenant's are kept apart, so that no tenant can push out another's."""

import bisect
import heapq
from collections import deque
from collections.abc import Iterator
from itertools import islice
from operator import attrgetter

from nodeyard.engine.state.caller import Caller
from nodeyard.model.records import Event
from nodeyard.util import limits

_ID = attrgetter("id")


class History:
    def __init__(self) -> None:
        self.last_id = 0
        self._size = 0
        self._events: dict[str | None, deque[Event]] = {}
        """By tenant, oldest first. None has the events that concern no tenant."""

    def add(self, event: Event) -> None:
        self._events.setdefault(event.tenant, deque()).append(event)
        self.last_id = event.id
        self._size += 1

    def make_room(self, tenant: str | None) -> Iterator[Event]:
        """Remove and yield the events that are past a limit, after one was added for `tenant`."""
        while len(self._events[tenant]) > limits.EVENTS_KEPT:
            self._size -= 1
            yield self._events[tenant].popleft()
        while self._size > limits.ALL_EVENTS_KEPT:
            self._size -= 1
            yield max(self._events.values(), key=len).popleft()

    def oldest_first(self, caller: Caller, after: int = 0) -> Iterator[Event]:
        """Yield the events that the caller may see, from the first whose id is above `after`."""
        return heapq.merge(*(_since(each, after) for each in self._seen_by(caller)), key=_ID)

    def newest_first(self, caller: Caller) -> Iterator[Event]:
        return heapq.merge(*map(reversed, self._seen_by(caller)), key=_ID, reverse=True)

    def _seen_by(self, caller: Caller) -> list[deque[Event]]:
        if caller.sees_all:
            return list(self._events.values())
        return [self._events.get(caller.tenant, deque())]


def _since(events: deque[Event], after: int) -> Iterator[Event]:
    start = bisect.bisect_right(events, after, key=_ID)
    # A reader that follows the history wants only the last few, and a deque is quick at its ends.
    if (count := len(events) - start) < start:
        return reversed(list(islice(reversed(events), count)))
    return islice(events, start, None)
