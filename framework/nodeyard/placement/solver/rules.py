"""Tallies, which track a rule as items are placed and report the hosts that it forbids.

An item's `role` in a rule is whatever the rule needs to know about the item. Adding an item never
makes a forbidden host allowed, so a dead end in a partial plan is a proof.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

from nodeyard.placement.problem import Colocation, Group, Level
from nodeyard.placement.solver.host_table import HostTable
from nodeyard.placement.solver.hostsets import HostSet, Indexes, from_flags


class Tally(ABC):
    @abstractmethod
    def barred(self, role: Any) -> HostSet: ...

    @abstractmethod
    def add(self, role: Any, host: int) -> None: ...

    @abstractmethod
    def remove(self, role: Any, host: int) -> None: ...


class Together(Tally):
    """An affinity group that has no running member. Its items have no roles."""

    def __init__(self, table: HostTable, group: Group) -> None:
        self.group, self.level = group, group.level
        self._table = table
        self._count = self._elsewhere = 0

    def barred(self, role: None) -> HostSet:
        return self._elsewhere

    def add(self, role: None, host: int) -> None:
        self._count += 1
        self._elsewhere = self._table.all ^ self._table.domains(self.level).around(host)

    def remove(self, role: None, host: int) -> None:
        self._count -= 1
        if not self._count:
            self._elsewhere = 0


class Apart(Tally):
    """A diversity or quorum group, which allows `most` units in one host, rack or zone.

    A unit is a member or a nested group, and an item's role lists its units. Nested groups have
    negative numbers, because only they can already be present in a domain.
    """

    def __init__(self, table: HostTable, group: Group, most: int) -> None:
        self.group, self.level, self.most = group, group.level, most
        self.domains = table.domains(group.level)
        self.inside: dict[int, dict[int, int]] = {}
        """The number of items, by domain and then by unit."""
        self._all = table.all
        self._over: list[HostSet] = []
        """Index n holds the hosts whose domain has more than n units."""
        self._homes: dict[int, HostSet] = {}

    def crowd(self) -> int:
        """Return the most units that one domain has."""
        return len(self._over)

    def barred(self, role: tuple[int, ...]) -> HostSet:
        if len(role) == 1:
            full = self._over[self.most - 1] if len(self._over) >= self.most else 0
            return full if role[0] >= 0 else full & ~self._homes.get(role[0], 0)
        barred = self._all if len(role) > self.most else 0
        for domain, units in self.inside.items():
            added = sum(unit not in units for unit in role)
            if not added:
                barred &= ~self.domains.hosts[domain]
            elif len(units) + added > self.most:
                barred |= self.domains.hosts[domain]
        return barred

    def least_crowded(self, role: tuple[int, ...], options: HostSet) -> HostSet:
        """Keep the hosts whose domain has the item's unit, or else those with the fewest units."""
        if home := options & self._homes.get(role[0], 0):
            return home
        return next((rest for hosts in self._over if (rest := options & ~hosts)), options)

    def add(self, role: tuple[int, ...], host: int) -> None:
        domain = self.domains.of[host]
        units, hosts = self.inside.setdefault(domain, {}), self.domains.hosts[domain]
        for unit in role:
            if unit not in units:
                if len(units) == len(self._over):
                    self._over.append(hosts)
                else:
                    self._over[len(units)] |= hosts
                if unit < 0:
                    self._homes[unit] = self._homes.get(unit, 0) | hosts
            units[unit] = units.get(unit, 0) + 1

    def remove(self, role: tuple[int, ...], host: int) -> None:
        domain = self.domains.of[host]
        units, hosts = self.inside[domain], self.domains.hosts[domain]
        for unit in role:
            units[unit] -= 1
            if not units[unit]:
                del units[unit]
                self._over[len(units)] ^= hosts
                if not self._over[-1]:
                    self._over.pop()
                if unit < 0:
                    self._homes[unit] ^= hosts
        if not units:
            del self.inside[domain]


