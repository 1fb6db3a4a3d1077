"""From a first plan to one on fewer hosts; and from a partial plan to a whole one."""

from collections.abc import Iterable

import numpy as np

from nodeyard.placement.problem import Rule, Status
from nodeyard.placement.solver.backtrack import backtrack
from nodeyard.placement.solver.choosing import best_fit, first_fit, worst_fit
from nodeyard.placement.solver.foes import Foes
from nodeyard.placement.solver.greedy import Greedy
from nodeyard.placement.solver.hostsets import each
from nodeyard.placement.solver.layout import Layout
from nodeyard.placement.solver.repair import repair

_EXACT_ITEMS = 24
_EXACT_STEPS = 4_000
_WHOLE_ITEMS = 1_500
"""Up to here a repair moves every item; beyond, only those of a window of hosts."""
_WINDOW_ITEMS = 300
_MOST_IDLE_HOSTS = 300
_TRIES = 6
_LEVEL_MARGIN = 0.2
"""The level pass starts with the fewest hosts, and this share of the best plan's surplus."""


class Packer:
    """It leaves alone the items that have their preferred hosts."""

    def __init__(self, layout: Layout) -> None:
        self._layout, self._meter = layout, layout.meter
        self._dice = np.random.default_rng(0)
        self._loose = [n for n, item in enumerate(layout.items) if layout.where[n] != item.prefer]
        self._is_loose = set(self._loose)
        # Effort grows with the size, so that a small stack never takes the whole budget.
        self._patience = min(20 * len(self._loose) ** 2, 200 * _WHOLE_ITEMS**2)

    def complete(self) -> bool:
        """Find hosts for the items that the greedy pass left without."""
        layout, foes = self._layout, Foes(self._layout.model)
        until, most = self._meter.steps + self._patience, _WINDOW_ITEMS
        while (homeless := layout.homeless()) and self._meter.within(until):
            if len(layout.items) <= _WHOLE_ITEMS:
                most = _WHOLE_ITEMS
            else:
                homeless = homeless[:8]
            hosts = self._window(
                most, self._dice.permutation(np.flatnonzero(layout.in_use)).tolist()
            )
            wanted = 0
            for item in homeless:
                wanted |= layout.items[item].allowed
            hosts += list(each(wanted & ~layout.in_use_set))[:_MOST_IDLE_HOSTS]
            items = [*homeless, *(item for host in hosts for item in layout.guests.get(host, ()))]
            if not hosts:
                break
            repair(
                layout,
                foes,
                items,
                hosts,
                min(self._patience / _TRIES, 50 * len(items) ** 2),
                self._dice,
            )
        return not layout.homeless()

    def shrink(self, fewest: int) -> None:
        """Take idle hosts out of a whole plan, until it opens only the `fewest`."""
        layout = self._layout
        for tally in layout.model.aparts:
            if tally.group.rule is Rule.QUORUM:  # packing must not crowd it any further
                tally.most = min(tally.most, max(tally.crowd(), 1))
        if len(self._loose) <= _EXACT_ITEMS and self._search_exactly(fewest):
            return
        self._start_over(fewest)
        foes, failures = Foes(layout.model), 0
        whole = len(self._loose) <= _WHOLE_ITEMS
        while (
            layout.opened > fewest
            and failures < (_TRIES if whole else 200)
            and self._meter.within()
        ):
            failures = 0 if self._empty_a_host(foes, failures, whole) else failures + 1

    def _search_exactly(self, fewest: int) -> bool:
        """Say whether the plan is now known to be the best."""
        layout = self._layout
        while layout.opened > fewest:
            before, opened = layout.snapshot(self._loose), layout.opened
            layout.lift(self._loose)
            status = (
                Status.IMPOSSIBLE
                if layout.opened >= opened
                else backtrack(layout, _EXACT_STEPS, opened - 1)
            )
            if status is not Status.PLACED:
                layout.restore(before)
                return status is Status.IMPOSSIBLE
        return True

    def _start_over(self, fewest: int) -> None:
        """Try other greedy passes, and keep the best."""
        layout = self._layout
        used = layout.opened_hosts()
        for way in ("first", "level"):
            if layout.opened <= fewest or self._meter.used() > 0.4:
                return
            before, opened = layout.snapshot(self._loose), layout.opened
            layout.lift(self._loose)
            if way == "level":
                # Filling the hosts evenly keeps resources in balance, and replicas apart.
                count = fewest + int((opened - fewest) * _LEVEL_MARGIN)
                within = layout.in_use_set | sum(1 << host for host in used[:count])
                Greedy(layout, worst_fit, within).run(self._loose)
            stuck = Greedy(layout, first_fit if way == "first" else best_fit).run(self._loose)
            if stuck or layout.opened >= opened:
                layout.lift(self._loose)
                layout.restore(before)

    def _empty_a_host(self, foes: Foes, failures: int, whole: bool) -> bool:
        layout = self._layout
        self._meter.spend(5 + layout.site.size / 200)
        used = np.flatnonzero(layout.in_use)
        idle = used[~layout.site.busy[used]]
        lightest = idle[np.argsort(layout.site.spare[idle] - layout.spare[idle], kind="stable")]
        able = (h for h in map(int, lightest) if self._is_loose.issuperset(layout.guests[h]))
        victim = next((host for rank, host in enumerate(able) if rank == failures), None)
        if victim is None:
            return False
        # The roomiest hosts are the likeliest to help.
        order = np.argsort(-layout.spare[used] * self._dice.random(len(used)), kind="stable")
        others = (host for host in used[order].tolist() if host != victim)
        hosts = self._window(_WHOLE_ITEMS if whole else _WINDOW_ITEMS, others)
        items = [
            n for h in (victim, *hosts) for n in layout.guests.get(h, ()) if n in self._is_loose
        ]
        steps = self._patience / _TRIES if whole else 10 * len(items)
        return bool(hosts) and repair(layout, foes, items, hosts, steps, self._dice)

    def _window(self, most_items: int, hosts: Iterable[int]) -> list[int]:
        chosen: list[int] = []
        count = 0
        for host in hosts:
            count += len(self._layout.guests.get(host, ()))
            if chosen and (count > most_items or len(chosen) >= _WHOLE_ITEMS):
                break
            chosen.append(host)
        return chosen
