"""Verifies a plan against its problem. It shares no code with the solver's search."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping

from nodeyard.placement.problem import (
    SLACK,
    Group,
    Host,
    Level,
    Member,
    Plan,
    Pool,
    Problem,
    Rule,
    Status,
)
from nodeyard.util.text import listed
from nodeyard.util.units import format_amount

_Domain = tuple[str | None, ...]


def check(problem: Problem, plan: Plan) -> list[str]:
    """Return each rule that the plan breaks. A plan that is not placed breaks none."""
    if plan.status is not Status.PLACED:
        return []
    hosts = {host.name: host for host in problem.hosts}
    new = {member.name: member for member in problem.members if member.host is None}
    faults = [f"member {name} has no host" for name in new if name not in plan.placements]
    placed = {}
    for name, host in plan.placements.items():
        if name not in new:
            faults.append(f"{name} is not a member that needs a host")
        elif host not in hosts:
            faults.append(f"member {name} is on {host}, which is not a host")
        else:
            placed[name] = host
    guests: dict[str, list[Member]] = defaultdict(list)
    for name, host in placed.items():
        guests[host].append(new[name])
    for host, members in guests.items():
        faults += _host_faults(hosts[host], members)
    faults += _allocation_faults(plan, new, {name: hosts[host] for name, host in placed.items()})
    return faults + broken_rules(problem, placed)


def why_barred(member: Member, host: Host) -> str | None:
    """Return why the member's host lists, zone or attributes rule out the host, or None."""
    if member.candidates is not None and host.name not in member.candidates:
        return f"{host.name} {member.obstacles.get(host.name, 'is not one of its candidate hosts')}"
    if host.name in member.excluded:
        return f"{host.name} {member.obstacles.get(host.name, 'is one of its excluded hosts')}"
    if member.zone is not None and host.zone != member.zone:
        return f"{host.name} is not in zone {member.zone}"
    for key, value in member.attributes.items():
        if host.attributes.get(key) != value:
            return f"{host.name} does not have {key}={value}"
    return None


def broken_rules(problem: Problem, placements: Mapping[str, str]) -> list[str]:
    """Check only groups and co-location limits, for these placements and the running members."""
    scene = _Scene(problem, placements)
    faults: list[str] = []
    for group in problem.groups:
        if group.rule is Rule.AFFINITY:
            faults += scene.affinity(group)
        elif group.rule is Rule.EXCLUSIVITY:
            faults += scene.exclusivity(group)
        else:
            faults += scene.diversity(group)
    return [*faults, *scene.colocations()]


def members_within(group: Group, groups: Mapping[str, Group]) -> list[str]:
    """Return the group's members, including those of the groups nested in it."""
    names: list[str] = []
    seen, waiting = {group.name}, [group]
    while waiting:
        inner = waiting.pop()
        names += inner.members
        waiting += [groups[name] for name in inner.groups if name not in seen]
        seen.update(inner.groups)
    return list(dict.fromkeys(names))


def _exceeds(amount: float, limit: float) -> bool:
    # Byte counts are so large that their rounding error can exceed SLACK.
    return amount > limit * (1 + 1e-14) + SLACK * 1.01


def _host_faults(host: Host, members: list[Member]) -> Iterator[str]:
    needs: dict[str, list[float]] = defaultdict(list)
    for member in members:
        if host.closed is not None:
            yield f"member {member.name} is on {host.name}, which is {host.closed}"
        if reason := why_barred(member, host):
            yield f"member {member.name} is misplaced: {reason}"
        for resource, amount in member.demand.amounts.items():
            if amount <= 0:
                continue
            needs[resource].append(amount)
            real = host.capacity.get(resource, 0.0)
            if _exceeds(amount, real):
                yield (
                    f"member {member.name} needs {format_amount(resource, amount)} {resource}; "
                    f"{host.name} has only {format_amount(resource, real)}"
                )
    for resource, amounts in needs.items():
        total = math.fsum([host.usage.get(resource, 0.0), *amounts])
        if _exceeds(total, host.usable(resource)):
            yield (
                f"host {host.name} would use {format_amount(resource, total)} {resource} "
                f"of {format_amount(resource, host.usable(resource))}"
            )


