"""A partial plan that breaks no rule, and the moves that change it."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from nodeyard.placement.solver.budget import Meter
from nodeyard.placement.solver.hostsets import Floats, HostSet, from_flags
from nodeyard.placement.solver.model import Model
from nodeyard.placement.solver.pools import Pools, Served
from nodeyard.placement.solver.site import covering

NOWHERE = -1


@dataclass(frozen=True, slots=True)
class Snapshot:
    where: dict[int, int]
    served: dict[int, Served]


class _Census:
    """For `spread`: how many of each kind are on each host."""

    def __init__(self, size: int) -> None:
        self._counts: dict[str, Counter[int]] = defaultdict(Counter)
        # Only the kind last asked for has an array, since there may be one for each member.
        self._kind: str | None = None
        self._array = np.zeros(size)

    def count(self, kind: str, host: int, change: int) -> None:
        self._counts[kind][host] += change
        if kind == self._kind:
            self._array[host] += change

    def on_hosts(self, kind: str) -> Floats:
        if kind != self._kind:
            self._kind, counts = kind, self._counts[kind]
            self._array[:] = 0
            self._array[list(counts)] = list(counts.values())
        return self._array


class Layout:
    """There is one for a model, since it keeps the model's tallies."""

    def __init__(self, model: Model, meter: Meter) -> None:
        self.model, self.site, self.items, self.meter = model, model.site, model.items, meter
        self.where = [NOWHERE] * len(self.items)
        self.guests: dict[int, dict[int, None]] = defaultdict(dict)
        """The items on each host."""
        self.room = self.site.room.copy()
        self.spare = self.site.spare.copy()
        """Each host's room as one weighted number."""
        self.in_use = self.site.busy.copy()
        self.in_use_set: HostSet = from_flags(self.in_use)
        self.opened = 0
        """How many idle hosts the items have taken: what `pack` keeps low."""
        self.pools = Pools(self.site.hosts, meter)
        self.askers = {
            number: members
            for number, item in enumerate(self.items)
            if (members := [member for member in item.members if member.demand.requests])
        }
        self.kinds = _Census(self.site.size)
        self._spread = model.source.problem.spread
        for name, member in model.source.fixed.items() if self._spread else ():
            self.kinds.count(member.kind, model.source.homes[name], 1)

    def permitted(self, item: int) -> HostSet:
        """Return the hosts where no rule bars the item."""
        barred = 0
        for tally, role in self.items[item].roles.items():
            barred |= tally.barred(role)
        allowed: HostSet = self.items[item].allowed
        return allowed ^ (allowed & barred)

    def roomy(self, item: int) -> HostSet:
        return covering(self.room, self.model.needs[item])

    def options(self, item: int) -> HostSet:
        """Return where the item can go, unless a plugin refuses."""
        self.meter.spend(1 + self.site.size / 4000 + len(self.items[item].roles) / 20)
        return self.permitted(item) & self.roomy(item)

    def place(self, item: int, host: int, reorder: bool = True) -> bool:
        """Put an item on one of its options. False means that a plugin refused."""
        if item in self.askers and not self.pools.add(self.askers[item], host, reorder):
            return False
        self._put(item, host)
        return True

    def _put(self, item: int, host: int) -> None:
        self.where[item] = host
        self.guests[host][item] = None
        self.room[:, host] -= self.model.needs[item]
        self.spare[host] -= self.model.sizes[item]
        for tally, role in self.items[item].roles.items():
            tally.add(role, host)
        if not self.in_use[host]:
            self._switch(host, True)
        for member in self.items[item].members if self._spread else ():
            self.kinds.count(member.kind, host, 1)

    def lift(self, items: Iterable[int]) -> None:
        """Take items off their hosts, if they have any."""
        for item in items:
            if (host := self.where[item]) == NOWHERE:
                continue
            self.where[item] = NOWHERE
            del self.guests[host][item]
            self.room[:, host] += self.model.needs[item]
            self.spare[host] += self.model.sizes[item]
            for tally, role in self.items[item].roles.items():
                tally.remove(role, host)
            if item in self.askers:
                self.pools.remove(self.askers[item], host)
            if not self.guests[host]:
                # Afresh, so that rounding does not tell equal hosts apart.
                self.room[:, host] = self.site.room[:, host]
                self.spare[host] = self.site.spare[host]
                if not self.site.busy[host]:
                    self._switch(host, False)
            for member in self.items[item].members if self._spread else ():
                self.kinds.count(member.kind, host, -1)

    def _switch(self, host: int, in_use: bool) -> None:
        self.in_use[host] = in_use
        self.in_use_set ^= 1 << host
        self.opened += 1 if in_use else -1

    def homeless(self) -> list[int]:
        return [item for item, host in enumerate(self.where) if host == NOWHERE]

    def opened_hosts(self) -> list[int]:
        return [int(host) for host in np.flatnonzero(self.in_use & ~self.site.busy)]

    def snapshot(self, items: Iterable[int] | None = None) -> Snapshot:
        """Note where these items are, or all. The others must not move until `restore`."""
        items = range(len(self.items)) if items is None else items
        where = {item: self.where[item] for item in items}
        hosts = {host for item, host in where.items() if item in self.askers} - {NOWHERE}
        return Snapshot(where, {host: dict(self.pools.served[host]) for host in hosts})

    def restore(self, snapshot: Snapshot) -> None:
        moved = [item for item, host in snapshot.where.items() if self.where[item] != host]
        self.lift(moved)
        for item in moved:
            if snapshot.where[item] != NOWHERE:
                self._put(item, snapshot.where[item])
        for host, served in snapshot.served.items():
            self.pools.restore(host, served)
