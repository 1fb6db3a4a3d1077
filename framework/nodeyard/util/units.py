"""Sizes, durations and rates as people write them. A parser's ValueError shows the right form."""

import math
import re
from datetime import UTC, datetime

from nodeyard.util import limits
from nodeyard.util.text import quote

# Resources whose amounts are bytes.
_SIZED = re.compile(r"(.*[./])?(memory|disk|storage|hugepages-.*)")

_NUMBER = r"(\d{1,20}(?:\.\d{0,20})?|\.\d{1,20})"
_TERM = re.compile(rf"\s*{_NUMBER}\s*([A-Za-z]*)\s*")
_RATE = re.compile(rf"\s*{_NUMBER}\s*(?:/|per\s)\s*([A-Za-z]+)\s*")

_BYTES = {"b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgtp", start=1)
    for suffix, base in (("", 1000), ("b", 1000), ("i", 1024), ("ib", 1024))
}
_SECONDS = {
    name: seconds
    for seconds, names in (
        (0.001, "ms"),
        (1.0, "s sec secs second seconds"),
        (60.0, "m min mins minute minutes"),
        (3600.0, "h hr hrs hour hours"),
        (86400.0, "d day days"),
        (604800.0, "w week weeks"),
    )
    for name in names.split()
}


def parse_size(value: object) -> int:
    """Return bytes. `Gi` and `GiB` are powers of 1024; `G` and `GB` are powers of 1000."""
    from decimal import Decimal  # slow to import, and most commands parse no size

    match = _TERM.fullmatch(str(value))
    if not match:
        raise ValueError(f"{quote(value)} is not a size; write one such as 512MiB or 4GiB")
    number, unit = Decimal(match[1]), match[2]
    if not unit and number:
        raise ValueError(f"{number} needs a unit, such as {number}MiB or {number}GiB")
    if unit == "m":
        # Docker reads this as mebibytes, Kubernetes as thousandths of a byte.
        raise ValueError(f"the unit of {quote(value)} is ambiguous; write {number}MiB")
    if unit and unit.lower() not in _BYTES:
        raise ValueError(f"{quote(unit)} is not a unit of size; use B, KiB, MiB, GiB or TiB")
    return int(number * _BYTES[unit.lower() or "b"])


def parse_duration(value: object, longest: float = limits.DURATION_SECONDS) -> float:
    """Return seconds, from one term (`90s`) or several (`1h30m`)."""
    text, position, seconds = str(value), 0, 0.0
    while position == 0 or position < len(text):
        match = _TERM.match(text, position) if len(text) <= 100 else None
        if not match:
            raise ValueError(f"{quote(value)} is not a duration; write one such as 30s or 1h30m")
        number, unit = match.groups()
        if not unit and float(number):
            raise ValueError(f"{number} needs a unit, such as {number}s or {number}m")
        seconds += float(number) * _unit_seconds(unit or "s")
        position = match.end()
    if seconds > longest:
        raise ValueError(f"{quote(value)} is longer than the limit of {format_duration(longest)}")
    return seconds


def parse_past_time(text: str, now: float) -> float:
    """Return a timestamp, from how long ago it was or from ISO 8601, which is in UTC by default."""
    if re.fullmatch(r"\s*\d{1,4}\s*", text):
        raise ValueError(f"{text.strip()} needs a unit, such as {text.strip()}d")
    if re.match(r"\s*[\d.]+\s*[A-Za-z]", text):
        return now - parse_duration(text, limits.USAGE_SECONDS)
    try:
        moment = datetime.fromisoformat(text.strip())
        if not 1970 <= moment.year < 3000:
            raise ValueError
    except ValueError:
        forms = "30d, 2026-11-01 or 2026-11-01T08:00:00+01:00"
        raise ValueError(f"{quote(text)} is not a time; write one such as {forms}") from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def parse_rate(value: object) -> float:
    """Return calls per second, from `10/s` or `600/min`."""
    match = _RATE.fullmatch(str(value))
    if not match or not float(match[1]):
        raise ValueError(f"{quote(value)} is not a rate; write one with a unit, such as 10/s")
    return float(match[1]) / _unit_seconds(match[2])


def _unit_seconds(unit: str) -> float:
    if unit.lower() not in _SECONDS:
        raise ValueError(f"{quote(unit)} is not a unit of time; use ms, s, m, h or d")
    return _SECONDS[unit.lower()]


def format_size(size: float) -> str:
    for unit in ("PiB", "TiB", "GiB", "MiB", "KiB"):
        if abs(size) >= _BYTES[unit.lower()]:
            return f"{round(size / _BYTES[unit.lower()], 2):g}{unit}"
    return f"{size:g}B"


def format_duration(seconds: float) -> str:
    """Return the two largest units of `seconds`, for people."""
    if seconds < 10:
        return f"{round(max(seconds, 0), 2):g}s"
    rest = round(seconds)
    parts: list[str] = []
    for unit in "dhms":
        count, rest = divmod(rest, int(_SECONDS[unit]))
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return "".join(parts[:2])


def is_sized(resource: str) -> bool:
    """Say whether a resource is counted in bytes, such as `memory` or `limits.memory`."""
    return bool(_SIZED.fullmatch(resource))


def format_amount(resource: str, amount: float) -> str:
    if math.isinf(amount):
        return "unlimited"
    return format_size(amount) if is_sized(resource) else f"{amount:.12g}"


def format_time(timestamp: float) -> str:
    """Return RFC 3339, in UTC."""
    moment = datetime.fromtimestamp(timestamp, UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
