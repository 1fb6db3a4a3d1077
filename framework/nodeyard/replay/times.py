"""The times and durations of a workload, as Nodeyard writes them or a spreadsheet saves them."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime

from nodeyard.util import limits
from nodeyard.util.text import quote
from nodeyard.util.units import parse_duration

_LOCAL = re.compile(
    r"(\d{1,4})([/.-])(\d{1,2})\2(\d{1,4}),?[ T]+"
    r"(\d{1,2}):(\d\d)(?::(\d\d(?:[.,]\d+)?))? ?([ap]m)?",
    re.IGNORECASE,
)
_CLOCK = re.compile(r"(\d{1,6}):([0-5]\d):([0-5]\d(?:[.,]\d{1,9})?)")
_SERIAL = re.compile(r"\d{5}([.,]\d+)?")
_EPOCH_SECONDS = re.compile(r"\d{10}(\.\d+)?")
_SERIAL_OF_EPOCH = 25_569  # spreadsheets count days from the end of 1899
_FORM = "2026-01-05T08:00:00Z"


def is_day_first(texts: Iterable[str]) -> bool | None:
    """Say whether dates such as 05/01/2026 start with the day, if any of them shows that."""
    for match in filter(None, map(_LOCAL.fullmatch, texts)):
        if len(match[1]) <= 2 and (int(match[1]) > 12) != (int(match[3]) > 12):
            return int(match[1]) > 12
    return None


def read_time(text: str, day_first: bool | None) -> float:
    """A time without a zone is in UTC."""
    if _EPOCH_SECONDS.fullmatch(text):
        return float(text)
    if _SERIAL.fullmatch(text):
        return round((float(text.replace(",", ".")) - _SERIAL_OF_EPOCH) * 86_400, 3)
    match = _LOCAL.fullmatch(text)
    if match and len(match[1]) <= 2 and match[2] != "." and day_first is None:
        raise ValueError(
            f"{quote(text)} could start with the day or the month; write it as {_FORM}"
        )
    try:
        moment = _local(match, day_first) if match else datetime.fromisoformat(text.upper())
        if not 1971 <= moment.year < 3000:
            raise ValueError
    except ValueError:
        raise ValueError(f"{quote(text)} is not a time; write one such as {_FORM}") from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _local(match: re.Match[str], day_first: bool | None) -> datetime:
    first, second, third, hour, minute = (int(match[group]) for group in (1, 3, 4, 5, 6))
    if len(match[1]) > 2:
        year, month, day = first, second, third
    else:
        day, month = (first, second) if day_first or match[2] == "." else (second, first)
        year = third + 2000 * (third < 100)
    if match[8]:
        hour = hour % 12 + 12 * (match[8].lower() == "pm")
    seconds, micro = divmod(round(float((match[7] or "0").replace(",", ".")) * 1e6), 10**6)
    return datetime(year, month, day, hour, minute, seconds, micro, UTC)


def read_duration(text: str) -> float:
    if match := _CLOCK.fullmatch(text):
        text = "{}h{}m{}s".format(*match.groups()).replace(",", ".")
    elif ":" in text:
        raise ValueError(f"{quote(text)} could mean hours or minutes; write 10m, or 0:10:00")
    return parse_duration(text, limits.WORKLOAD_SECONDS)
