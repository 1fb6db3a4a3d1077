"""Completes a partial plan, and moves a complete plan onto fewer hosts."""

from collections.abc import Iterable, Iterator
from functools import reduce
from itertools import islice
from operator import or_

import numpy as np

from nodeyard.placement.problem import Rule, Status
from nodeyard.placement.solver.anti_affinity import AntiAffinity
from nodeyard.placement.solver.backtrack import backtrack
from nodeyard.placement.solver.greedy import Greedy
from nodeyard.placement.solver.heuristics import Fit, best_fit, first_fit, worst_fit
from nodeyard.placement.solver.hostsets import each
from nodeyard.placement.solver.layout import Layout
from nodeyard.placement.solver.repair import repair

_EXACT_ITEMS = 24
_EXACT_STEPS = 4_000
_WHOLE_ITEMS = 1_500
"""Up to this many items, a repair may move any item. Beyond it, only those on some hosts."""
_WINDOW_ITEMS, _WINDOW_STEPS, _WINDOW_UNPLACED = 300, 3_000, 8
_MOST_IDLE_HOSTS = 300
_TRIES, _WINDOW_TRIES = 6, 200
_BATCH_STEPS = 100.0
"""The steps per item that emptying several hosts at once may take."""
_SHARE_FOR_PASSES = 0.4
_PAIR_SHARES = (0.5, 0.3, 0.9, 0.15, 0.7)
"""The weight of an item's anti-affinities against its size, in each greedy pass's order."""
_LEVEL_MARGIN = 0.2
"""The worst-fit pass gets the lower bound of hosts, plus this share of the best plan's excess."""


