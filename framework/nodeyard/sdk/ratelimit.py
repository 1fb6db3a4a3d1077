"""A rate limit that threads share."""

import math
import threading

from nodeyard.sdk.clock import Clock, SystemClock
from nodeyard.sdk.errors import RateLimited


class RateLimiter:
    """Spaces calls evenly, at `rate` a second. A rate of None sets no limit.

    After an idle period, up to `burst` calls pass at once. `rate` may be changed at any time.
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
        """Wait until the rate allows another call.

        Raises RateLimited at once during a pause, or if the wait would be longer than `timeout`.
        """
        self.check_pause()
        with self._lock:
            now = self._clock.monotonic()
            gap = 1 / self.rate if self.rate else 0.0
            turn = max(self._next_turn, now - (self._burst - 1) * gap)
            wait = turn - now
            if wait > timeout:
                raise RateLimited("the rate limit would delay the call too long", retry_after=wait)
            self._next_turn = turn + gap
        if wait > 0:
            self._clock.sleep(wait)
            self.check_pause()

    def pause(self, seconds: float) -> None:
        """Refuse every call for `seconds`. This never shortens a pause that is in force."""
        with self._lock:
            self._paused_until = max(self._paused_until, self._clock.monotonic() + seconds)

    def check_pause(self) -> None:
        """Raise RateLimited during a pause. This does not count as a call."""
        left = self._paused_until - self._clock.monotonic()
        if left > 0:
            raise RateLimited("the provider asked for a pause", retry_after=left)
