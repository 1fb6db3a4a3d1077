"""A cache for one value that is slow to fetch and may be slightly out of date."""

import math
import threading
from collections.abc import Callable
from typing import Generic, TypeAlias, TypeVar

from nodeyard.sdk.clock import Clock, SystemClock

T = TypeVar("T")

Spawn: TypeAlias = Callable[[Callable[[], None]], None]

_RETRY_SECONDS = 10.0
_HUNG_SECONDS = 300.0


def spawn_thread(task: Callable[[], None]) -> None:
    threading.Thread(target=task, name="refresh", daemon=True).start()


class Cache(Generic[T]):
    """Returns its last value at once, and refreshes it in the background after `max_age`.

    `get` waits for `load` only if there is no value yet, or after `invalidate`. If a later load
    fails, the old value is kept and `error` is set. `spawn` runs the refreshes, one at a time.
    """

    def __init__(
        self,
        load: Callable[[], T],
        *,
        max_age: float,
        clock: Clock | None = None,
        spawn: Spawn = spawn_thread,
    ) -> None:
        self.error: Exception | None = None
        """Why the value is stale, if the last load failed."""
        self._load = load
        self._max_age = max_age
        self._clock = clock or SystemClock()
        self._spawn = spawn
        self._lock = threading.Lock()
        self._waiters = threading.Lock()
        self._value: tuple[T] | None = None
        self._valid = False
        self._generation = 0
        self._refresh_at = -math.inf
        self._refresh_began: float | None = None

    def get(self) -> T:
        """Return the value. If no load has ever succeeded, raise the last load's error."""
        if not self._valid:
            with self._waiters:
                if not self._valid:
                    self._fetch()
        with self._lock:
            if self._value is None:
                assert self.error is not None
                raise self.error
            (value,) = self._value
            now = self._clock.monotonic()
            due = self._refresh_began is None and now >= self._refresh_at
            if due:
                self._refresh_began = now
            elif self._refresh_began is not None and now - self._refresh_began > _HUNG_SECONDS:
                self.error = TimeoutError("a refresh has not finished")
        if due:
            self._spawn(self._refresh)
        return value

    def invalidate(self) -> None:
        """Make the next `get` load first. A load that has already begun does not count as fresh."""
        with self._lock:
            self._valid = False
            self._generation += 1

    def _refresh(self) -> None:
        try:
            self._fetch()
        finally:
            self._refresh_began = None

    def _fetch(self) -> None:
        generation = self._generation
        value, failure = None, None
        try:
            value = (self._load(),)
        except Exception as error:
            failure = error
        with self._lock:
            current = generation == self._generation
            if current or self._value is None:
                self._value = value or self._value
                self.error = failure
                self._valid = current and self._value is not None
                wait = min(self._max_age, _RETRY_SECONDS) if failure else self._max_age
                self._refresh_at = self._clock.monotonic() + wait
