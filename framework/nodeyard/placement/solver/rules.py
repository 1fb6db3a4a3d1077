"""Each rule as a running tally that says which hosts it bars.

An item's `role` in a rule is whatever that rule must know of it. Adding an item never lifts a
bar, which is why a dead end in a partial plan is a proof.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

from nodeyard.placement.problem import Colocation, Group, Level
from nodeyard.placement.solver.hostsets import HostSet, Indexes, from_flags
from nodeyard.placement.solver.site import Site


class Tally(ABC):
    __slots__ = ()
    level: Level

    @abstractmethod
    def barred(self, role: Any) -> HostSet: ...

    @abstractmethod
    def add(self, role: Any, host: int) -> None: ...

    @abstractmethod
    def remove(self, role: Any, host: int) -> None: ...


class Together(Tally):
    """Affinity of members of which none has a host yet. There are no roles."""

    __slots__ = ("_count", "_elsewhere", "_site", "group", "level")

    def __init__(self, site: Site, group: Group) -> None:
        self.group, self.level = group, group.level
        self._site = site
        self._count = self._elsewhere = 0

    def barred(self, role: None) -> HostSet:
        return self._elsewhere

    def add(self, role: None, host: int) -> None:
        self._count += 1
        self._elsewhere = self._site.all ^ self._site.domains(self.level).around(host)

    def remove(self, role: None, host: int) -> None:
        self._count -= 1
        if not self._count:
            self._elsewhere = 0


class Apart(Tally):
    """Either diversity: at most `most` units in a domain. A role is the units that an item is in.

    Nested groups have negative numbers, since only they can meet their own unit in a domain.
    """

    __slots__ = ("_all", "_homes", "_over", "domains", "group", "inside", "level", "most")

    def __init__(self, site: Site, group: Group, most: int) -> None:
        self.group, self.level, self.most = group, group.level, most
        self.domains = site.domains(group.level)
        self.inside: dict[int, dict[int, int]] = {}
        """By domain, then unit: how many items."""
        self._all = site.all
        self._over: list[HostSet] = []
        """At place n, the hosts whose domain has more than n units."""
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
        """Keep the options where the item's unit is already, or else those with fewest units."""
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


class Feuds(Tally):
    """Many pairs of items that may not share a host, as one tally. A role is an item's number."""

    __slots__ = ("_foes", "_size", "_where", "level", "pairs")

    def __init__(self, site: Site, items: int, pairs: Indexes) -> None:
        self.level, self.pairs = Level.HOST, pairs
        both = np.concatenate((pairs, pairs[:, ::-1]))
        both = both[both[:, 0].argsort()]
        self._foes = np.split(both[:, 1], both[:, 0].searchsorted(np.arange(1, items)))
        self._size = site.size
        self._where = np.full(items, site.size)
        """One past the last host means none."""

    def barred(self, role: int) -> HostSet:
        flags = np.zeros(self._size + 1, dtype=bool)
        flags[self._where[self._foes[role]]] = True
        return from_flags(flags[:-1])

    def add(self, role: int, host: int) -> None:
        self._where[role] = host

    def remove(self, role: int, host: int) -> None:
        self._where[role] = self._size


class Tenancy(Tally):
    """All the exclusivity of one level. A role is the set of such groups that a member is in.

    Two members may share a domain only if their roles are equal.
    """

    __slots__ = ("_domains", "_inside", "_owned", "_taken", "level")

    def __init__(self, site: Site, level: Level) -> None:
        self.level = level
        self._domains = site.domains(level)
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
            # Excused members have mixed here, so nobody may join them.
            self._owned[next(iter(roles))] ^= hosts
        roles[role] = roles.get(role, 0) + 1

    def remove(self, role: frozenset[str], host: int) -> None:
        roles, hosts = self._inside[self._domains.of[host]], self._domains.around(host)
        roles[role] -= 1
        if not roles[role]:
            del roles[role]
            self._taken ^= hosts
            self._owned[role] ^= hosts


Kinds = tuple[tuple[str, int], ...]


class Neighbours(Tally):
    """All the colocations. A role is how many of each kind an item holds."""

    __slots__ = ("_all", "_counts", "_over", "level", "limits")

    def __init__(self, site: Site, colocations: Iterable[Colocation]) -> None:
        self.level = Level.HOST
        self.limits: dict[str, list[Colocation]] = {}
        """Those that name each kind."""
        for limit in colocations:
            for kind in dict.fromkeys((limit.beside, limit.of)):
                self.limits.setdefault(kind, []).append(limit)
        self._all = site.all
        self._counts: dict[str, dict[int, int]] = {kind: {} for kind in self.limits}
        self._over: dict[str, list[HostSet]] = {kind: [0] for kind in self.limits}
        """At place n, the hosts with more than n of the kind."""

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
