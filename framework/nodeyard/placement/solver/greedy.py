"""Places items one after another, without a search."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from nodeyard.placement.problem import Level
from nodeyard.placement.solver.heuristics import Fit, choose
from nodeyard.placement.solver.hostsets import HostSet, from_flags
from nodeyard.placement.solver.layout import NOWHERE, Layout
from nodeyard.placement.solver.rules import Together

# How many racks or zones to try for one affinity group before leaving it to the search.
_DOMAINS_TRIED = 16


class Greedy:
    """One pass over the items that have no host."""

    def __init__(self, layout: Layout, fit: Fit, within: HostSet | None = None) -> None:
        self._layout, self._fit = layout, fit
        self._within = layout.table.all if within is None else within
        self._to_come = layout.model.needs[layout.unplaced()].sum(axis=0)
        self._refused: dict[int, HostSet] = defaultdict(int)
        """For each class of identical items, the hosts where a resource plugin has refused."""

    def run(self, order: Iterable[int], stoppable: bool = True) -> list[int]:
        """Place the items in this order, and return those that are left without a host."""
        layout = self._layout
        tried: set[int] = set()
        for count, item in enumerate(order):
            if stoppable and count % 64 == 63 and not layout.meter.within():
                break
            if layout.where[item] != NOWHERE or item in tried:
                continue
            if layout.model.togethers:
                self._place_all([item], self._within, set(), tried)
            else:
                self.place(item, self._within)
        return layout.unplaced()

    def place(self, item: int, within: HostSet) -> bool:
        layout = self._layout
        options = layout.options(item) & within
        if item in layout.plugin_users:
            options &= ~self._refused[layout.model.twins[item]]
        while options:
            host = choose(layout, item, options, self._fit, self._to_come)
            layout.meter.spend(1 + layout.table.size / 4000)
            if layout.place(item, host, reorder=False):
                self._to_come -= layout.model.needs[item]
                return True
            self._refused[layout.model.twins[item]] |= 1 << host
            options ^= 1 << host
        return False

    def _place_all(
        self, items: Sequence[int], within: HostSet, entered: set[Together], tried: set[int]
    ) -> bool:
        """Place the items. An item's widest unplaced affinity group is placed along with it."""
        layout = self._layout
        for item in items:
            if layout.where[item] != NOWHERE:
                continue
            tried.add(item)
            groups = [
                tally
                for tally in layout.items[item].roles
                if isinstance(tally, Together) and tally not in entered and not tally.barred(None)
            ]
            if groups:
                widest = max(groups, key=lambda tally: tally.level is Level.ZONE)
                placed = self._place_group(widest, within, {*entered, *groups}, tried)
            else:
                placed = self.place(item, within)
            if not placed:
                return False
        return True

    def _place_group(
        self, group: Together, within: HostSet, entered: set[Together], tried: set[int]
    ) -> bool:
        layout, items = self._layout, self._layout.model.items_of[group]
        tried.update(items)
        domains = layout.table.domains(group.level)
        options = layout.options(items[0]) & within
        for free, need in zip(layout.free, layout.model.needs[items].sum(axis=0), strict=True):
            options &= from_flags((np.bincount(domains.array, free) >= need)[domains.array])
        for _ in range(_DOMAINS_TRIED):
            if not options:
                break
            hosts = domains.around(choose(layout, items[0], options, self._fit, self._to_come))
            to_come = self._to_come.copy()
            if self._place_all(items, within & hosts, entered, tried):
                return True
            layout.lift(items)
            self._to_come = to_come
            options &= ~hosts
        return False


def take_preferred(layout: Layout) -> None:
    """Put each item on its preferred host, unless that breaks a rule."""
    for number, item in enumerate(layout.items):
        if item.prefer is not None and layout.options(number) >> item.prefer & 1:
            layout.place(number, item.prefer)


def settle(layout: Layout, items: Sequence[int], fit: Fit) -> None:
    """Improve a complete plan by moving each item to its best host, for up to four rounds."""
    for _ in range(4):
        moved = False
        for item in items:
            if not layout.meter.within():
                return
            before, home = layout.snapshot([item]), layout.where[item]
            layout.lift([item])
            options = layout.options(item) | 1 << home
            host = choose(layout, item, options, fit, layout.model.needs[item])
            if host != home and layout.place(item, host):
                moved = True
            else:
                layout.restore(before)
        if not moved:
            return
