"""Runs the placement searches that the engine requests."""

import math
import threading
from collections.abc import Sequence

from nodeyard.engine.state.calls import AnyCall, Solve, Solved
from nodeyard.placement.problem import Plan, Problem, Status
from nodeyard.sdk import Clock, DriverError
from nodeyard.util import limits


class Planner:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.steps: int | None = None
        """A step limit for each search, for tests whose virtual clock does not advance."""
        self._repairs: dict[str, threading.Semaphore] = {}

    def perform(self, call: AnyCall) -> Solved | DriverError:
        assert isinstance(call, Solve)
        try:
            with self._repairs.setdefault(call.tenant, threading.Semaphore(limits.SEARCHES)):
                return self.search(call.problems, call.budget)
        except Exception as error:
            return DriverError(f"the search failed: {type(error).__name__}: {error}")

    def search(
        self,
        problems: Sequence[Problem | None],
        seconds: float,
        cancelled: threading.Event | None = None,
    ) -> Solved:
        """Solve the problems in order until one is placed. None counts as already placed."""
        from nodeyard.placement.solver import Budget, solve  # late, since NumPy is slow to load

        def clock() -> float:
            return math.inf if cancelled and cancelled.is_set() else self._clock.monotonic()

        plans, end = [], self._clock.monotonic() + seconds
        for done, each in enumerate(problems):
            share = max(end - self._clock.monotonic(), 0) / min(len(problems) - done, 2)
            budget = Budget(seconds=share, clock=clock, steps=self.steps)
            plans.append(solve(each, budget) if each else Plan(status=Status.PLACED))
            if plans[-1].status is Status.PLACED or clock() == math.inf:
                break
        return plans
