"""A problem, or a part of one, turned into items and the tallies of their rules."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from nodeyard.placement.problem import Colocation, Group, Level, Member, Problem, Rule
from nodeyard.placement.solver.hostsets import HostSet
from nodeyard.placement.solver.rules import Apart, Feuds, Neighbours, Tally, Tenancy, Together
from nodeyard.placement.solver.site import Site, covering

# Up to here each pair keeps a tally of its own, which gives better proofs and causes.
_MANY_PAIRS = 200


@dataclass(slots=True, eq=False)
class Item:
    """What is placed in one go: a member, or several that must share a host."""

    members: list[Member]
    allowed: HostSet
    prefer: int | None
    roles: dict[Tally, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Part:
    """Some of a problem's new members and rules. If a part cannot be placed, nor can the whole."""

    members: Sequence[Member]
    groups: Sequence[Group]
    colocations: Sequence[Colocation]


class Source:
    """What all the models of one problem share."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.site = Site(problem)
        self.fixed = {m.name: m for m in problem.members if m.host is not None}
        self.homes = {m.name: self.site.index[m.host] for m in self.fixed.values() if m.host}
        new = [member for member in problem.members if member.host is None]
        self.whole = Part(new, problem.groups, problem.colocations)
        self._groups = {group.name: group for group in problem.groups}

    def leaves(self, group: Group) -> Iterable[str]:
        """Return the group's members, with those of the groups inside it."""
        names = dict.fromkeys(group.members)
        waiting, seen = list(group.groups), set()
        while waiting:
            if (name := waiting.pop()) not in seen:
                seen.add(name)
                names.update(dict.fromkeys(self._groups[name].members))
                waiting += self._groups[name].groups
        return names

    def units(self, group: Group) -> list[tuple[int, Iterable[str]]]:
        """Number what a diversity keeps apart, as `Apart` wants it."""
        units: list[tuple[int, Iterable[str]]] = [
            (number, (name,)) for number, name in enumerate(dict.fromkeys(group.members))
        ]
        for name in dict.fromkeys(group.groups):
            if leaves := self.leaves(self._groups[name]):
                units.append((-1 - len(units), leaves))
        return units


