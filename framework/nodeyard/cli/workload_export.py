"""Writing past leases as a workload. `replay/workload.py` reads it."""

import csv
from collections.abc import Iterable, Mapping
from typing import TextIO

from nodeyard.client import PastLease, Provider
from nodeyard.util.spreadsheets import as_text
from nodeyard.util.units import format_size, format_time, is_sized, parse_size

_COLUMNS = (
    *("time", "label", "count", "duration", "tenant", "lease", "priority", "queue_timeout"),
    *("provider", "size", "price", "launched_at", "boot_time", "delete_time", "quota", "wait"),
)
_UNKNOWN_DURATION = 600.0


def write_workload(file: TextIO, leases: Iterable[PastLease], providers: Iterable[Provider]) -> int:
    """Return the number of leases. Durations have a unit, so that a spreadsheet leaves them be."""
    writer, count = csv.DictWriter(file, _COLUMNS, lineterminator="\n"), 0
    writer.writeheader()
    quotas = {provider.name: _amounts(_quota_of(provider)) for provider in providers}
    usual: dict[str, float] = {}
    for count, lease in enumerate(leases, start=1):  # noqa: B007
        duration, timeout, label = lease.duration, lease.queue_timeout, lease.nodes[0].label
        if duration is None:  # it gives up as soon in a replay, or else runs like its peers
            duration, timeout = usual.get(label, _UNKNOWN_DURATION), max(lease.wait, 0.001)
        usual[label] = 0.9 * usual.get(label, duration) + 0.1 * duration
        for nodes in lease.nodes:
            row = {
                "time": format_time(lease.time.timestamp()),
                "label": as_text(nodes.label),
                "count": nodes.count,
                "duration": _seconds(duration),
                "tenant": as_text(lease.tenant),
                "lease": as_text(lease.id),
                "priority": lease.priority,
                "queue_timeout": _seconds(timeout),
                "provider": as_text(nodes.provider or ""),
                "size": _amounts(nodes.cost or {}),
                "price": None if nodes.price is None else f"{_number(nodes.price)}/h",
                "launched_at": nodes.launched_at and format_time(nodes.launched_at.timestamp()),
                "boot_time": _seconds(nodes.boot_time),
                "delete_time": _seconds(nodes.delete_time),
                "quota": quotas.pop(nodes.provider or "", None),
                "wait": _seconds(lease.wait),
            }
            writer.writerow(row)
    return count


def _quota_of(provider: Provider) -> dict[str, float]:
    """Return what the provider's own limits leave for Nodeyard now."""
    return {
        resource: max(use.provider_limit - use.foreign, 0)
        for resource, use in provider.quota.items()
        if use.provider_limit is not None
    }


def _number(number: float) -> str:
    return f"{number:.9f}".rstrip("0").removesuffix(".")


def _seconds(seconds: float | None) -> str | None:
    return None if seconds is None else f"{_number(round(seconds, 3))}s"


def _amounts(amounts: Mapping[str, float]) -> str:
    def shown(resource: str, amount: float) -> str:
        if not is_sized(resource):
            return _number(amount)
        return size if parse_size(size := format_size(amount)) == amount else f"{amount:.0f}B"

    return as_text(" ".join(f"{name}={shown(name, amount)}" for name, amount in amounts.items()))
