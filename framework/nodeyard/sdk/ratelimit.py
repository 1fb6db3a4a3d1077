"""A rate limit that threads share."""

import math
import threading

from nodeyard.sdk.clock import Clock, SystemClock
from nodeyard.sdk.errors import RateLimited


class RateLimiter:
    """Spaces calls evenly, at `rate` a second. A rate of None sets no limit.

    Up to `burst` calls pass at once after a quiet time. `rate` may be changed while in use.
    """

    def __init__(self, rate: float | None, *, burst: int = 1, clock: Clock | None = None) -> None:
        if (rate is not None and rate <= 0) or burst < 1:
            raise ValueError("the rate must be above 0, and the burst at least 1")
        self.rate = rate
        self._burst = burst
        self._clock = clock or SystemClock()
        self._lock = threading.Lock()
        self._next_turn = -math.inf
        self._paused_until = -math.inf

    def acquire(self, timeout: float = math.inf) -> None:
        """Wait for a turn.

        Raises RateLimited at once during a pause, or if the turn is more than `timeout` away.
        """
        self.check_pause()
        with self._lock:
            now = self._clock.monotonic()
            gap = 1 / self.rate if self.rate else 0.0
            turn = max(self._next_turn, now - (self._burst - 1) * gap)
            wait = turn - now
            if wait > timeout:
                raise RateLimited("the configured rate allows no call in time", retry_after=wait)
            self._next_turn = turn + gap
        if wait > 0:
            self._clock.sleep(wait)
            self.check_pause()

    def pause(self, seconds: float) -> None:
        """Refuse every turn for `seconds`. A longer pause that is under way stands."""
        with self._lock:
            self._paused_until = max(self._paused_until, self._clock.monotonic() + seconds)

    def check_pause(self) -> None:
        """Raise RateLimited during a pause, without taking a turn."""
        left = self._paused_until - self._clock.monotonic()
        if left > 0:
            raise RateLimited("the provider asked for a pause", retry_after=left)
