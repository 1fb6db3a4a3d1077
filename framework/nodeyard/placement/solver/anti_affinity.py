"""Finds the diversity rules that reduce to pairs of items which may not share a host."""

import numpy as np

from nodeyard.placement.problem import Level
from nodeyard.placement.solver.hostsets import Flags, Indexes
from nodeyard.placement.solver.model import Model
from nodeyard.placement.solver.rules import Tally


class AntiAffinity:
    def __init__(self, model: Model) -> None:
        self.tallies: set[Tally] = set()
        """The rules that these pairs represent."""
        self._size = len(model.items)
        self._groups: list[tuple[Indexes, Indexes]] = []
        pairs = []
        for tally in model.aparts:
            if tally.level is not Level.HOST or tally.most > 1:
                continue
            items = model.items_of[tally]
            units = [unit for item in items for unit in model.items[item].roles[tally]]
            if len(units) > len(items):
                continue
            self.tallies.add(tally)
            if len(items) > 2:
                self._groups.append((np.array(items), np.array(units)))
            elif len(set(units)) == 2:
                pairs.append(items)
        self._pairs = np.array(pairs, dtype=np.intp).reshape(-1, 2)
        if model.pair_tally:
            self.tallies.add(model.pair_tally)
            self._pairs = np.concatenate((self._pairs, model.pair_tally.pairs))

    def counts(self) -> Indexes:
        """Return roughly how many items each item may not share a host with."""
        counts = np.bincount(self._pairs.ravel(), minlength=self._size)
        for members, _ in self._groups:
            counts[members] += len(members) - 1
        return counts

    def among(self, items: list[int]) -> Flags:
        """Return a square matrix that marks which of these items may not share a host."""
        place = np.full(self._size, -1)
        place[items] = np.arange(len(items))
        matrix = np.zeros((len(items), len(items)), dtype=bool)
        pairs = place[self._pairs]
        first, second = pairs[pairs.min(axis=1) >= 0].T
        matrix[first, second] = matrix[second, first] = True
        for members, units in self._groups:
            present = place[members] >= 0
            if np.count_nonzero(present) > 1:
                places, labels = place[members[present]], units[present]
                matrix[np.ix_(places, places)] |= labels[:, None] != labels
        return matrix
