"""A clock for tests, which moves only when it is told to."""

import threading


class VirtualClock:
    """A `Clock` for tests. `sleep` advances the time and returns at once."""

    def __init__(self) -> None:
        # The two clocks start far apart, so that code which confuses them fails.
        self._monotonic = 10_000.0
        self._wall_offset = 1_800_000_000.0
        self._lock = threading.Lock()

    def monotonic(self) -> float:
        """Return the seconds on the monotonic clock, from which deadlines are measured."""
        return self._monotonic

    def time(self) -> float:
        """Return the seconds since the Unix epoch on the wall clock."""
        return self._monotonic + self._wall_offset

    def sleep(self, seconds: float) -> None:
        """Advance both clocks, and return at once."""
        self.advance(seconds)

    def advance(self, seconds: float) -> None:
        """Move both the monotonic clock and the wall clock forward."""
        if seconds < 0:
            raise ValueError("time cannot run backwards; use `jump` for the wall clock")
        with self._lock:
            self._monotonic += seconds

    def jump(self, seconds: float) -> None:
        """Move the wall clock forward or back, and leave the monotonic clock as it is."""
        with self._lock:
            self._wall_offset += seconds
