"""A local search that overloads hosts, then moves and swaps items until the overload is gone.

A constraint that stays broken gains weight, until it is cheaper to break another one instead.
"""

from typing import Any

import numpy as np

from nodeyard.placement.solver.anti_affinity import AntiAffinity
from nodeyard.placement.solver.hostsets import Flags, Floats, Indexes, to_flags
from nodeyard.placement.solver.layout import NOWHERE, Layout
from nodeyard.placement.solver.rules import Tally

_GROWTH, _PAIR_GROWTH = 1.3, 1.15
_FORGETTING = 0.9
_ROUND = 100
"""After this many raises, every weight is taken to the power of `_FORGETTING`."""
_CLASH = 0.03
"""The initial cost of breaking one anti-affinity, as a fraction of one host's capacity."""
_CANDIDATES = 12
_MOST_MOVERS = 10
_EPSILON, _ROUNDING = 1e-9, 1e-12


def repair(
    layout: Layout,
    pairs: AntiAffinity,
    items: list[int],
    hosts: list[int],
    steps: float,
    random: np.random.Generator,
) -> bool:
    """Fit `items` onto `hosts`, starting from where they are, or leave the layout unchanged."""
    before = layout.snapshot(items)
    layout.lift(items)
    search = _Search(layout, pairs, items, hosts, random)
    found = search.start([before.where[item] for item in items]) and search.run(steps)
    search.withdraw()
    if found and all(
        layout.options(item) >> hosts[column] & 1 and layout.place(item, hosts[column])
        for item, column in zip(items, search.at.tolist(), strict=True)
    ):
        return True
    layout.lift(items)
    layout.restore(before)
    return False


