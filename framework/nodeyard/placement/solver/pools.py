"""Tracks what the resource plugins have allocated to the members on each host."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice, permutations

from nodeyard.placement.problem import Allocation, Host, Member, Pool, pools_after
from nodeyard.placement.solver.budget import Meter

Served = dict[str, tuple[Member, dict[str, Allocation]]]
"""Each member and its allocations, by member name, in the order of allocation."""

_ORDERS = 24
_STEPS_A_REQUEST = 3


class Pools:
    def __init__(self, hosts: Sequence[Host], meter: Meter) -> None:
        self.served: dict[int, Served] = defaultdict(dict)
        self.unproven = 0
        """The number of refusals that another order of allocation might have avoided."""
        self._hosts, self._meter = hosts, meter
        self._current: dict[int, Mapping[str, Pool]] = {}

    def could_serve(self, members: Iterable[Member], host: int) -> bool:
        """Return whether each member fits alone in the host's initial pools. False is a proof."""
        return all(self._serve(self._hosts[host].pools, [member]) for member in members)

    def add(self, members: Sequence[Member], host: int, reorder: bool) -> bool:
        """Allocate for all members or none. With `reorder`, earlier allocations may be redone."""
        if result := self._serve(self._pools(host), members):
            self._current[host] = result[0]
            self.served[host].update(result[1])
            return True
        if not self.could_serve(members, host):
            return False
        everyone = [*members, *(member for member, _ in self.served[host].values())]
        for order in _orders(everyone) if reorder else ():
            if result := self._serve(self._hosts[host].pools, order):
                self._current[host], self.served[host] = result
                return True
        self.unproven += 1
        return False

    def remove(self, members: Iterable[Member], host: int) -> None:
        for member in members:
            del self.served[host][member.name]
        self._current.pop(host, None)

    def restore(self, host: int, served: Served) -> None:
        self.served[host] = dict(served)
        self._current.pop(host, None)

    def _pools(self, host: int) -> Mapping[str, Pool]:
        if host not in self._current:
            self._meter.spend(len(self.served[host]))
            taken = (allocations for _, allocations in self.served[host].values())
            self._current[host] = pools_after(self._hosts[host], taken)
        return self._current[host]

    def _serve(
        self, start: Mapping[str, Pool], members: Sequence[Member]
    ) -> tuple[dict[str, Pool], Served] | None:
        pools = dict(start)
        served: Served = {}
        for member in members:
            allocations = {}
            for plugin, request in member.demand.requests.items():
                self._meter.spend(_STEPS_A_REQUEST)
                allocation = pools[plugin].allocate(request) if plugin in pools else None
                if allocation is None:
                    return None
                pools[plugin] = pools[plugin].take(allocation)
                allocations[plugin] = allocation
            served[member.name] = (member, allocations)
        return pools, served


def _orders(members: list[Member]) -> Iterable[Sequence[Member]]:
    """Return distinct orders to allocate in. For up to four members, that is all of them."""
    keys = {member.name: repr(member.demand.requests) for member in members}
    orders = [members, members[::-1], *islice(permutations(members), _ORDERS)]
    return {tuple(keys[member.name] for member in order): order for order in orders}.values()
