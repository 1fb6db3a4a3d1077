"""Estimates which hosts can take more members under `each` and `fill`, without a search.

The result is only a proposal. The solver places the members, and the checker verifies the plan.
"""

import math
from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from nodeyard.placement.checker import why_barred
from nodeyard.placement.nested_groups import parents, reached
from nodeyard.placement.problem import SLACK, Group, Host, Level, Member, Pool, Problem, Rule
from nodeyard.placement.solver.rules import limits_by_kind

Domain = tuple[str | None, ...]
Caps = Mapping[str, float]
"""For each quorum group, the most members that one host, rack or zone may hold."""
_Tally = dict[Domain, Counter[str | None]]
_Tie = tuple[Group, str | None]
"""A group that contains a member, and the nested group that it is in, or None if it is direct."""


class Estimator:
    """Tracks capacity and rules. In groups, a member named after an entry stands for them all."""

    def __init__(self, problem: Problem) -> None:
        self._groups = {group.name: group for group in problem.groups}
        self._direct = parents({group.name: group.members for group in problem.groups})
        self._outer = parents({group.name: group.groups for group in problem.groups})
        self._limits = limits_by_kind(problem.colocations)
        self._ties: dict[str, list[_Tie]] = {}
        self._levels = {each.level for each in problem.groups if each.rule is Rule.EXCLUSIVITY}
        self._units: dict[str, _Tally] = defaultdict(dict)
        """For each group and domain, the number of members by nested group."""
        self._unexcused: dict[str, Counter[Domain]] = defaultdict(Counter)
        """For each quorum group and domain, the number of members that are not excused."""
        self._owners: _Tally = {}
        """For each domain, the number of members by exclusivity group."""
        self._kinds: dict[str, Counter[str]] = defaultdict(Counter)
        self._booked: dict[str, dict[str, float]] = defaultdict(dict)
        self._pools = {host.name: [host.pools] for host in problem.hosts}
        hosts = {host.name: host for host in problem.hosts}
        for host in problem.hosts:
            for level in self._levels if host.strangers else ():
                _tally(self._owners, host.domain(level), None, 1)
        for member in problem.members:
            if member.host is not None:
                self.note(member, hosts[member.host], 1)

    def free_slots(self, member: Member, host: Host) -> float:
        """Return how many copies of the member fit in the host's free plain amounts."""
        booked, most = self._booked[host.name], math.inf
        for name, amount in member.demand.amounts.items():
            if amount > host.capacity.get(name, 0) + SLACK:
                return 0
            if amount:
                free = host.usable(name) - host.usage.get(name, 0) - booked.get(name, 0)
                most = min(most, (free + SLACK) // amount)
        return most

    def add(self, member: Member, host: Host, count: int, caps: Caps | None = None) -> bool:
        """Put `count` copies of the member on the host. Return False unless they all fit."""
        able = (
            host.closed is None
            and why_barred(member, host) is None
            and self.free_slots(member, host) >= count
            and self._keeps_limits(member, host, count)
            and self._keeps_rules(member, host, count, caps or {})
        )
        if not able or (pools := self._allocated(member, host, count)) is None:
            return False
        self._pools[host.name].append(pools)
        self._book(member, host, count)
        return True

    def withdraw(self, member: Member, host: Host, count: int) -> None:
        """Undo the host's latest `add`."""
        self._pools[host.name].pop()
        self._book(member, host, -count)

    def note(self, member: Member, host: Host, count: int) -> None:
        """Count members towards the rules only, without taking any of the host's capacity."""
        self._kinds[host.name][member.kind] += count
        ties = self._ties_of(member)
        for group, unit in ties:
            _tally(self._units[group.name], host.domain(group.level), unit, count)
            if group.rule is Rule.QUORUM and not member.excused:
                self._unexcused[group.name][host.domain(group.level)] += count
        for level in self._levels:
            _tally(self._owners, host.domain(level), _owner(ties, level), count)

    def in_quorum(self, member: Member) -> bool:
        return any(group.rule is Rule.QUORUM for group, _ in self._ties_of(member))

    def crowded(self) -> dict[str, int]:
        """Return the quorum groups that have too many in one domain, each with a cap that works."""
        caps = {}
        for name, unexcused in self._unexcused.items():
            sizes = {domain: _size(units) for domain, units in self._units[name].items()}
            most = max((sizes[domain] for domain in +unexcused), default=0)
            if most > 1 and 2 * most >= sum(sizes.values()):
                caps[name] = _highest_cap(list(sizes.values()))
        return caps

    def _book(self, member: Member, host: Host, count: int) -> None:
        booked = self._booked[host.name]
        for name, amount in member.demand.amounts.items():
            booked[name] = booked.get(name, 0) + amount * count
        self.note(member, host, count)

    def _ties_of(self, member: Member) -> list[_Tie]:
        if member.name not in self._ties:
            direct = self._direct.get(member.name, [])
            self._ties[member.name] = [(self._groups[name], None) for name in direct] + [
                (self._groups[name], inner)
                for inner in reached(direct, self._outer)
                for name in self._outer.get(inner, ())
            ]
        return self._ties[member.name]

    def _keeps_rules(self, member: Member, host: Host, count: int, caps: Caps) -> bool:
        ties = self._ties_of(member)
        for group, unit in ties:
            taken, domain = self._units[group.name], host.domain(group.level)
            if group.rule is Rule.AFFINITY and taken and domain not in taken:
                return False
            if most := 1 if group.rule is Rule.DIVERSITY else caps.get(group.name):
                there = Counter({unit: count}) + taken.get(domain, Counter())
                if _size(there) > most:
                    return False
        return all(
            self._owners.get(host.domain(level), {}).keys() <= {_owner(ties, level)}
            for level in self._levels
        )

    def _keeps_limits(self, member: Member, host: Host, count: int) -> bool:
        if member.kind not in self._limits:
            return True
        kinds = self._kinds[host.name] + Counter({member.kind: count})
        return all(
            not kinds[limit.beside] or kinds[limit.of] <= limit.most
            for limit in self._limits[member.kind]
        )

    def _allocated(self, member: Member, host: Host, count: int) -> Mapping[str, Pool] | None:
        pools = dict(self._pools[host.name][-1])
        for name, request in member.demand.requests.items():
            for _ in range(count):
                if name not in pools or (allocation := pools[name].allocate(request)) is None:
                    return None
                pools[name] = pools[name].take(allocation)
        return pools


def _tally(tally: _Tally, domain: Domain, key: str | None, count: int) -> None:
    tally[domain] = tally.get(domain, Counter()) + Counter({key: count})
    if not tally[domain]:
        del tally[domain]


def _size(units: Counter[str | None]) -> int:
    """Count the units in a domain. A nested group counts as one, whatever its size."""
    return sum(count if unit is None else 1 for unit, count in units.items())


def _highest_cap(sizes: list[int]) -> int:
    """Return the highest cap per domain that is under half of the capped total, or else 1."""
    caps = range(2, max(sizes) + 1)
    return 1 + bisect(caps, False, key=lambda cap: sum(min(n, cap) for n in sizes) <= 2 * cap)


def _owner(ties: Sequence[_Tie], level: Level) -> str | None:
    """Return the exclusivity group that a member is in at this level."""
    exclusive = (group for group, _ in ties if group.rule is Rule.EXCLUSIVITY)
    return next((group.name for group in exclusive if group.level is level), None)