class PairTally(Tally):
    """Many pairs of items that may not share a host, as one tally. A role is an item's number."""

    def __init__(self, table: HostTable, items: int, pairs: Indexes) -> None:
        self.pairs = pairs
        both = np.concatenate((pairs, pairs[:, ::-1]))
        both = both[both[:, 0].argsort()]
        self._partners = np.split(both[:, 1], both[:, 0].searchsorted(np.arange(1, items)))
        self._size = table.size
        self._where = np.full(items, table.size)
        """The host of each item. An unplaced item has the index after the last host."""

    def barred(self, role: int) -> HostSet:
        flags = np.zeros(self._size + 1, dtype=bool)
        flags[self._where[self._partners[role]]] = True
        return from_flags(flags[:-1])

    def add(self, role: int, host: int) -> None:
        self._where[role] = host

    def remove(self, role: int, host: int) -> None:
        self._where[role] = self._size


class Exclusivity(Tally):
    """All exclusivity groups of one level. A role is the set of groups that a member is in.

    Two members may share a host, rack or zone only if their roles are equal.
    """

    def __init__(self, table: HostTable, level: Level) -> None:
        self._domains = table.domains(level)
        self._inside: dict[int, dict[frozenset[str], int]] = defaultdict(dict)
        self._owned: dict[frozenset[str], HostSet] = defaultdict(int)
        self._taken = 0

    def barred(self, role: frozenset[str]) -> HostSet:
        return self._taken ^ self._owned[role]

    def add(self, role: frozenset[str], host: int) -> None:
        roles, hosts = self._inside[self._domains.of[host]], self._domains.around(host)
        if not roles:
            self._taken |= hosts
            self._owned[role] |= hosts
        elif role not in roles and len(roles) == 1:
            # Running members of different groups already share this domain, so none may join.
            self._owned[next(iter(roles))] ^= hosts
        roles[role] = roles.get(role, 0) + 1

    def remove(self, role: frozenset[str], host: int) -> None:
        roles, hosts = self._inside[self._domains.of[host]], self._domains.around(host)
        roles[role] -= 1
        if not roles[role]:
            del roles[role]
            self._taken ^= hosts
            self._owned[role] ^= hosts


def limits_by_kind(colocations: Iterable[Colocation]) -> dict[str, list[Colocation]]:
    found: dict[str, list[Colocation]] = {}
    for limit in colocations:
        for kind in dict.fromkeys((limit.beside, limit.of)):
            found.setdefault(kind, []).append(limit)
    return found


Kinds = tuple[tuple[str, int], ...]


class ColocationLimits(Tally):
    """All co-location limits. A role is the number of members of each kind in an item."""

    def __init__(self, table: HostTable, colocations: Iterable[Colocation]) -> None:
        self.limits = limits_by_kind(colocations)
        self._all = table.all
        self._counts: dict[str, dict[int, int]] = {kind: {} for kind in self.limits}
        self._over: dict[str, list[HostSet]] = {kind: [0] for kind in self.limits}
        """For each kind, index n holds the hosts with more than n members of it."""

    def barred(self, role: Kinds) -> HostSet:
        brought, barred, over = dict(role), 0, self._over
        for kind in brought:
            for limit in self.limits[kind]:
                spare = limit.most - brought.get(limit.of, 0)
                if spare >= len(over[limit.of]):
                    continue
                hosts = self._all if spare < 0 else over[limit.of][spare]
                if hosts and limit.beside not in brought:
                    hosts &= over[limit.beside][0]
                if hosts:
                    barred |= hosts
        return barred

    def add(self, role: Kinds, host: int) -> None:
        for kind, count in role:
            before, over = self._counts[kind].get(host, 0), self._over[kind]
            self._counts[kind][host] = before + count
            over += [0] * (before + count - len(over))
            for place in range(before, before + count):
                over[place] |= 1 << host

    def remove(self, role: Kinds, host: int) -> None:
        for kind, count in role:
            self._counts[kind][host] = after = self._counts[kind][host] - count
            for place in range(after, after + count):
                self._over[kind][place] ^= 1 << host
