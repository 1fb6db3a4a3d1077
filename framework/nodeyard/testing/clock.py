"""Time that moves only when it is told to."""

import threading


class VirtualClock:
    """A `Clock` for tests. `sleep` returns at once, with the time moved on."""

    def __init__(self) -> None:
        # Far apart, so that code which mixes the two up fails.
        self._monotonic = 10_000.0
        self._wall_offset = 1_800_000_000.0
        self._lock = threading.Lock()

    def monotonic(self) -> float:
        return self._monotonic

    def time(self) -> float:
        return self._monotonic + self._wall_offset

    def sleep(self, seconds: float) -> None:
        self.advance(seconds)

    def advance(self, seconds: float) -> None:
        """Let time pass."""
        if seconds < 0:
            raise ValueError("time cannot run backwards; use `jump` for the wall clock")
        with self._lock:
            self._monotonic += seconds

    def jump(self, seconds: float) -> None:
        """Set the wall clock forward, or back, while no time passes."""
        with self._lock:
            self._wall_offset += seconds