class _Search:
    """Capacity and anti-affinity pairs may be broken during the search. Other rules may not."""

    def __init__(
        self,
        layout: Layout,
        pairs: AntiAffinity,
        items: list[int],
        hosts: list[int],
        random: np.random.Generator,
    ) -> None:
        table, self._meter, self._random, self._hosts = layout.table, layout.meter, random, hosts
        self._meter.spend(20 + len(items) * (3 + table.size / 3000))
        self._needs = np.ascontiguousarray(layout.model.needs[items].T) / table.scale[:, None]
        self._excess = -layout.free[:, hosts] / table.scale[:, None]
        self._weights = np.ones_like(self._excess)
        columns = np.array(hosts)
        self._barred = np.array(
            [~to_flags(layout.permitted(item), table.size)[columns] for item in items]
        )
        self._restricted = bool(self._barred.any())
        self._roles: list[list[tuple[Tally, Any]]] = [
            [each for each in layout.items[item].roles.items() if each[0] not in pairs.tallies]
            for item in items
        ]
        conflicts = pairs.among(items)
        self._has_pairs = bool(conflicts.any())
        self._penalty = conflicts * _CLASH
        self._clashes = np.zeros((len(hosts), len(items)))
        """The anti-affinity cost that each item would have on each host."""
        self._targets = np.concatenate((np.full(len(items), NOWHERE), np.arange(len(hosts))))
        self._back = np.concatenate((self._needs, np.zeros_like(self._excess)), axis=1)
        """A move is a swap with nothing, so each host is an extra swap partner with no needs."""
        self.at = self._targets[: len(items)]
        self._all = np.arange(len(items))

    def start(self, homes: list[int]) -> bool:
        """Put each item back on its host, or on the cheapest host if its own is not available."""
        columns = {host: column for column, host in enumerate(self._hosts)}
        for item, home in enumerate(homes):
            if home in columns:
                self._put(item, columns[home])
        for item in np.flatnonzero(self.at == NOWHERE).tolist():
            costs = self._cost(self._excess + self._needs[:, item, None], self._weights)
            costs += self._clashes[:, item] - self._cost(self._excess, self._weights)
            able = (c for c in costs.argsort(kind="stable").tolist() if not self._barred[item, c])
            if (column := next((c for c in able if self._may(item, c)), None)) is None:
                return False
            self._put(item, column)
        return True

    def run(self, steps: float) -> bool:
        meter, stuck = self._meter, 0
        until = meter.steps + steps
        while len(troubled := self._troubled()):
            if not meter.within(until):
                return False
            column = int(troubled[self._random.integers(len(troubled))])
            if not self._improve(column):
                self._raise_weights(column)
                if (stuck := stuck + 1) % _ROUND == 0:
                    self._forget()
        return True

    def withdraw(self) -> None:
        for item in np.flatnonzero(self.at != NOWHERE).tolist():
            self._tally(item, int(self.at[item]), add=False)

    @staticmethod
    def _cost(excess: Floats, weights: Floats) -> Floats:
        cost: Floats = (np.maximum(excess, 0) * weights).sum(axis=0)
        return cost

    def _own_clashes(self) -> Floats:
        return self._clashes.take(self.at * len(self.at) + self._all)

    def _troubled(self) -> Indexes:
        troubled: Flags = np.logical_or.reduce(self._excess > _ROUNDING)
        if self._has_pairs:
            troubled[self.at[self._own_clashes() > _EPSILON]] = True
        return troubled.nonzero()[0]

    def _improve(self, column: int) -> bool:
        """Make the best move or swap of an item on this host. Return False if none helps."""
        movers = (self.at == column).nonzero()[0]
        if not len(movers):  # an empty host can be overloaded only by a rounding error
            self._excess[:, column] = self._excess[:, column].clip(max=0)
            return True
        if len(movers) > _MOST_MOVERS:
            movers = self._random.choice(movers, _MOST_MOVERS, replace=False)
        changes = self._changes(column, movers)
        self._meter.spend(8 + changes.size * len(self._needs) / 1500)
        for _ in range(_CANDIDATES):
            row, choice = divmod(int(changes.argmin()), changes.shape[1])
            if changes[row, choice] > -_EPSILON:
                return False
            partner = choice if choice < len(self.at) else None
            target = int(self.at[choice]) if partner is not None else choice - len(self.at)
            if self._exchange(int(movers[row]), column, partner, target):
                return True
            changes[row, choice] = np.inf
        return False

    def _changes(self, column: int, movers: Indexes) -> Floats:
        """Return the change in cost for each mover: swapped with each item, or put on each host."""
        size, targets, back = len(self.at), self._targets, self._back
        sent = self._needs.T[movers]
        there = self._excess.take(targets, axis=1) - back + sent[:, :, None]
        here = back + (self._excess[:, column] - sent)[:, :, None]
        np.maximum(there, 0, out=there)
        np.maximum(here, 0, out=here)
        changes: Floats = np.einsum("mrt,rt->mt", there, self._weights.take(targets, axis=1))
        changes += np.einsum("mrt,r->mt", here, self._weights[:, column])
        now = self._cost(self._excess, self._weights)
        changes -= now.take(targets) + now[column]
        if self._has_pairs:
            clashes = self._clashes
            changes += (clashes.T[movers] - clashes[column, movers, None]).take(targets, axis=1)
            changes[:, :size] += clashes[column] - self._own_clashes() - 2 * self._penalty[movers]
        if self._restricted:
            changes[self._barred[movers][:, targets]] = np.inf
            changes[:, :size][:, self._barred[:, column]] = np.inf
        changes[:, (targets == column).nonzero()[0]] = np.inf
        return changes

    def _exchange(self, item: int, source: int, partner: int | None, target: int) -> bool:
        moves = [(item, source, target)] + ([] if partner is None else [(partner, target, source)])
        for each, old, _ in moves:
            self._tally(each, old, add=False)
        done = []
        for each, _, new in moves:
            if not self._may(each, new):
                break
            self._tally(each, new, add=True)
            done.append((each, new))
        else:
            for each, old, new in moves:
                self._shift(each, old, -1)
                self._shift(each, new, 1)
            return True
        for each, new in done:
            self._tally(each, new, add=False)
        for each, old, _ in moves:
            self._tally(each, old, add=True)
        return False

    def _may(self, item: int, column: int) -> bool:
        host = self._hosts[column]
        self._meter.spend(len(self._roles[item]) / 3)
        return not any(tally.barred(role) >> host & 1 for tally, role in self._roles[item])

    def _put(self, item: int, column: int) -> None:
        self._tally(item, column, add=True)
        self._shift(item, column, 1)

    def _tally(self, item: int, column: int, *, add: bool) -> None:
        for tally, role in self._roles[item]:
            (tally.add if add else tally.remove)(role, self._hosts[column])

    def _shift(self, item: int, column: int, sign: int) -> None:
        self.at[item] = column
        self._excess[:, column] += sign * self._needs[:, item]
        if self._has_pairs:
            self._clashes[column] += sign * self._penalty[item]

    def _raise_weights(self, column: int) -> None:
        self._weights[self._excess[:, column] > 0, column] *= _GROWTH
        if self._has_pairs:
            # All of the item's pairs gain weight, or it would just move to its next conflict.
            for item in ((self.at == column) & (self._clashes[column] > _EPSILON)).nonzero()[0]:
                added = self._penalty[item] * (_PAIR_GROWTH - 1)
                self._penalty[item] += added
                self._penalty[:, item] += added
                self._clashes[column] += added
                self._clashes[:, item] += np.bincount(self.at, added, len(self._hosts))

    def _forget(self) -> None:
        """Let old weights fade, which also keeps them finite."""
        self._weights **= _FORGETTING
        if self._has_pairs:
            self._meter.spend(self._penalty.size / 2000)
            self._penalty = _CLASH * (self._penalty / _CLASH) ** _FORGETTING
            self._clashes[:] = 0
            for item, column in enumerate(self.at.tolist()):
                self._clashes[column] += self._penalty[item]
