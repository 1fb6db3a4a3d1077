"""Arithmetic on amounts of named resources, such as cores and memory.

In a cost or a usage, a missing resource counts as zero. In a limit, it counts as unlimited.
"""

import math
from collections.abc import Mapping
from typing import TypeAlias, TypeVar

Amounts: TypeAlias = Mapping[str, float]
"""Maps each resource's name to an amount. Sizes are in bytes."""

UNLIMITED = math.inf

# Sums are rounded, so that adding and subtracting 0.1 cores many times gives exactly zero.
_DIGITS = 6

K = TypeVar("K")


def rounded(amount: float) -> float:
    # Most amounts are whole, and `round` is slow.
    return round(amount, _DIGITS) if amount % 1 else amount


def add(*amounts: Mapping[K, float]) -> dict[K, float]:
    """Return the sum of costs or usages."""
    total: dict[K, float] = {}
    for each in amounts:
        for name, amount in each.items():
            total[name] = rounded(total.get(name, 0) + amount)
    return total


def scale(amounts: Mapping[K, float], factor: float) -> dict[K, float]:
    """Return a cost multiplied by `factor`."""
    return {name: rounded(amount * factor) for name, amount in amounts.items()}


def subtract(limits: Mapping[K, float], *usages: Mapping[K, float]) -> dict[K, float]:
    """Return what is left of `limits` after `usages`. It is negative where a limit is exceeded."""
    return {
        name: rounded(limit - sum(usage.get(name, 0) for usage in usages))
        for name, limit in limits.items()
    }


def lowest(*limits: Mapping[K, float]) -> dict[K, float]:
    """Return the strictest limit for each resource. Unlimited resources are left out."""
    result: dict[K, float] = {}
    for each in limits:
        for name, limit in each.items():
            if limit < result.get(name, UNLIMITED):
                result[name] = limit
    return result


def shortfall(cost: Mapping[K, float], room: Mapping[K, float]) -> dict[K, float]:
    """Return by how much `cost` exceeds the free capacity `room`. It is empty if the cost fits."""
    return {
        name: rounded(amount - room[name])
        for name, amount in cost.items()
        if amount > 0 and amount > room.get(name, UNLIMITED)
    }


def checked(amounts: object, source: str, *, are_limits: bool = False) -> dict[str, float]:
    """Validate a driver's amounts and return a plain dict, or raise TypeError naming `source`."""
    if not isinstance(amounts, Mapping):
        raise TypeError(f"{source} must be a mapping of resource name to number")
    result = {}
    for name, amount in amounts.items():
        if isinstance(name, str) and name.isprintable() and isinstance(amount, int | float):
            if are_limits and amount in (-1, UNLIMITED):
                continue
            if 0 <= amount < 2**63:
                result[name] = rounded(amount)
                continue
        raise TypeError(f"{source} has {name!r}: {amount!r}, which is not a valid amount")
    return result
