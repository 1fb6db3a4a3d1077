"""The size that each warm pool should have now, and what that is worked out from."""

import math
from collections import Counter, deque
from dataclasses import dataclass, field

from nodeyard.model.demand_records import Demand


@dataclass(frozen=True, kw_only=True, slots=True)
class Forecast:
    """Rates are in nodes a second."""

    rate: float
    usual: float | None
    """At this hour of the week. None until a whole day has been seen."""
    recent: float
    average: float
    is_burst: bool
    group: float
    """How many nodes are usually asked for together."""
    boot_time: float


@dataclass(slots=True)
class Arrivals:
    """The short-term memory of a label's demand. It is not stored."""

    demand: Demand
    minutes: Counter[int] = field(default_factory=Counter)
    group_began: float = -math.inf
    in_group: int = 0
    expected_in_group: float = 0.0
    came: float = 0.0
    due: float = 0.0
    """The nodes that were asked for lately, and those that usually are, as of `compared_at`."""
    compared_at: float = -math.inf
    usual: dict[int, float] = field(default_factory=dict)
    """The usual rates of nearby hours. They and `average` are worked out once in `usual_hour`."""
    average: float = 0.0
    usual_hour: int | None = None
    cold_starts: int = 0
    """Since the pool was last sized."""


@dataclass(slots=True)
class PoolSize:
    size: int = 0
    """The pool is filled up to this."""
    most: int = 0
    """Nodes are deleted only above this."""
    min_ready: int = 0
    """What the config or its schedule asks for now."""
    forecast: Forecast | None = None
    needed: int = 0
    """The size that the forecast asks for, up to the `max` of `auto-ready`."""
    sized_at: float = -math.inf
    peaks: deque[tuple[float, int]] = field(default_factory=deque)
    """Recent sizes that are larger than any since, each with when it was last needed."""
    is_short: bool = False
    """Whether the pool could not be filled, for lack of capacity."""


class PoolTable:
    def __init__(self) -> None:
        self.sizes: dict[str, PoolSize] = {}
        """It has every label of the policy's `pools`."""
        self.arrivals: dict[str, Arrivals] = {}
