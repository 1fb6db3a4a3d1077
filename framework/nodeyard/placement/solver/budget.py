"""Limits how long the solver may search."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from nodeyard.util.text import plural
from nodeyard.util.units import format_duration

DEFAULT_STEPS = 200_000


@dataclass(frozen=True, slots=True)
class Budget:
    """The search ends at the first limit reached, or after DEFAULT_STEPS if none is set.

    One greedy pass and the check of its plan always run, whatever the budget.
    """

    seconds: float | None = None
    clock: Callable[[], float] | None = None
    steps: int | None = None
    """A step is about ten microseconds of work. Without `seconds`, the plan is repeatable."""
    polish: bool = True
    """Whether to keep improving the first valid plan."""

    def __post_init__(self) -> None:
        if self.seconds is not None and self.clock is None:
            raise ValueError("a budget in seconds needs a clock")


class Meter:
    """Counts the steps of one solve."""

    def __init__(self, budget: Budget) -> None:
        self.steps = 0.0
        self._budget = budget
        self._most: float = DEFAULT_STEPS if budget.seconds is None else math.inf
        if budget.steps is not None:
            self._most = budget.steps
        self._start = budget.clock() if budget.clock else 0.0

    def spend(self, steps: float) -> None:
        self.steps += steps

    def used(self) -> float:
        """Return the fraction of the budget that has been spent."""
        share = self.steps / self._most if self._most > 0 else 1.0
        seconds, clock = self._budget.seconds, self._budget.clock
        if seconds is None or clock is None:
            return share
        return max(share, (clock() - self._start) / seconds if seconds > 0 else 1.0)

    def within(self, until: float = math.inf) -> bool:
        """Return whether budget remains and fewer than `until` steps have been spent."""
        return self.steps < until and self.used() < 1

    def limit(self) -> str:
        """Name the limit that was reached."""
        if self._budget.seconds is None or self.steps >= self._most:
            return plural(int(self._most), "step")
        return format_duration(self._budget.seconds)
