"""Carrying out the engine's searches for a plan."""

from collections.abc import Sequence

from nodeyard.engine.calls import Call, Solve, Solved
from nodeyard.placement.problem import Plan, Problem, Status
from nodeyard.sdk import Clock, DriverError


class Planner:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.steps: int | None = None
        """A bound on each search, for a clock that stands still while it runs."""

    def perform(self, call: Call) -> Solved | DriverError:
        assert isinstance(call, Solve)
        try:
            return self.search(call.problems, call.budget)
        except Exception as error:
            return DriverError(f"the search failed: {type(error).__name__}: {error}")

    def search(self, problems: Sequence[Problem | None], seconds: float) -> Solved:
        """Return a plan for each in turn, up to the first that is placed. None needs no search."""
        from nodeyard.placement.solver import Budget, solve  # and NumPy with it

        plans, end = [], self._clock.monotonic() + seconds
        for done, each in enumerate(problems):
            share = max(end - self._clock.monotonic(), 0) / min(len(problems) - done, 2)
            budget = Budget(seconds=share, clock=self._clock.monotonic, steps=self.steps)
            plans.append(solve(each, budget) if each else Plan(status=Status.PLACED))
            if plans[-1].status is Status.PLACED:
                break
        return plans