def _allocation_faults(
    plan: Plan, members: Mapping[str, Member], hosts: Mapping[str, Host]
) -> Iterator[str]:
    for name in hosts:
        for plugin in members[name].demand.requests:
            if plugin not in plan.allocations.get(name, {}):
                yield f"member {name} has no {plugin} allocation"
    pools: dict[tuple[str, str], Pool] = {}
    for name, allocations in plan.allocations.items():
        for plugin, allocation in allocations.items():
            if name not in hosts or plugin not in members[name].demand.requests:
                yield f"{name} has a {plugin} allocation that it did not ask for"
                continue
            host = hosts[name]
            pool = pools.get((host.name, plugin), host.pools.get(plugin))
            if pool is None:
                yield f"member {name} needs {plugin}, which {host.name} does not have"
            elif reason := pool.why_not(members[name].demand.requests[plugin], allocation):
                yield f"the {plugin} allocation of member {name} on {host.name} is wrong: {reason}"
            else:
                pools[host.name, plugin] = pool.take(allocation)


def _named(level: Level, domain: _Domain) -> str:
    return f"an unnamed {level}" if domain[-1] is None else f"{level} {domain[-1]}"


class _Scene:
    """The host of every member. A member without a host breaks no rule."""

    def __init__(self, problem: Problem, placements: Mapping[str, str]) -> None:
        self.problem = problem
        self.groups = {group.name: group for group in problem.groups}
        hosts = {host.name: host for host in problem.hosts}
        self.hosts = {
            member.name: hosts[name]
            for member in problem.members
            if (name := placements.get(member.name, member.host)) is not None
        }
        self.excused = {m.name for m in problem.members if m.excused and m.host is not None}
        self._residents: dict[Level, dict[_Domain, list[str]]] = {}
        self._strangers = {
            host.domain(level) for host in problem.hosts if host.strangers for level in Level
        }

    def by_domain(self, names: list[str], level: Level) -> dict[_Domain, list[str]]:
        found: dict[_Domain, list[str]] = {}
        for name in names:
            if name in self.hosts:
                found.setdefault(self.hosts[name].domain(level), []).append(name)
        return found

    def affinity(self, group: Group) -> Iterator[str]:
        found = self.by_domain(members_within(group, self.groups), group.level)
        if len(found) > 1 and any(self.excused.isdisjoint(names) for names in found.values()):
            places = (f"{names[0]} in {_named(group.level, d)}" for d, names in found.items())
            yield f"group {group.name} must share one {group.level}, but has {listed(places)}"

    def diversity(self, group: Group) -> Iterator[str]:
        units = [(name, [name]) for name in dict.fromkeys(group.members)]
        for name in dict.fromkeys(group.groups):
            if inner := members_within(self.groups[name], self.groups):
                units.append((f"group {name}", inner))
        most = max(math.ceil(len(units) / 2 - 1), 1) if group.rule is Rule.QUORUM else 1
        sharing: dict[_Domain, list[str]] = {}
        blamed = set()
        for unit, names in units:
            for domain, there in self.by_domain(names, group.level).items():
                sharing.setdefault(domain, []).append(unit)
                if self.excused.isdisjoint(there):
                    blamed.add(domain)
        for domain, there in sharing.items():
            if len(there) > most and domain in blamed:
                yield (
                    f"group {group.name} allows {most} in a {group.level}, "
                    f"but {_named(group.level, domain)} has {listed(there)}"
                )

    def exclusivity(self, group: Group) -> Iterator[str]:
        if group.level not in self._residents:
            self._residents[group.level] = self.by_domain(list(self.hosts), group.level)
        for domain, own in self.by_domain(members_within(group, self.groups), group.level).items():
            inside = set(own)
            others = [name for name in self._residents[group.level][domain] if name not in inside]
            if self.excused.issuperset(own):
                others = [name for name in others if name not in self.excused]
            elif domain in self._strangers:
                others.append("other instances")
            if others:
                yield (
                    f"group {group.name} must have {_named(group.level, domain)} to itself, "
                    f"but shares it with {listed(others)}"
                )

    def colocations(self) -> Iterator[str]:
        kinds: dict[str, dict[str, list[str]]] = defaultdict(dict)
        for member in self.problem.members if self.problem.colocations else ():
            if member.name in self.hosts:
                kinds[member.kind].setdefault(self.hosts[member.name].name, []).append(member.name)
        for limit in self.problem.colocations:
            beside, of = kinds[limit.beside], kinds[limit.of]
            for host in min(beside, of, key=len):
                if host not in beside or len(of.get(host, ())) <= limit.most:
                    continue
                if not self.excused.issuperset(beside[host] + of[host]):
                    near = "" if limit.beside == limit.of else f" beside {limit.beside}"
                    yield (
                        f"host {host} may hold at most {limit.most} of {limit.of}{near}, "
                        f"but has {listed(of[host])}"
                    )
