"""The hosts of a problem, as the arrays and sets that the solver computes with."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nodeyard.placement.problem import SLACK, Level, Member, Problem
from nodeyard.placement.solver.hostsets import Floats, HostSet, Indexes, from_flags

# Stands for an unlimited capacity, so that sums and ratios stay finite.
_VAST = 1e30


@dataclass(frozen=True, slots=True)
class Domains:
    """The hosts, racks or zones of a problem, numbered from 0."""

    of: list[int]
    """The domain that each host is in."""
    array: Indexes
    """`of` as a NumPy array."""
    hosts: list[HostSet]

    def around(self, host: int) -> HostSet:
        return self.hosts[self.of[host]]


class HostTable:
    """Each array has a row for each resource that is needed, and a column for each host."""

    def __init__(self, problem: Problem) -> None:
        self.hosts = hosts = problem.hosts
        self.size = len(hosts)
        self.index = {host.name: number for number, host in enumerate(hosts)}
        self.all: HostSet = (1 << self.size) - 1
        self.open = from_flags(np.array([host.closed is None for host in hosts], dtype=bool))

        wanted: dict[str, float] = defaultdict(float)
        for member in problem.members:
            if member.host is None:
                for resource, amount in member.demand.amounts.items():
                    wanted[resource] += amount
        self.resources = sorted(resource for resource in wanted if wanted[resource] > 0)
        names = self.resources
        self.usable = self._matrix([[host.usable(name) for host in hosts] for name in names])
        real = self._matrix([[host.capacity.get(name, 0) for host in hosts] for name in names])
        usage = self._matrix([[host.usage.get(name, 0) for host in hosts] for name in names])
        shut = [host.closed is not None for host in hosts]
        self.exact_free = np.where(shut, 0, np.maximum(self.usable - usage, 0))
        self.free = np.where(shut, 0, np.maximum(_padded(self.usable) - usage, 0))
        """The free capacity, plus a small allowance for rounding errors."""
        self.real = _padded(real)

        totals = np.array([wanted[name] for name in names])
        scarcity = totals / np.maximum(self.exact_free.sum(axis=1), SLACK)
        self.weights: Floats = scarcity / (scarcity.sum() or 1)
        self.scale: Floats = np.maximum(self.usable.sum(axis=1) / max(self.size, 1), SLACK)
        """The capacity of an average host. Dividing by it makes resources comparable."""
        self.worth: Floats = self.weights / self.scale
        self.spare: Floats = (self.worth[:, None] * self.free).sum(axis=0)

        self.residents = Counter(self.index[m.host] for m in problem.members if m.host is not None)
        self.busy = np.array([h.strangers or any(h.usage.values()) for h in hosts], dtype=bool)
        self.busy[list(self.residents)] = True
        idle = self.free[:, ~self.busy & ~np.array(shut, dtype=bool)]
        self.uniform = bool((idle == idle[:, :1]).all())
        """Whether the idle hosts are all of one size."""
        self._domains: dict[Level, Domains] = {}
        self._admitted: dict[object, HostSet] = {}
        self._traits: dict[tuple[str | None, str | None], HostSet] = {}

    def _matrix(self, rows: Sequence[Sequence[float]]) -> Floats:
        matrix = np.array(rows, dtype=float).reshape(len(self.resources), self.size)
        np.fmin(matrix, _VAST, out=matrix)
        return matrix

    def needs(self, member: Member) -> tuple[float, ...]:
        amounts = member.demand.amounts
        return tuple([amounts.get(resource, 0.0) for resource in self.resources])

    def domains(self, level: Level) -> Domains:
        if level not in self._domains:
            numbers: dict[object, int] = {}
            of = [numbers.setdefault(host.domain(level), len(numbers)) for host in self.hosts]
            hosts = [0] * len(numbers)
            for host, domain in enumerate(of):
                hosts[domain] |= 1 << host
            self._domains[level] = Domains(of, np.array(of, dtype=np.intp), hosts)
        return self._domains[level]

    def admitted(self, member: Member) -> HostSet:
        """Return the open hosts that suit a member's candidates, zone and attributes."""
        key = (member.candidates, member.excluded, member.zone, *member.attributes.items())
        if key not in self._admitted:
            hosts = self.open & ~self._named(member.excluded)
            if member.candidates is not None:
                hosts &= self._named(member.candidates)
            if member.zone is not None:
                hosts &= self._having(None, member.zone)
            for attribute, value in member.attributes.items():
                hosts &= self._having(attribute, value)
            self._admitted[key] = hosts
        return self._admitted[key]

    def _named(self, names: frozenset[str]) -> HostSet:
        return sum(1 << self.index[name] for name in names if name in self.index)

    def _having(self, attribute: str | None, value: str) -> HostSet:
        """Return the hosts that have this attribute value. The attribute None means the zone."""
        if not self._traits:
            for number, host in enumerate(self.hosts):
                for trait in [(None, host.zone), *host.attributes.items()]:
                    self._traits[trait] = self._traits.get(trait, 0) | 1 << number
        return self._traits.get((attribute, value), 0)


def covering(matrix: Floats, needs: Floats) -> HostSet:
    """Return the hosts whose column has enough of every resource."""
    return from_flags(np.logical_and.reduce(matrix >= needs[:, None]))


def _padded(amounts: Floats) -> Floats:
    # This is a little less than the checker allows, so that it accepts what the solver does.
    return np.where(amounts > 0, amounts * (1 + 4e-15) + SLACK * 1.001, 0)
