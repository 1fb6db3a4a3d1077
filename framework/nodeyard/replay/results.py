"""The figures of a replay, which are those of `nodeyard usage`."""

import math
from dataclasses import dataclass
from typing import Any

from nodeyard.engine.usage.report import Report
from nodeyard.model.usage_totals import DAY, HOUR, Totals
from nodeyard.replay.run import Replay
from nodeyard.util.units import format_time
from nodeyard.wire.usage import UsageFigures

_STEPS = (1, 5, 15, 60, 300, 900, HOUR, 3 * HOUR, 6 * HOUR, DAY, 7 * DAY)
_MOST_STEPS = 400


@dataclass(frozen=True, kw_only=True, slots=True)
class Result:
    config: str
    since: float
    until: float
    total: Totals
    tenants: dict[str | None, Totals]
    labels: dict[str | None, Totals]
    step: float
    timeline: dict[float, Totals]
    """By the start of each step."""
    pool_sizes: dict[str, list[tuple[float, int]]]
    notes: list[str]

    def json(self) -> dict[str, Any]:
        return {
            "config": self.config,
            "since": format_time(self.since),
            "until": format_time(self.until),
            **figures(self.total),
            "tenants": [{"tenant": name, **figures(each)} for name, each in self.tenants.items()],
            "labels": [{"label": name, **figures(each)} for name, each in self.labels.items()],
            "notes": self.notes,
        }


def figures(totals: Totals) -> dict[str, Any]:
    return UsageFigures.of_totals(totals).model_dump()


def step_for(seconds: float, leases: int) -> float:
    """Return how much time one point of a chart should cover."""
    most = min(max(leases / 20, 40), _MOST_STEPS)  # the share of a few leases would only jump about
    return next((step for step in _STEPS if seconds / step <= most), _STEPS[-1])


def result_of(replay: Replay, config: str, skip: float, step: float) -> Result:
    since = round(replay.start + skip, 3)
    tenants, labels = (Report([name], since, math.inf) for name in ("tenant", "label"))
    timeline = Report(["hour"], since, math.inf, step)
    for use in replay.uses():
        for report in (tenants, labels, timeline):
            report.add_uses([use])
    return Result(
        config=config,
        since=since,
        until=replay.end,
        total=tenants.total,
        tenants=_by_name(tenants),
        labels=_by_name(labels),
        step=step,
        timeline={float(time or 0): each for (time,), each in timeline.groups.items()},
        pool_sizes=replay.pool_sizes,
        notes=list(replay.notes()),
    )


def _by_name(report: Report) -> dict[str | None, Totals]:
    groups = {None if name is None else str(name): each for (name,), each in report.groups.items()}
    return {name: groups[name] for name in sorted(groups, key=lambda n: (n is None, n))}
