"""Runs the placement searches that the engine requests."""

from collections.abc import Sequence

from nodeyard.engine.state.calls import AnyCall, Solve, Solved
from nodeyard.placement.problem import Plan, Problem, Status
from nodeyard.sdk import Clock, DriverError


class Planner:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.steps: int | None = None
        """A step limit for each search, for tests whose virtual clock does not advance."""

    def perform(self, call: AnyCall) -> Solved | DriverError:
        assert isinstance(call, Solve)
        try:
            return self.search(call.problems, call.budget)
        except Exception as error:
            return DriverError(f"the search failed: {type(error).__name__}: {error}")

    def search(self, problems: Sequence[Problem | None], seconds: float) -> Solved:
        """Solve the problems in order until one is placed. None counts as already placed."""
        from nodeyard.placement.solver import Budget, solve  # late, since NumPy is slow to load

        plans, end = [], self._clock.monotonic() + seconds
        for done, each in enumerate(problems):
            share = max(end - self._clock.monotonic(), 0) / min(len(problems) - done, 2)
            budget = Budget(seconds=share, clock=self._clock.monotonic, steps=self.steps)
            plans.append(solve(each, budget) if each else Plan(status=Status.PLACED))
            if plans[-1].status is Status.PLACED:
                break
        return plans
