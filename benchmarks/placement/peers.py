"""Other schedulers' rules, written here from their descriptions. Neither ever goes back."""

from collections import Counter, defaultdict
from collections.abc import Callable

import numpy as np

from nodeyard.placement.problem import Problem

Placements = dict[str, str]


def first_fit(problem: Problem) -> Placements | None:
    """In order of arrival, each member on the first host that can take it."""
    site = _Site(problem)
    return site.place(np.arange(len(problem.members)), lambda: np.zeros(len(problem.hosts)))


def valet(problem: Problem) -> Placements | None:
    """Largest first by scarcity, each on the fullest host that can take it."""
    site = _Site(problem)
    weights = site.needs.sum(axis=0) / site.free.sum(axis=1)
    weights /= weights.sum()
    sizes = site.needs / site.capacity.mean(axis=1) @ weights
    worth = 1 - weights if len(weights) > 1 else weights
    return site.place(
        np.argsort(-sizes, kind="stable"), lambda: worth @ (site.free / site.capacity)
    )


class _Site:
    """It knows of room, host diversity and colocations, which is all that the instances have."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        names = list(problem.hosts[0].capacity)
        self.capacity = np.array([[h.capacity[n] for h in problem.hosts] for n in names], float)
        self.free = self.capacity.copy()
        self.needs = np.array([[m.demand.amounts[n] for n in names] for m in problem.members])
        self.where: dict[str, int] = {}
        self.kinds: dict[str, Counter[int]] = defaultdict(Counter)
        self.foes: dict[str, list[str]] = defaultdict(list)
        for group in problem.groups:
            for name in group.members:
                self.foes[name] += group.members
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
        hosts = [self.where[foe] for foe in self.foes.get(name, ()) if foe in self.where]
        for limit in self.limits.get(kind, ()):
            counts, brought = self.kinds[limit.of], limit.of == kind
            near = counts if limit.beside == kind else self.kinds[limit.beside]
            hosts += [host for host in near if counts[host] + brought > limit.most]
        return hosts
