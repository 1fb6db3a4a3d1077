"""The clock interface, which lets tests replace real time."""

import time
from typing import Protocol


class Clock(Protocol):
    def monotonic(self) -> float:
        """Return seconds on a clock that never jumps. All deadlines use this clock."""

    def time(self) -> float:
        """Return seconds since the Unix epoch. This clock may jump forward or back."""

    def sleep(self, seconds: float) -> None:
        """Block the calling thread."""


class SystemClock:
    """The machine's own clock."""

    def monotonic(self) -> float:
        return time.monotonic()

    def time(self) -> float:
        return time.time()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)
