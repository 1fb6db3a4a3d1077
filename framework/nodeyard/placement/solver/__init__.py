"""Finds a host for every member, or the reason why there is none. docs/solver.md says how."""

from nodeyard.placement.solver.budget import Budget
from nodeyard.placement.solver.planning import solve

__all__ = ["Budget", "solve"]
