"""An exhaustive search, most constrained item first. It proves what counting alone cannot."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence

import numpy as np

from nodeyard.placement.problem import Level, Status
from nodeyard.placement.solver.heuristics import least_crowded
from nodeyard.placement.solver.hostsets import HostSet, each, to_flags
from nodeyard.placement.solver.layout import NOWHERE, Layout

_MOST_ITEMS = 300
"""With more items than this, the search is too deep to be useful."""


class _OutOfSteps(Exception):
    pass


def backtrack(layout: Layout, steps: float, most_opened: float = math.inf) -> Status:
    """Place all unplaced items, or leave the layout as it was.

    IMPOSSIBLE is a proof only if `layout.pools.unproven` did not rise during the search.
    """
    items = layout.unplaced()
    if len(items) > _MOST_ITEMS or not layout.meter.within():
        return Status.UNDECIDED
    search = _Search(layout, items, layout.meter.steps + steps, most_opened)
    candidates = {item: layout.items[item].allowed & layout.fitting(item) for item in items}
    try:
        return Status.PLACED if search.extend(candidates) else Status.IMPOSSIBLE
    except _OutOfSteps:
        layout.lift(items)
        return Status.UNDECIDED


class _Search:
    def __init__(self, layout: Layout, items: list[int], until: float, most_opened: float) -> None:
        self._layout, self._until, self._most_opened = layout, until, most_opened
        self._twins = layout.model.twins
        self._needs = {item: layout.model.needs[item].tolist() for item in items}
        self._symmetry = _Symmetry(layout, items)
        self._largest = layout.free[:, ~layout.in_use].max(axis=1, initial=0)
        self._wanted = {layout.items[item].prefer for item in items}
        self._cost = max(len(layout.items[item].roles) + 4 for item in items) / 40 if items else 0

    def extend(self, candidates: dict[int, HostSet]) -> bool:
        """Place the items in `candidates`, which maps each to the hosts not yet ruled out."""
        if not candidates:
            return True
        layout = self._layout
        layout.meter.spend(3 + len(candidates) * self._cost + layout.table.size / 1000)
        if not layout.meter.within(self._until):
            raise _OutOfSteps
        within = layout.in_use_set if layout.opened >= self._most_opened else layout.table.all
        item, options, fewest, anywhere = NOWHERE, 0, math.inf, 0
        seen = set()
        for other, hosts in candidates.items():
            if self._twins[other] not in seen:
                seen.add(self._twins[other])
                found = hosts & within & layout.permitted(other)
                if not found:
                    return False
                anywhere |= found
                if (count := found.bit_count()) < fewest:
                    item, options, fewest = other, found, count
        if not self._enough_capacity(list(candidates), anywhere):
            return False

        rest = {other: hosts for other, hosts in candidates.items() if other != item}
        twins = [other for other in rest if self._twins[other] == self._twins[item]]
        for host, equals in self._ranked(item, options):
            if layout.place(item, host):
                self._symmetry.count(host, 1)
                if self.extend(self._narrowed(rest, host)):
                    return True
                self._symmetry.count(host, -1)
                layout.lift([item])
            elif not layout.meter.within(self._until):
                raise _OutOfSteps
            # A host that failed for this item would also fail for identical items.
            for twin in twins:
                rest[twin] &= ~equals
        return False

    def _enough_capacity(self, items: list[int], hosts: HostSet) -> bool:
        layout = self._layout
        free = layout.free @ to_flags(hosts, layout.table.size)
        if self._most_opened < math.inf:
            used = layout.free @ to_flags(hosts & layout.in_use_set, layout.table.size)
            free = np.minimum(free, used + (self._most_opened - layout.opened) * self._largest)
        return bool((layout.model.needs[items].sum(axis=0) <= free * (1 + 1e-12)).all())

    def _narrowed(self, candidates: dict[int, HostSet], host: int) -> dict[int, HostSet]:
        free, bit = self._layout.free[:, host].tolist(), 1 << host
        return {
            item: hosts ^ bit
            if hosts & bit and any(map(float.__gt__, self._needs[item], free))
            else hosts
            for item, hosts in candidates.items()
        }

    def _ranked(self, item: int, options: HostSet) -> list[tuple[int, HostSet]]:
        """Return one host from each set of equivalent hosts, with that set, best first."""
        layout = self._layout
        layout.meter.spend(options.bit_count() / 6)
        prefer, uncrowded = layout.items[item].prefer, least_crowded(layout, item, options)

        def rank(host: int) -> tuple[bool, bool, bool, bool, float]:
            idle = not layout.in_use[host]
            spare = -layout.spare[host] if idle else layout.spare[host]
            return host != prefer, not uncrowded >> host & 1, host in self._wanted, idle, spare

        equals: dict[Hashable, list[int]] = {}
        for host in sorted(each(options), key=rank):
            equals.setdefault(self._symmetry.key(host), []).append(host)
        return [(hosts[0], sum(1 << host for host in hosts)) for hosts in equals.values()]


class _Symmetry:
    """Finds hosts that are interchangeable, racks and zones included, so only one is tried."""

    def __init__(self, layout: Layout, items: Sequence[int]) -> None:
        table = layout.table
        layout.meter.spend(table.size / 5)
        masks = {layout.items[item].allowed for item in items}
        allowed = np.array([to_flags(hosts, table.size) for hosts in masks]).T
        likes: list[Hashable] = [
            host
            if host in table.residents or layout.items_on.get(host)
            else (
                layout.free[:, host].tobytes(),
                allowed[host].tobytes() if masks else b"",
                bool(table.busy[host]),
                table.hosts[host].strangers,
                repr(table.hosts[host].pools) if layout.plugin_users else "",
            )
            for host in range(table.size)
        ]
        kinds = _numbered(likes)
        self._tiers: list[tuple[Sequence[int], list[int], dict[int, int]]] = [
            (range(table.size), kinds, defaultdict(int))
        ]
        """For each level: each host's domain, each domain's class, and its number of items."""
        for level in (Level.RACK, Level.ZONE):
            if level in layout.model.levels:
                (below, kinds, _), domains = self._tiers[-1], table.domains(level)
                inside: list[dict[int, int]] = [{} for _ in domains.hosts]
                for host, domain in enumerate(domains.of):
                    inside[domain][below[host]] = kinds[below[host]]
                kinds = _numbered([tuple(sorted(parts.values())) for parts in inside])
                self._tiers.append((domains.of, kinds, defaultdict(int)))

    def count(self, host: int, change: int) -> None:
        for of, _, counts in self._tiers:
            counts[of[host]] += change

    def key(self, host: int) -> Hashable:
        """Return a key that equivalent hosts share. A domain that holds an item is unique."""
        return tuple(
            ~of[host] if counts[of[host]] else kinds[of[host]] for of, kinds, counts in self._tiers
        )


def _numbered(keys: Sequence[Hashable]) -> list[int]:
    numbers: dict[Hashable, int] = {}
    return [numbers.setdefault(key, len(numbers)) for key in keys]
