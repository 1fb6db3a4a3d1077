"""Sums of use, which can be added to each other."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from nodeyard.model.usage_records import LeaseUse, NodeUse, Phase, Use

HOUR, DAY = 3_600, 86_400

# Waits are counted in buckets that are each 0.4% wider than the last.
_GROWTH, _RESOLUTION = math.log(1.004), 0.01

Sources = tuple[tuple[str, str | None], ...]
"""The pairs of label and provider that a use concerns. Only a lease can have several."""


@dataclass(kw_only=True, slots=True)
class Totals:
    leases: int = 0
    warm: int = 0
    unserved: int = 0
    waits: dict[int, int] = field(default_factory=dict)
    """The number of leases in each bucket."""
    launches: int = 0
    seconds: dict[Phase, float] = field(default_factory=dict)
    cost: dict[Phase, float] = field(default_factory=dict)
    core_seconds: float = 0.0
    unpriced_seconds: float = 0.0

    def count(self, use: Use) -> None:
        if isinstance(use, LeaseUse):
            if use.wait or use.duration is not None:  # a refusal is no short wait
                bucket = round(math.log1p(use.wait / _RESOLUTION) / _GROWTH)
                self.waits[bucket] = self.waits.get(bucket, 0) + 1
            self.leases += 1
            self.warm += use.is_warm
            self.unserved += use.duration is None
            return
        self.launches += use.is_launch
        for phase, seconds in use.seconds.items():
            self.seconds[phase] = self.seconds.get(phase, 0.0) + seconds
            self.core_seconds += seconds * use.cores
            if use.price is None:
                self.unpriced_seconds += seconds
            else:
                self.cost[phase] = self.cost.get(phase, 0.0) + seconds * use.price / HOUR

    def add(self, other: "Totals") -> None:
        self.leases += other.leases
        self.warm += other.warm
        self.unserved += other.unserved
        self.launches += other.launches
        self.core_seconds += other.core_seconds
        self.unpriced_seconds += other.unpriced_seconds
        for bucket, count in other.waits.items():
            self.waits[bucket] = self.waits.get(bucket, 0) + count
        for own, more in ((self.seconds, other.seconds), (self.cost, other.cost)):
            for phase, amount in more.items():
                own[phase] = own.get(phase, 0.0) + amount

    def wait(self, percentile: int) -> float | None:
        """Return the shortest wait that this percentage of the leases did not exceed."""
        left = math.ceil(sum(self.waits.values()) * percentile / 100)
        for bucket in sorted(self.waits):
            if (left := left - self.waits[bucket]) <= 0:
                return float(f"{math.expm1(bucket * _GROWTH) * _RESOLUTION:.3g}")
        return None


@dataclass(frozen=True, kw_only=True, slots=True)
class Subtotal:
    """The part of a tenant's day that has these labels, providers and token."""

    sources: Sources
    token: str | None = None
    totals: Totals


def sources_of(use: Use) -> Sources:
    if isinstance(use, NodeUse):
        return ((use.label, use.provider),)
    return tuple((part.label, part.provider) for part in use.parts)


def clipped(use: NodeUse, since: float, until: float) -> NodeUse | None:
    """Return the part of a node's use that lies between two times, if there is any."""
    if since <= use.time < until and use.time + sum(use.seconds.values()) <= until:
        return use
    inside, start = {}, use.time
    for phase, seconds in use.seconds.items():
        if (part := min(start + seconds, until) - max(start, since)) > 0:
            inside[phase] = round(part, 3)
        start += seconds
    time, is_launch = max(use.time, since), use.is_launch and use.time >= since
    return replace(use, time=time, seconds=inside, is_launch=is_launch) if inside else None


def split(use: Use, step: float) -> Iterator[Use]:
    """Cut a node's use at each multiple of `step`. A lease counts whole, when it was asked for."""
    if isinstance(use, LeaseUse) or use.time % step + sum(use.seconds.values()) <= step:
        yield use
        return
    for number in range(
        int(use.time // step), int((use.time + sum(use.seconds.values())) // step) + 1
    ):
        if part := clipped(use, number * step, (number + 1) * step):
            yield part
