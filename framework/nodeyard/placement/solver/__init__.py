"""Finds a host for every member, or the reason why it cannot. See docs/internals/solver.md."""

from nodeyard.placement.solver.budget import Budget
from nodeyard.placement.solver.planner import solve

__all__ = ["Budget", "solve"]
