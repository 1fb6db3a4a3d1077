"""Reads hosts' capacity, usage and traits from OpenStack's Placement service.

One request gives every host's traits and usage. A host's details are read only if those change.
"""

import threading
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from nodeyard.sdk import Amounts, Context, add
from nodeyard_openstack.api import PLACEMENT, Api, Record

# From 1.27 a summary has all of a host's resource classes.
_VERSION = "1.27"
_REMEMBERED_SECONDS = 60.0


class Claims:
    """Remembers the consumer ids under which Nodeyard's servers hold allocations on each host.

    Placement is read after the servers are, so it can show a server launched or deleted since.
    """

    def __init__(self, context: Context) -> None:
        self._clock = context.clock
        self._lock = threading.Lock()
        self._noted: dict[tuple[str, str], float] = {}

    def note(self, consumer: str, host: str | None) -> None:
        if host:
            with self._lock:
                self._noted[consumer, host] = self._clock.monotonic()

    def by_host(self) -> dict[str, set[str]]:
        oldest, found = self._clock.monotonic() - _REMEMBERED_SECONDS, dict[str, set[str]]()
        with self._lock:
            self._noted = {key: when for key, when in self._noted.items() if when > oldest}
            for consumer, host in self._noted:
                found.setdefault(host, set()).add(consumer)
        return found


@dataclass(frozen=True, slots=True)
class Summary:
    """A host, with amounts by resource class."""

    traits: Collection[str]
    used: Amounts
    capacity: Amounts | None
    """The capacity after ratios and reservations, or None if the host is full."""


class Placement:
    """Caches what it reads, so that a first round that times out can resume where it stopped."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._inventories: dict[str, tuple[Amounts | None, Mapping[str, Record]]] = {}
        self._allocations: dict[str, tuple[set[str], Mapping[str, Amounts]]] = {}

    def summaries(self) -> dict[str, Summary]:
        """Return a summary of each host that has any memory left, by id."""
        found = self._get("/allocation_candidates", resources="MEMORY_MB:1")["provider_summaries"]
        return {
            key: Summary(
                frozenset(each["traits"]),
                {name: part["used"] for name, part in each["resources"].items()},
                {name: part["capacity"] for name, part in each["resources"].items()},
            )
            for key, each in found.items()
        }

    def summary_of_full(self, host_id: str) -> Summary:
        path = f"/resource_providers/{host_id}"
        traits = self._get(f"{path}/traits")["traits"]
        usages = self._get(f"{path}/usages")["usages"]
        return Summary(frozenset(traits), usages, None)

    def inventory(self, host_id: str, summary: Summary) -> Mapping[str, Record]:
        known = self._inventories.get(host_id)
        if not known or summary.capacity not in (None, known[0]):
            found = self._get(f"/resource_providers/{host_id}/inventories")["inventories"]
            known = self._inventories[host_id] = (summary.capacity, found)
        return known[1]

    def allocations(self, host_id: str, summary: Summary, ours: set[str]) -> Mapping[str, Amounts]:
        """Return a host's allocations by consumer id. `ours` are the ids expected there."""
        known = self._allocations.get(host_id)
        used = {name: amount for name, amount in summary.used.items() if amount}
        if not known or known[0] != ours or add(*known[1].values()) != used:
            found = self._get(f"/resource_providers/{host_id}/allocations")["allocations"]
            amounts = {consumer: each["resources"] for consumer, each in found.items()}
            known = self._allocations[host_id] = (ours, amounts)
        return known[1]

    def _get(self, path: str, **query: str) -> Any:
        return self._api.call(PLACEMENT, "GET", path, query=query, version=_VERSION)
