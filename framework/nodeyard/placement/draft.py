"""A quick tally of room and rules, for deciding which hosts can take a node's members.

It only proposes. The solver places them, and the checker has the last word.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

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
        self._units: dict[str, dict[Domain, set[str | None]]] = defaultdict(dict)
        self._sizes: dict[str, Counter[Domain]] = defaultdict(Counter)
        self._owners: dict[Domain, set[str | None]] = defaultdict(set)
        self._kinds: dict[str, Counter[str]] = defaultdict(Counter)
        self._booked: dict[str, dict[str, float]] = defaultdict(dict)
        self._pools: dict[str, Mapping[str, Pool]] = {}
        hosts = {host.name: host for host in problem.hosts}
        for host in problem.hosts:
            for level in self._levels if host.strangers else ():
                self._owners[host.domain(level)].add(None)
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

    def add(self, member: Member, host: Host, count: int) -> bool:
        """Put `count` such members on the host, if it can take them all."""
        able = (
            _suits(member, host)
            and self.room(member, host) >= count
            and self._keeps_limits(member, host, count)
            and self._keeps_rules(member, host, count)
        )
        if not able or (pools := self._allocated(member, host, count)) is None:
            return False
        self._pools[host.name] = pools
        booked = self._booked[host.name]
        for name, amount in member.demand.amounts.items():
            booked[name] = booked.get(name, 0) + amount * count
        self.note(member, host, count)
        return True

    def note(self, member: Member, host: Host, count: int) -> None:
        """Count members for the rules alone, as those that the host's usage has already."""
        self._kinds[host.name][member.kind] += count
        ties = self._ties_of(member)
        for group, unit in ties:
            self._units[group.name].setdefault(host.domain(group.level), set()).add(unit)
        for group in self._quorums(member):
            self._sizes[group.name][host.domain(group.level)] += count
        for level in self._levels:
            self._owners[host.domain(level)].add(_owner(ties, level))

    def crowding(self, member: Member, host: Host) -> int:
        """Return the most members in the host's domain, of a quorum that has too many there."""
        most = 0
        for group in self._quorums(member):
            sizes = self._sizes[group.name]
            here = sizes[host.domain(group.level)]
            if here > max(math.ceil(sizes.total() / 2 - 1), 1):
                most = max(most, here)
        return most

    def withdraw(self, member: Member, host: Host, count: int) -> None:
        """Take members out of their quorums again."""
        for group in self._quorums(member):
            self._sizes[group.name][host.domain(group.level)] -= count

    def _quorums(self, member: Member) -> list[Group]:
        ties = self._ties_of(member)
        return [group for group, unit in ties if group.rule is Rule.QUORUM and unit is None]

    def _ties_of(self, member: Member) -> list[_Tie]:
        if member.name not in self._ties:
            direct = self._direct.get(member.name, [])
            self._ties[member.name] = [(self._groups[name], None) for name in direct] + [
                (self._groups[name], inner)
                for inner in reached(direct, self._outer)
                for name in self._outer.get(inner, ())
            ]
        return self._ties[member.name]

    def _keeps_rules(self, member: Member, host: Host, count: int) -> bool:
        ties = self._ties_of(member)
        for group, unit in ties:
            taken, domain = self._units[group.name], host.domain(group.level)
            if group.rule is Rule.AFFINITY and taken and domain not in taken:
                return False
            if group.rule is Rule.DIVERSITY:
                there = taken.get(domain, set())
                if there - {unit} or (unit is None and (there or count > 1)):
                    return False
        return all(
            self._owners[host.domain(level)] <= {_owner(ties, level)} for level in self._levels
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
        pools = dict(self._pools.get(host.name, host.pools))
        for name, request in member.demand.requests.items():
            for _ in range(count):
                if name not in pools or (allocation := pools[name].allocate(request)) is None:
                    return None
                pools[name] = pools[name].take(allocation)
        return pools


def _suits(member: Member, host: Host) -> bool:
    return (
        host.closed is None
        and (member.candidates is None or host.name in member.candidates)
        and host.name not in member.excluded
        and member.zone in (None, host.zone)
        and member.attributes.items() <= host.attributes.items()
    )


def _owner(ties: Sequence[_Tie], level: Level) -> str | None:
    """Return the exclusivity group that a member is in at this level."""
    exclusive = (group for group, _ in ties if group.rule is Rule.EXCLUSIVITY)
    return next((group.name for group in exclusive if group.level is level), None)
