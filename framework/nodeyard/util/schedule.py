"""A number that depends on the weekday and the time of day, in a time zone."""

from dataclasses import dataclass
from datetime import date, datetime, time, timedelta, tzinfo

WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
MINUTES_IN_DAY = 24 * 60


@dataclass(frozen=True, slots=True)
class Period:
    days: frozenset[int]
    """The weekdays on which it begins. Monday is 0."""
    start: int
    end: int
    """Minutes from midnight. An end that is not after the start is on the next day."""
    value: int


@dataclass(frozen=True, slots=True)
class Schedule:
    zone: tzinfo
    periods: tuple[Period, ...]

    def value_at(self, timestamp: float) -> int | None:
        """Return the largest value of the periods that cover this time, if any does."""
        today = datetime.fromtimestamp(timestamp, self.zone).date()
        values = (
            period.value
            for day in (today - timedelta(days=1), today)
            for period in self.periods
            if day.weekday() in period.days
            and self._moment(day, period.start) <= timestamp
            and timestamp
            < self._moment(day, period.end + MINUTES_IN_DAY * (period.end <= period.start))
        )
        return max(values, default=None)

    def _moment(self, day: date, minutes: int) -> float:
        """A time that comes twice means the first. One that is skipped moves on with the clock."""
        return (datetime.combine(day, time(), self.zone) + timedelta(minutes=minutes)).timestamp()
