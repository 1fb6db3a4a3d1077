"""A quick tally of room and rules, for deciding which hosts can take a node's members.

It only proposes. The solver places them, and the checker has the last word.
"""

import math
from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from nodeyard.placement.checker import why_barred
from nodeyard.placement.nesting import reached
from nodeyard.placement.problem import (
    SLACK,
    Colocation,
    Group,
    Host,
    Level,
    Member,
    Pool,
    Problem,
    Rule,
)

Domain = tuple[str | None, ...]
Caps = Mapping[str, float]
"""By quorum: the most that one domain may hold."""
_NO_CAPS: Caps = {}
_Tally = dict[Domain, Counter[str | None]]
_Tie = tuple[Group, str | None]
"""A group that a member is in, and the nested group through which it is, if not directly."""


class Draft:
    """In the problem's groups, a member that is named for an entry stands for all of the entry."""

    def __init__(self, problem: Problem) -> None:
        self._groups = {group.name: group for group in problem.groups}
        self._direct: dict[str, list[str]] = defaultdict(list)
        self._outer: dict[str, list[str]] = defaultdict(list)
        for group in problem.groups:
            for name in group.members:
                self._direct[name].append(group.name)
            for name in group.groups:
                self._outer[name].append(group.name)
        self._limits: dict[str, list[Colocation]] = defaultdict(list)
        for limit in problem.colocations:
            for kind in {limit.beside, limit.of}:
                self._limits[kind].append(limit)
        self._ties: dict[str, list[_Tie]] = {}
        self._levels = {each.level for each in problem.groups if each.rule is Rule.EXCLUSIVITY}
        self._units: dict[str, _Tally] = defaultdict(dict)
        """By group: who is in each domain, by their nested group."""
        self._ours: dict[str, Counter[Domain]] = defaultdict(Counter)
        """By quorum: where the members are that are not excused."""
        self._owners: _Tally = {}
        """Who is in each domain, by their exclusivity group."""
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

    def room(self, member: Member, host: Host) -> float:
        """Return how many such members the host's plain amounts could take."""
        booked, most = self._booked[host.name], math.inf
        for name, amount in member.demand.amounts.items():
            if amount > host.capacity.get(name, 0) + SLACK:
                return 0
            if amount:
                free = host.usable(name) - host.usage.get(name, 0) - booked.get(name, 0)
                most = min(most, (free + SLACK) // amount)
        return most

    def add(self, member: Member, host: Host, count: int, caps: Caps = _NO_CAPS) -> bool:
        """Put `count` such members on the host, if it can take them all."""
        able = (
            host.closed is None
            and why_barred(member, host) is None
            and self.room(member, host) >= count
            and self._keeps_limits(member, host, count)
            and self._keeps_rules(member, host, count, caps)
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
        """Count members for the rules alone, as those that the host's usage has already."""
        self._kinds[host.name][member.kind] += count
        ties = self._ties_of(member)
        for group, unit in ties:
            _tally(self._units[group.name], host.domain(group.level), unit, count)
            if group.rule is Rule.QUORUM and not member.excused:
                self._ours[group.name][host.domain(group.level)] += count
        for level in self._levels:
            _tally(self._owners, host.domain(level), _owner(ties, level), count)

    def in_quorum(self, member: Member) -> bool:
        return any(group.rule is Rule.QUORUM for group, _ in self._ties_of(member))

    def crowded(self) -> dict[str, int]:
        """Return the quorums that have too many in one place, each with the most that would do."""
        caps = {}
        for name, ours in self._ours.items():
            sizes = {domain: _size(units) for domain, units in self._units[name].items()}
            most = max((sizes[domain] for domain in +ours), default=0)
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
    """A nested group counts as one."""
    return sum(count if unit is None else 1 for unit, count in units.items())


def _highest_cap(sizes: list[int]) -> int:
    """Return the most in one domain that is less than half of all that it leaves, or else 1."""
    caps = range(2, max(sizes) + 1)
    return 1 + bisect(caps, False, key=lambda cap: sum(min(n, cap) for n in sizes) <= 2 * cap)


def _owner(ties: Sequence[_Tie], level: Level) -> str | None:
    """Return the exclusivity group that a member is in at this level."""
    exclusive = (group for group, _ in ties if group.rule is Rule.EXCLUSIVITY)
    return next((group.name for group in exclusive if group.level is level), None)
