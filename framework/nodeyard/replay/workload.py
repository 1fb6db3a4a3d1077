"""Reading a workload: the leases to ask for, and what was measured about their nodes."""

import re
import sys
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path
from typing import TypeVar

from nodeyard.model.records import DEFAULT_TENANT
from nodeyard.replay import times
from nodeyard.replay.table import Table
from nodeyard.sdk import Amounts
from nodeyard.util import limits
from nodeyard.util.text import UNDECODABLE, quote
from nodeyard.util.units import format_duration, format_time, is_sized, parse_size

T = TypeVar("T")

_REQUIRED = ("time", "label", "duration")
_OPTIONAL = (
    *("count", "tenant", "lease", "priority", "queue_timeout", "provider", "size", "price"),
    *("launched_at", "boot_time", "delete_time", "quota", "wait"),
)
_NUMBER = re.compile(r"\d{1,18}([.,]\d{1,18})?")
# Tenants of clusters and images have a prefix.
_NAME_LENGTH = 2 * limits.NAME_LENGTH


@dataclass(kw_only=True, slots=True)
class Arrival:
    time: float
    nodes: dict[str, int]
    duration: float
    tenant: str
    priority: int | None
    queue_timeout: float | None
    provider: str | None
    same_provider: bool = True


@dataclass(slots=True)
class Measured:
    """What the workload says about one label, on one provider or on all."""

    sizes: Counter[tuple[tuple[str, float], ...]] = field(default_factory=Counter)
    prices: Counter[float] = field(default_factory=Counter)
    """Each with its node-seconds."""
    boot_times: list[tuple[float, float]] = field(default_factory=list)
    delete_times: list[tuple[float, float]] = field(default_factory=list)
    """These two have pairs of a time and a duration, in the order of time."""


@dataclass(slots=True)
class Workload:
    arrivals: list[Arrival] = field(default_factory=list)
    """In the order of time. There is at least one."""
    measured: dict[tuple[str, str | None], Measured] = field(default_factory=dict)
    """By label and provider. None stands for all providers."""
    quotas: dict[str, Amounts] = field(default_factory=dict)
    ignored_columns: list[str] = field(default_factory=list)


def read_workload(path: Path) -> Workload:
    """Raises ConfigError, with the line at fault."""
    table, workload = Table(path, _REQUIRED), Workload()
    workload.ignored_columns = [n for n in table.columns if n and n not in _REQUIRED + _OPTIONAL]
    day_first = times.is_day_first(row.get("time", "") for _, row in table.rows())
    by_lease: dict[tuple[str, float], Arrival] = {}
    for count, (line, row) in enumerate(table.rows(), start=1):
        if count > limits.WORKLOAD_ROWS:
            raise table.error(line, f"it has more than the limit of {limits.WORKLOAD_ROWS:,} rows")
        try:
            arrival = _read_row(workload, row, day_first)
        except ValueError as error:
            raise table.error(line, str(error)) from None
        key = (row.get("lease", ""), arrival.time)
        if (first := by_lease.setdefault(key, arrival) if key[0] else arrival) is arrival:
            workload.arrivals.append(arrival)
        else:
            first.nodes = dict(Counter(first.nodes) + Counter(arrival.nodes))
            first.same_provider &= first.provider == arrival.provider
    if not workload.arrivals:
        raise table.error(None, "it has no leases")
    workload.arrivals.sort(key=lambda arrival: arrival.time)
    end = max(each.time + each.duration for each in workload.arrivals)
    if end - workload.arrivals[0].time > limits.WORKLOAD_SECONDS:
        longest = format_duration(limits.WORKLOAD_SECONDS)
        span = f"{format_time(workload.arrivals[0].time)} to {format_time(end)}"
        raise table.error(None, f"{span} is longer than the limit of {longest}; check its times")
    for each in workload.measured.values():
        each.boot_times.sort()
        each.delete_times.sort()
    return workload


def _read_row(workload: Workload, row: Mapping[str, str], day_first: bool | None) -> Arrival:
    def optional(column: str, read: Callable[[str], T]) -> T | None:
        try:
            return read(row[column]) if column in row else None
        except ValueError as error:
            raise ValueError(f"{column}: {error}") from None

    def required(column: str, read: Callable[[str], T]) -> T:
        if (value := optional(column, read)) is None:
            raise ValueError(f"{column}: the cell is empty")
        return value

    read_time = partial(times.read_time, day_first=day_first)
    time, launched_at = required("time", read_time), optional("launched_at", read_time)
    label, provider = required("label", _name), optional("provider", _name)
    count = optional("count", partial(_whole, least=1, most=limits.NODES_IN_LEASE)) or 1
    arrival = Arrival(
        time=time,
        nodes={label: count},
        duration=required("duration", _duration),
        tenant=optional("tenant", _name) or DEFAULT_TENANT,
        priority=optional("priority", partial(_whole, least=0, most=limits.PRIORITY)),
        queue_timeout=optional("queue_timeout", _duration),
        provider=provider,
    )
    size, price = optional("size", _amounts), optional("price", _price)
    boot, delete = optional("boot_time", _duration), optional("delete_time", _duration)
    for source in {provider, None}:
        measured = workload.measured.get((label, source))
        measured = measured or workload.measured.setdefault((label, source), Measured())
        if size:
            measured.sizes[size] += count
        if price is not None and source == provider:  # a price says nothing of other providers
            measured.prices[price] += count * round(arrival.duration + 1)
        if boot is not None:
            measured.boot_times.append((launched_at or time, boot))
        if delete is not None:
            measured.delete_times.append((time, delete))
    if quota := optional("quota", _amounts):
        if provider is None:
            raise ValueError("quota: the row must also name a provider")
        workload.quotas[provider] = dict(quota)
    return arrival


def _name(text: str) -> str:
    if UNDECODABLE in text:
        raise ValueError(f"{quote(text)} is not valid text; save the file as UTF-8")
    if len(text) > _NAME_LENGTH or not text.isprintable():
        raise ValueError(f"{quote(text)} is not a name of up to {_NAME_LENGTH} plain characters")
    return sys.intern(text)


def _number(text: str) -> float:
    if not _NUMBER.fullmatch(text):
        raise ValueError(f"{quote(text)} is not a number from 0 up")
    return float(text.replace(",", "."))


def _whole(text: str, least: int, most: int) -> int:
    # "1,000" and "1.000" could be one or a thousand.
    is_plain = re.fullmatch(r"\d{1,18}([.,]00?|([.,]\d{1,18})?[Ee]\+?\d{1,2})?", text)
    number = float(text.replace(",", ".")) if is_plain else -1.0
    if not (number.is_integer() and least <= number <= most):
        raise ValueError(f"{quote(text)} is not a whole number from {least} to {most}")
    return int(number)


def _price(text: str) -> float:
    return _number(text.removesuffix("/h"))


_duration = lru_cache(4096)(times.read_duration)


@lru_cache(256)
def _amounts(text: str) -> tuple[tuple[str, float], ...]:
    amounts = []
    for item in text.split():
        resource, equals, amount = item.partition("=")
        if not (resource and equals):
            raise ValueError(f"{quote(item)} is not an amount such as cores=2 or memory=4GiB")
        amounts.append((resource, parse_size(amount) if is_sized(resource) else _number(amount)))
    return tuple(amounts)