class Model:
    """Items are numbered heaviest first. The tallies start with the members that stay."""

    def __init__(self, source: Source, part: Part) -> None:
        self.source, self.part = source, part
        self.site = site = source.site
        self.aparts: list[Apart] = []
        self.togethers: list[Together] = []
        self.feuds: Feuds | None = None
        self.levels = {group.level for group in part.groups}
        self._make_items(self._blocks())
        self.number = {m.name: n for n, item in enumerate(self.items) for m in item.members}
        exclusive = defaultdict(list)
        for group in self._take_pairs():
            if group.rule is Rule.AFFINITY:
                self._add_affinity(group)
            elif group.rule is Rule.EXCLUSIVITY:
                exclusive[group.level].append(group)
            else:
                self._add_diversity(group)
        for level, groups in exclusive.items():
            self._add_exclusivity(level, groups)
        if part.colocations:
            self._add_colocations(Neighbours(site, part.colocations))

    def _blocks(self) -> list[list[Member]]:
        """Join the members that must share a host which is yet to be chosen."""
        blocks = {member.name: [member] for member in self.part.members}
        for group in self.part.groups:
            if group.rule is not Rule.AFFINITY or group.level is not Level.HOST:
                continue
            leaves = self.source.leaves(group)
            if any(name in self.source.fixed for name in leaves):
                continue
            names = [name for name in leaves if name in blocks]
            for name in names[1:]:
                large, small = sorted((blocks[names[0]], blocks[name]), key=len, reverse=True)
                if large is not small:
                    large += small
                    blocks.update((member.name, large) for member in small)
        return [block for name, block in blocks.items() if block[0].name == name]

    def _make_items(self, blocks: list[list[Member]]) -> None:
        site = self.site
        suited: dict[tuple[HostSet, tuple[float, ...]], HostSet] = {}
        items, rows = [], []
        for block in blocks:
            allowed, prefer, needs = None, None, []
            for member in block:
                needs.append(site.needs(member))
                key = (site.admitted(member), needs[-1])
                if (hosts := suited.get(key)) is None:
                    hosts = suited[key] = key[0] & covering(site.real, np.array(needs[-1]))
                allowed = hosts if allowed is None else allowed & hosts
                if prefer is None and member.prefer is not None:
                    prefer = site.index.get(member.prefer)
            items.append(Item(block, allowed or 0, prefer))
            rows.append(needs[0] if len(needs) == 1 else tuple(map(sum, zip(*needs, strict=True))))
        table = np.array(rows, dtype=float).reshape(len(rows), len(site.resources))
        sizes = (table * site.worth).sum(axis=1)
        order = np.argsort(-sizes, kind="stable")
        self.items = [items[number] for number in order.tolist()]
        self.needs, self.sizes = table[order], sizes[order]

    def _take_pairs(self) -> Sequence[Group]:
        """Make one tally of the host diversities of two items, if many. Return the other groups."""
        pairs, others = [], []
        for group in self.part.groups:
            plain = group.rule is Rule.DIVERSITY and group.level is Level.HOST and not group.groups
            ends = [self.number.get(name) for name in group.members] if plain else []
            if len(ends) == 2 and None not in ends and ends[0] != ends[1]:
                pairs.append(ends)
            else:
                others.append(group)
        if len(pairs) <= _MANY_PAIRS:
            return self.part.groups
        self.feuds = Feuds(self.site, len(self.items), np.array(pairs, dtype=np.intp))
        for number in np.unique(self.feuds.pairs).tolist():
            self.items[number].roles[self.feuds] = number
        return others

    def _add_affinity(self, group: Group) -> None:
        leaves, homes = self.source.leaves(group), self.source.homes
        items = [self.items[self.number[name]] for name in leaves if name in self.number]
        if anchors := [homes[name] for name in leaves if name in homes]:
            domains = self.site.domains(group.level)
            hosts = sum({domains.around(host) for host in anchors})
            for item in items:
                item.allowed &= hosts
        elif len(set(items)) > 1:
            self.togethers.append(tally := Together(self.site, group))
            for item in items:
                item.roles[tally] = None

    def _add_diversity(self, group: Group) -> None:
        units, homes = self.source.units(group), self.source.homes
        most = max((len(units) - 1) // 2, 1) if group.rule is Rule.QUORUM else 1
        self.aparts.append(tally := Apart(self.site, group, most))
        for unit, names in units:
            for name in names:
                if name in self.number:
                    roles = self.items[self.number[name]].roles
                    if unit not in (role := roles.get(tally, ())):
                        roles[tally] = (*role, unit)
                elif name in homes:
                    tally.add((unit,), homes[name])
        # What the members that stay bar is barred for good.
        for name in self.source.leaves(group) if tally.inside else ():
            if name in self.number:
                item = self.items[self.number[name]]
                item.allowed &= ~tally.barred(item.roles[tally])

    def _add_exclusivity(self, level: Level, groups: list[Group]) -> None:
        tally = Tenancy(self.site, level)
        outsider: frozenset[str] = frozenset()
        roles: dict[str, frozenset[str]] = {}
        for group in groups:
            for name in self.source.leaves(group):
                roles[name] = roles.get(name, outsider) | {group.name}
        for number, host in enumerate(self.site.hosts):
            if host.strangers:
                tally.add(outsider, number)
        for name, home in self.source.homes.items():
            tally.add(roles.get(name, outsider), home)
        for item in self.items:
            item.roles[tally], *others = {roles.get(m.name, outsider) for m in item.members}
            if others:
                item.allowed = 0

    def _add_colocations(self, tally: Neighbours) -> None:
        for name, member in self.source.fixed.items():
            if member.kind in tally.limits:
                tally.add(((member.kind, 1),), self.source.homes[name])
        for item in self.items:
            if kinds := [member.kind for member in item.members if member.kind in tally.limits]:
                item.roles[tally] = tuple(Counter(kinds).items())

    @cached_property
    def takers(self) -> dict[Tally, list[int]]:
        """The items that have a role in each tally."""
        takers = defaultdict(list)
        for number, item in enumerate(self.items):
            for tally in item.roles:
                takers[tally].append(number)
        return takers

    @cached_property
    def twins(self) -> list[int]:
        """A number for each item, which is the same for items that can change places."""
        numbers: dict[object, int] = {}
        twins = []
        for item, needs in zip(self.items, self.needs.tolist(), strict=True):
            roles = [
                (tally, len(role) if isinstance(tally, Apart) and min(role) >= 0 else role)
                for tally, role in item.roles.items()
            ]
            requests = [repr(m.demand.requests) for m in item.members if m.demand.requests]
            twins.append(
                numbers.setdefault((item.allowed, *needs, *roles, *requests), len(numbers))
            )
        return twins
