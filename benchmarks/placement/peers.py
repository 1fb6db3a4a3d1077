"""Other schedulers' rules, written here from their descriptions. Neither ever goes back."""

from collections import Counter, defaultdict
from collections.abc import Callable

import numpy as np

from nodeyard.placement.problem import Problem

Placements = dict[str, str]


def first_fit(problem: Problem) -> Placements | None:
    """In order of arrival, each member on the first host that can take it."""
    table = _HostTable(problem)
    return table.place(np.arange(len(problem.members)), lambda: np.zeros(len(problem.hosts)))


def valet(problem: Problem) -> Placements | None:
    """Largest first by scarcity, each on the fullest host that can take it."""
    table = _HostTable(problem)
    weights = table.needs.sum(axis=0) / table.free.sum(axis=1)
    weights /= weights.sum()
    sizes = table.needs / table.capacity.mean(axis=1) @ weights
    worth = 1 - weights if len(weights) > 1 else weights
    return table.place(
        np.argsort(-sizes, kind="stable"), lambda: worth @ (table.free / table.capacity)
    )


class _HostTable:
    """Tracks capacity, host diversity and colocations, the only rules that the instances use."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        names = list(problem.hosts[0].capacity)
        self.capacity = np.array([[h.capacity[n] for h in problem.hosts] for n in names], float)
        self.free = self.capacity.copy()
        self.needs = np.array([[m.demand.amounts[n] for n in names] for m in problem.members])
        self.where: dict[str, int] = {}
        self.kinds: dict[str, Counter[int]] = defaultdict(Counter)
        self.partners: dict[str, list[str]] = defaultdict(list)
        for group in problem.groups:
            for name in group.members:
                self.partners[name] += group.members
        self.limits = defaultdict(list)
        for limit in problem.colocations:
            for kind in {limit.beside, limit.of}:
                self.limits[kind].append(limit)

    def place(self, order: np.ndarray, rank: Callable[[], np.ndarray]) -> Placements | None:
        for number in order.tolist():
            member = self.problem.members[number]
            fits = (self.free >= self.needs[number][:, None]).all(axis=0)
            fits[self._barred(member.name, member.kind)] = False
            if not fits.any():
                return None
            host = int(np.where(fits, rank(), np.inf).argmin())
            self.free[:, host] -= self.needs[number]
            self.where[member.name] = host
            self.kinds[member.kind][host] += 1
        return {name: self.problem.hosts[host].name for name, host in self.where.items()}

    def _barred(self, name: str, kind: str) -> list[int]:
        hosts = [
            self.where[partner] for partner in self.partners.get(name, ()) if partner in self.where
        ]
        for limit in self.limits.get(kind, ()):
            counts, brought = self.kinds[limit.of], limit.of == kind
            near = counts if limit.beside == kind else self.kinds[limit.beside]
            hosts += [host for host in near if counts[host] + brought > limit.most]
        return hosts
