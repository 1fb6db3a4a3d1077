"""Turns a problem, or part of one, into items to place and tallies that track its rules."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from nodeyard.placement.problem import Colocation, Group, Level, Member, Problem, Rule
from nodeyard.placement.solver.host_table import HostTable, covering
from nodeyard.placement.solver.hostsets import HostSet
from nodeyard.placement.solver.rules import (
    Apart,
    ColocationLimits,
    Exclusivity,
    PairTally,
    Tally,
    Together,
)

# Up to this many pairs, each has its own tally, which gives better proofs and messages.
_MANY_PAIRS = 200


@dataclass(slots=True, eq=False)
class Item:
    """The unit of placement: one member, or several members that must share a host."""

    members: list[Member]
    allowed: HostSet
    prefer: int | None
    roles: dict[Tally, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Part:
    """Some of a problem's new members and rules. If a part is impossible, so is the whole."""

    members: Sequence[Member]
    groups: Sequence[Group]
    colocations: Sequence[Colocation]


class Source:
    """The data that all models of one problem share."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.table = HostTable(problem)
        self.fixed = {m.name: m for m in problem.members if m.host is not None}
        self.homes = {m.name: self.table.index[m.host] for m in self.fixed.values() if m.host}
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
        """Number the units that a diversity group separates. Nested groups are negative."""
        units: list[tuple[int, Iterable[str]]] = [
            (number, (name,)) for number, name in enumerate(dict.fromkeys(group.members))
        ]
        for name in dict.fromkeys(group.groups):
            if leaves := self.leaves(self._groups[name]):
                units.append((-1 - len(units), leaves))
        return units


class Model:
    """The items, numbered largest first, and the tallies, which start with running members."""

    def __init__(self, source: Source, part: Part) -> None:
        self.source, self.part = source, part
        self.table = table = source.table
        self.aparts: list[Apart] = []
        self.togethers: list[Together] = []
        self.pair_tally: PairTally | None = None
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
            self._add_colocations(ColocationLimits(table, part.colocations))

    def _blocks(self) -> list[list[Member]]:
        """Join members that must share a host, unless a running member already fixes that host."""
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
        table = self.table
        suited: dict[tuple[HostSet, tuple[float, ...]], HostSet] = {}
        items, rows = [], []
        for block in blocks:
            allowed, prefer, needs = None, None, []
            for member in block:
                needs.append(table.needs(member))
                key = (table.admitted(member), needs[-1])
                if (hosts := suited.get(key)) is None:
                    hosts = suited[key] = key[0] & covering(table.real, np.array(needs[-1]))
                allowed = hosts if allowed is None else allowed & hosts
                if prefer is None and member.prefer is not None:
                    prefer = table.index.get(member.prefer)
            items.append(Item(block, allowed or 0, prefer))
            rows.append(needs[0] if len(needs) == 1 else tuple(map(sum, zip(*needs, strict=True))))
        matrix = np.array(rows, dtype=float).reshape(len(rows), len(table.resources))
        sizes = (matrix * table.worth).sum(axis=1)
        order = np.argsort(-sizes, kind="stable")
        self.items = [items[number] for number in order.tolist()]
        self.needs, self.sizes = matrix[order], sizes[order]

    def _take_pairs(self) -> Sequence[Group]:
        """If many groups just separate two items, merge them in one tally. Return the others."""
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
        self.pair_tally = PairTally(self.table, len(self.items), np.array(pairs, dtype=np.intp))
        for number in np.unique(self.pair_tally.pairs).tolist():
            self.items[number].roles[self.pair_tally] = number
        return others

    def _add_affinity(self, group: Group) -> None:
        leaves, homes = self.source.leaves(group), self.source.homes
        items = [self.items[self.number[name]] for name in leaves if name in self.number]
        if anchors := [homes[name] for name in leaves if name in homes]:
            domains = self.table.domains(group.level)
            hosts = sum({domains.around(host) for host in anchors})
            for item in items:
                item.allowed &= hosts
        elif len(set(items)) > 1:
            self.togethers.append(tally := Together(self.table, group))
            for item in items:
                item.roles[tally] = None

    def _add_diversity(self, group: Group) -> None:
        units, homes = self.source.units(group), self.source.homes
        most = max((len(units) - 1) // 2, 1) if group.rule is Rule.QUORUM else 1
        self.aparts.append(tally := Apart(self.table, group, most))
        for unit, names in units:
            for name in names:
                if name in self.number:
                    roles = self.items[self.number[name]].roles
                    if unit not in (role := roles.get(tally, ())):
                        roles[tally] = (*role, unit)
                elif name in homes:
                    tally.add((unit,), homes[name])
        # Running members never move, so the hosts that they forbid can be removed up front.
        for name in self.source.leaves(group) if tally.inside else ():
            if name in self.number:
                item = self.items[self.number[name]]
                item.allowed &= ~tally.barred(item.roles[tally])

    def _add_exclusivity(self, level: Level, groups: list[Group]) -> None:
        tally = Exclusivity(self.table, level)
        outsider: frozenset[str] = frozenset()
        roles: dict[str, frozenset[str]] = {}
        for group in groups:
            for name in self.source.leaves(group):
                roles[name] = roles.get(name, outsider) | {group.name}
        for number, host in enumerate(self.table.hosts):
            if host.strangers:
                tally.add(outsider, number)
        for name, home in self.source.homes.items():
            tally.add(roles.get(name, outsider), home)
        for item in self.items:
            item.roles[tally], *others = {roles.get(m.name, outsider) for m in item.members}
            if others:
                item.allowed = 0

    def _add_colocations(self, tally: ColocationLimits) -> None:
        for name, member in self.source.fixed.items():
            if member.kind in tally.limits:
                tally.add(((member.kind, 1),), self.source.homes[name])
        for item in self.items:
            if kinds := [member.kind for member in item.members if member.kind in tally.limits]:
                item.roles[tally] = tuple(Counter(kinds).items())

    def new_units(self, tally: Apart) -> set[int]:
        """Return the units with no member placed. A new member can join the rest of its unit."""
        units = {unit for item in self.items_of[tally] for unit in self.items[item].roles[tally]}
        return units.difference(*tally.inside.values())

    @cached_property
    def items_of(self) -> dict[Tally, list[int]]:
        """The items that have a role in each tally."""
        items_of = defaultdict(list)
        for number, item in enumerate(self.items):
            for tally in item.roles:
                items_of[tally].append(number)
        return items_of

    @cached_property
    def twins(self) -> list[int]:
        """A class number for each item. Items with the same number are interchangeable."""
        numbers: dict[object, int] = {}
        twins = []
        for item, needs in zip(self.items, self.needs.tolist(), strict=True):
            roles = [
                (tally, len(role) if isinstance(tally, Apart) and min(role) >= 0 else role)
                for tally, role in item.roles.items()
            ]
            requests = [repr(m.demand.requests) for m in item.members if m.demand.requests]
            key = (item.allowed, *needs, *roles, *requests)
            twins.append(numbers.setdefault(key, len(numbers)))
        return twins
