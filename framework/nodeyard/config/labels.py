"""The keys of a label: its warm pool and its description."""

import re
import zoneinfo
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from nodeyard.config.values import Percentage, Period
from nodeyard.sdk import Options
from nodeyard.sdk.options import NOT_BOOLEAN
from nodeyard.util import limits, schedule
from nodeyard.util.text import nearest, quote

_TIME = re.compile(r"([01]?[0-9]|2[0-3]):([0-5][0-9])(?::00)?|24:00")


def _weekday(word: str) -> int:
    word = word.strip().lower()
    for number, name in enumerate(schedule.WEEKDAYS):
        if len(word) >= 3 and name.startswith(word):
            return number
    raise ValueError(f"{quote(word)} is not a weekday; write days such as mon-fri, or [sat, sun]")


def _weekdays(items: list[str]) -> frozenset[int]:
    days: set[int] = set()
    for item in items:
        first, dash, last = item.replace("\N{EN DASH}", "-").partition("-")
        start, end = _weekday(first), _weekday(last if dash else first)
        days.update((start + step) % 7 for step in range((end - start) % 7 + 1))
    return frozenset(days)


def _check_days(items: list[str]) -> list[str]:
    _weekdays(items)
    return items


def _check_time(value: object) -> str:
    if not _TIME.fullmatch(text := str(value).strip()):
        raise ValueError(f"{quote(value)} is not a time of day; write one such as 08:00 or 17:30")
    return text


def _minutes(text: str) -> int:
    hours, minutes, *_ = map(int, text.split(":"))
    return 60 * hours + minutes


def _check_zone(name: str) -> str:
    try:
        zoneinfo.ZoneInfo(name)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        is_offset = re.search(r"[+-]\s*\d", name)  # the nearest name would be hours off
        match = None if is_offset else nearest(name, zoneinfo.available_timezones())
        hint = f"did you mean '{match}'?" if match else "write one such as Europe/Berlin or UTC"
        raise ValueError(f"{quote(name)} is not a time zone; {hint}") from None
    return name


_Count = Annotated[int, Field(ge=0, le=limits.MIN_READY), NOT_BOOLEAN]
_TimeOfDay = Annotated[str, BeforeValidator(_check_time)]
_Days = Annotated[
    list[str],
    Field(min_length=1),
    BeforeValidator(
        lambda value: value.split(",") if isinstance(value, str) else value,
        json_schema_input_type=str | list[str],
    ),
    AfterValidator(_check_days),
]


class PeriodSettings(Options):
    days: _Days = Field(default_factory=lambda: ["mon-sun"])
    """The weekdays on which it begins, such as `mon-fri` or `[sat, sun]`."""
    start: _TimeOfDay = "00:00"
    end: _TimeOfDay = "24:00"
    """If this is before `start`, the period ends on the next day."""
    min_ready: _Count
    """It replaces the label's `min-ready`. Where periods overlap, the largest counts."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if _minutes(self.start) == schedule.MINUTES_IN_DAY:
            raise ValueError("a period cannot start at 24:00; write 00:00, on the next day")
        if _minutes(self.start) == _minutes(self.end):
            raise ValueError("its start and end are the same; for a whole day, leave both out")
        return self


class ScheduleSettings(Options):
    time_zone: Annotated[str, AfterValidator(_check_zone)]
    """The zone of its days and times, such as `Europe/Berlin`."""
    periods: Annotated[list[PeriodSettings], Field(min_length=1, max_length=limits.PERIODS)]

    def plain(self) -> schedule.Schedule:
        periods = (
            schedule.Period(_weekdays(p.days), _minutes(p.start), _minutes(p.end), p.min_ready)
            for p in self.periods
        )
        return schedule.Schedule(zoneinfo.ZoneInfo(self.time_zone), tuple(periods))


def _check_target(share: float) -> float:
    if not 0.01 <= share <= 0.999:
        raise ValueError("the target must be from 1% to 99.9%")
    return share


def _like(example: str) -> BeforeValidator:
    def check(value: object) -> object:
        if not isinstance(value, dict | Options | None):
            raise ValueError(f"expected a mapping such as {example}")
        return value

    return BeforeValidator(check)


class AutoReadySettings(Options):
    target: Annotated[Percentage, AfterValidator(_check_target)] = 0.9
    """The share of leases that should get a warm start."""
    max: Annotated[_Count, Field(ge=1)]
    """The most nodes that it may keep warm."""
    take_booting: bool = False
    """Let a lease that finds no ready node take one that is booting for the pool."""


class LabelSettings(Options):
    min_ready: _Count = 0
    """How many nodes to keep warm, over all providers."""
    schedule: Annotated[ScheduleSettings | None, _like("{time-zone: UTC, periods: [...]}")] = None
    """Other values of `min-ready`, by weekday and time."""
    auto_ready: Annotated[AutoReadySettings | None, _like("{target: 90%, max: 50}")] = None
    """Let the pool size itself. It never goes below `min-ready`."""
    max_ready_age: Period | None = None
    """A warm node is replaced this long after it became ready."""

    description: Annotated[str, Field(max_length=limits.TEXT_LENGTH)] | None = None
    """What the label is, for the users who run `nodeyard label list`."""