class Packer:
    """Improves a layout. `shrink` leaves items on their preferred hosts; `complete` may not."""

    def __init__(self, layout: Layout) -> None:
        self._layout, self._meter = layout, layout.meter
        self._pairs = AntiAffinity(layout.model)
        self._random = np.random.default_rng(0)
        self._loose = [n for n, item in enumerate(layout.items) if layout.where[n] != item.prefer]
        self._is_loose = set(self._loose)
        self._kept = layout.table.busy.copy()
        """The hosts that cannot be emptied."""
        self._kept[[host for n, host in enumerate(layout.where) if n not in self._is_loose]] = True

    def complete(self, steps: float) -> bool:
        """Find hosts for the items that the greedy pass could not place."""
        layout, until = self._layout, self._meter.steps + steps
        whole = len(layout.items) <= _WHOLE_ITEMS
        while (unplaced := layout.unplaced()) and self._meter.within(until):
            unplaced = unplaced if whole else unplaced[:_WINDOW_UNPLACED]
            used = self._random.permutation(np.flatnonzero(layout.in_use)).tolist()
            wanted = reduce(or_, (layout.items[item].allowed for item in unplaced))
            hosts = self._window(_WHOLE_ITEMS if whole else _WINDOW_ITEMS, used)
            hosts += islice(each(wanted & ~layout.in_use_set), _MOST_IDLE_HOSTS)
            if not hosts:
                break
            items = [*unplaced, *(item for host in hosts for item in layout.items_on.get(host, ()))]
            self._repair(items, hosts, until - self._meter.steps if whole else _WINDOW_STEPS)
        return not layout.unplaced()

    def shrink(self, fewest: int) -> None:
        """Empty hosts of a complete plan, aiming to use only `fewest` idle hosts."""
        layout = self._layout
        for tally in layout.model.aparts:
            if tally.group.rule is Rule.QUORUM:  # packing must not make a quorum more crowded
                tally.most = min(tally.most, max(tally.crowd(), 1))
        if len(self._loose) <= _EXACT_ITEMS and self._search_exactly(fewest):
            return
        self._start_over(fewest)
        if len(self._loose) <= _WHOLE_ITEMS:
            self._empty_in_batches(fewest)
            # The effort depends on the size, so that a small stack never takes the whole budget.
            self._empty_singly(fewest, _TRIES, _WHOLE_ITEMS, 3.5 * len(self._loose) ** 2)
        else:
            self._empty_singly(fewest, _WINDOW_TRIES, _WINDOW_ITEMS, _WINDOW_STEPS)

    def _empty_in_batches(self, fewest: int) -> None:
        """Empty twice as many hosts each round, as long as the effort grows only a little."""
        count, steps = 1, _BATCH_STEPS * len(self._loose)
        while (count := min(count, self._layout.opened - fewest)) > 0 and self._meter.within():
            before = self._meter.steps
            if not self._empty(self._lightest()[:count], _WHOLE_ITEMS, steps):
                return
            count *= 2
            steps = min(steps, 3 * (self._meter.steps - before) + 10 * len(self._loose))

    def _empty_singly(self, fewest: int, tries: int, most_items: int, steps: float) -> None:
        """Empty one host at a time, until the `tries` least loaded hosts have all failed."""
        failures = 0
        while self._layout.opened > fewest and failures < tries and self._meter.within():
            victims = self._lightest()[failures : failures + 1]
            failures = 0 if self._empty(victims, most_items, steps) else failures + 1

    def _search_exactly(self, fewest: int) -> bool:
        """Search exhaustively for a better plan. Return whether the plan is now proven optimal."""
        layout = self._layout
        while layout.opened > fewest:
            before, opened = layout.snapshot(self._loose), layout.opened
            layout.lift(self._loose)
            status = Status.IMPOSSIBLE
            if layout.opened < opened:
                status = backtrack(layout, _EXACT_STEPS, opened - 1)
            if status is not Status.PLACED:
                layout.restore(before)
                return status is Status.IMPOSSIBLE
        return True

    def _start_over(self, fewest: int) -> None:
        """Try other greedy passes, and keep the best."""
        layout = self._layout
        used = np.flatnonzero(layout.in_use & ~layout.table.busy).tolist()
        for order, fit in self._passes():
            if layout.opened <= fewest or self._meter.used() > _SHARE_FOR_PASSES:
                return
            before, opened = layout.snapshot(self._loose), layout.opened
            layout.lift(self._loose)
            if fit is worst_fit:
                # Filling the hosts evenly keeps resources in balance, and replicas apart.
                count = fewest + int((opened - fewest) * _LEVEL_MARGIN)
                within = layout.in_use_set | sum(1 << host for host in used[:count])
                Greedy(layout, worst_fit, within).run(order)
            stuck = Greedy(layout, best_fit if fit is worst_fit else fit).run(order)
            if stuck or layout.opened >= opened:
                layout.lift(self._loose)
                layout.restore(before)

    def _passes(self) -> Iterator[tuple[list[int], Fit]]:
        yield self._loose, first_fit
        yield self._loose, worst_fit
        loose = np.array(self._loose)
        sizes, degrees = self._layout.model.sizes[loose], self._pairs.counts()[loose]
        for share in _PAIR_SHARES if degrees.any() and sizes.any() else ():
            hardness = (1 - share) * sizes / sizes.mean() + share * degrees / degrees.mean()
            order = loose[np.argsort(-hardness, kind="stable")].tolist()
            yield order, best_fit
            yield order, first_fit

    def _lightest(self) -> list[int]:
        """Return the hosts that could be emptied, the least loaded first."""
        layout = self._layout
        idle = np.flatnonzero(layout.in_use & ~self._kept)
        order = np.argsort(layout.table.spare[idle] - layout.spare[idle], kind="stable")
        return list(idle[order].tolist())

    def _empty(self, victims: list[int], most_items: int, steps: float) -> bool:
        layout = self._layout
        self._meter.spend(5 + layout.table.size / 200)
        used = np.setdiff1d(np.flatnonzero(layout.in_use), victims, assume_unique=True)
        # The hosts with the most free capacity are the most likely to help.
        order = np.argsort(-layout.spare[used] * self._random.random(len(used)), kind="stable")
        hosts = self._window(most_items, used[order].tolist())
        items_on = (item for host in (*victims, *hosts) for item in layout.items_on.get(host, ()))
        items = [item for item in items_on if item in self._is_loose]
        return bool(victims and hosts) and self._repair(items, hosts, steps)

    def _repair(self, items: list[int], hosts: list[int], steps: float) -> bool:
        return repair(self._layout, self._pairs, items, hosts, steps, self._random)

    def _window(self, most_items: int, hosts: Iterable[int]) -> list[int]:
        chosen: list[int] = []
        count = 0
        for host in hosts:
            count += len(self._layout.items_on.get(host, ()))
            if chosen and (count > most_items or len(chosen) >= _WHOLE_ITEMS):
                break
            chosen.append(host)
        return chosen
