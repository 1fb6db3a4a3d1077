"""A partial plan that breaks no rule, and the operations that change it."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from nodeyard.placement.solver.budget import Meter
from nodeyard.placement.solver.host_table import covering
from nodeyard.placement.solver.hostsets import Floats, HostSet, from_flags
from nodeyard.placement.solver.model import Model
from nodeyard.placement.solver.pools import Pools, Served

NOWHERE = -1


@dataclass(frozen=True, slots=True)
class Snapshot:
    where: dict[int, int]
    served: dict[int, Served]


class _KindCounts:
    """Counts the members of each kind on each host, for the strategy `spread`."""

    def __init__(self, size: int) -> None:
        self._counts: dict[str, Counter[int]] = defaultdict(Counter)
        # Only the latest kind has an array, because there may be as many kinds as members.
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
    """The host of each item. It updates the model's tallies, so a model can have only one."""

    def __init__(self, model: Model, meter: Meter) -> None:
        self.model, self.table, self.items, self.meter = model, model.table, model.items, meter
        self.where = [NOWHERE] * len(self.items)
        self.items_on: dict[int, dict[int, None]] = defaultdict(dict)
        """The items on each host."""
        self.free = self.table.free.copy()
        self.spare = self.table.spare.copy()
        """Each host's free capacity as one weighted number."""
        self.in_use = self.table.busy.copy()
        self.in_use_set: HostSet = from_flags(self.in_use)
        self.opened = 0
        """The number of idle hosts that the plan uses, which `pack` minimizes."""
        self.pools = Pools(self.table.hosts, meter)
        self.plugin_users = {
            number: members
            for number, item in enumerate(self.items)
            if (members := [member for member in item.members if member.demand.requests])
        }
        self.kinds = _KindCounts(self.table.size)
        self._spread = model.source.problem.spread
        for name, member in model.source.fixed.items() if self._spread else ():
            self.kinds.count(member.kind, model.source.homes[name], 1)

    def permitted(self, item: int) -> HostSet:
        """Return the hosts where no rule forbids the item."""
        barred = 0
        for tally, role in self.items[item].roles.items():
            barred |= tally.barred(role)
        allowed: HostSet = self.items[item].allowed
        return allowed ^ (allowed & barred)

    def fitting(self, item: int) -> HostSet:
        return covering(self.free, self.model.needs[item])

    def options(self, item: int) -> HostSet:
        """Return the hosts that the item can go to, unless a resource plugin refuses."""
        self.meter.spend(1 + self.table.size / 4000 + len(self.items[item].roles) / 20)
        return self.permitted(item) & self.fitting(item)

    def place(self, item: int, host: int, reorder: bool = True) -> bool:
        """Put an item on a host from `options`. Return False if a resource plugin refuses."""
        if item in self.plugin_users and not self.pools.add(self.plugin_users[item], host, reorder):
            return False
        self._put(item, host)
        return True

    def _put(self, item: int, host: int) -> None:
        self.where[item] = host
        self.items_on[host][item] = None
        self.free[:, host] -= self.model.needs[item]
        self.spare[host] -= self.model.sizes[item]
        for tally, role in self.items[item].roles.items():
            tally.add(role, host)
        if not self.in_use[host]:
            self._switch(host, True)
        for member in self.items[item].members if self._spread else ():
            self.kinds.count(member.kind, host, 1)

    def lift(self, items: Iterable[int]) -> None:
        """Take items off their hosts. Unplaced items are skipped."""
        for item in items:
            if (host := self.where[item]) == NOWHERE:
                continue
            self.where[item] = NOWHERE
            del self.items_on[host][item]
            self.free[:, host] += self.model.needs[item]
            self.spare[host] += self.model.sizes[item]
            for tally, role in self.items[item].roles.items():
                tally.remove(role, host)
            if item in self.plugin_users:
                self.pools.remove(self.plugin_users[item], host)
            if not self.items_on[host]:
                # Reset the figures, so that rounding errors do not make equal hosts differ.
                self.free[:, host] = self.table.free[:, host]
                self.spare[host] = self.table.spare[host]
                if not self.table.busy[host]:
                    self._switch(host, False)
            for member in self.items[item].members if self._spread else ():
                self.kinds.count(member.kind, host, -1)

    def _switch(self, host: int, in_use: bool) -> None:
        self.in_use[host] = in_use
        self.in_use_set ^= 1 << host
        self.opened += 1 if in_use else -1

    def unplaced(self) -> list[int]:
        return [item for item, host in enumerate(self.where) if host == NOWHERE]

    def snapshot(self, items: Iterable[int] | None = None) -> Snapshot:
        """Record where these items are, or all items. No others may move until `restore`."""
        items = range(len(self.items)) if items is None else items
        where = {item: self.where[item] for item in items}
        hosts = {host for item, host in where.items() if item in self.plugin_users} - {NOWHERE}
        return Snapshot(where, {host: dict(self.pools.served[host]) for host in hosts})

    def restore(self, snapshot: Snapshot) -> None:
        moved = [item for item, host in snapshot.where.items() if self.where[item] != host]
        self.lift(moved)
        for item in moved:
            if snapshot.where[item] != NOWHERE:
                self._put(item, snapshot.where[item])
        for host, served in snapshot.served.items():
            self.pools.restore(host, served)
