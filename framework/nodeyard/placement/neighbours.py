"""Builds the solver's groups from a stack's groups and those of other stacks on the hosts."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from nodeyard.placement.errors import Malformed
from nodeyard.placement.nested_groups import Cycle, innermost_first, parents, reached
from nodeyard.placement.problem import Group, Level, Member, Rule
from nodeyard.placement.stack import StackSpec, entry_of


@dataclass(frozen=True, slots=True)
class Neighbour:
    """Another stack on the same hosts."""

    stack: StackSpec
    placements: Sequence[tuple[str, str]]
    """Each member and its host. A member that is migrating appears twice."""


def second_place(name: str) -> str:
    """Return the name under which a migrating member also occupies its destination host."""
    return f"{name}/2"


@dataclass(slots=True)
class _PartialGroup:
    """A group whose members are being collected, possibly from several stacks."""

    rule: Rule
    level: Level
    members: list[str] = field(default_factory=list)
    groups: list[str] = field(default_factory=list)

    def as_group(self, name: str) -> Group:
        members, groups = tuple(dict.fromkeys(self.members)), tuple(dict.fromkeys(self.groups))
        return Group(name=name, rule=self.rule, level=self.level, members=members, groups=groups)


class Neighbourhood:
    """Other stacks' members and groups. Their names contain a `/`, so they cannot clash."""

    def __init__(
        self, stack: StackSpec, neighbours: Sequence[Neighbour], hosts: Collection[str]
    ) -> None:
        self.members: list[Member] = []
        """The members of the other stacks."""
        self._stack = stack
        self._added: dict[str, _PartialGroup] = {}
        self._named = {group.name: key for key, group in stack.groups.items() if group.name}
        for neighbour in neighbours:
            self._add_groups(neighbour.stack, self._add_members(neighbour, hosts))
        if self._added:
            self._keep_what_binds()

    def groups(self, names: Mapping[str, Sequence[str]]) -> list[Group]:
        """Return all groups, given the names of the stack's own members by entry."""
        present = {name for each in names.values() for name in each}
        own, partials = self._stack.groups, {}
        for key, group in own.items():
            partial = partials[key] = _PartialGroup(group.type, group.level)
            for name in group.members:
                if name in names:
                    partial.members += names[name]
                elif name in own:
                    partial.groups.append(name)
                elif name in present:
                    partial.members.append(name)
        for key, added in self._added.items():
            partial = partials.setdefault(key, _PartialGroup(added.rule, added.level))
            partial.members += added.members
            partial.groups += added.groups
        return [partial.as_group(key) for key, partial in partials.items()]

    def _add_members(self, neighbour: Neighbour, hosts: Collection[str]) -> dict[str, list[str]]:
        """Add a neighbour's members. Return their new names, by the names that its groups use."""
        stack = neighbour.stack
        names: dict[str, list[str]] = {}
        for member, host in dict.fromkeys(neighbour.placements):
            if host not in hosts:
                continue
            # A member that its stack has dropped still follows the stack's rules until it is gone.
            stem = member.rpartition("-")[0]
            entry = entry_of(stack, member) or (stem if stem in stack.nodes else member)
            twins = names.setdefault(member, [])
            name = second_place(twins[-1]) if twins else f"{stack.name}/{member}"
            twins.append(name)
            if entry != member:
                names.setdefault(entry, []).append(name)
            kind = f"{stack.name}/{entry}"
            self.members.append(Member(name=name, kind=kind, host=host, excused=True))
        return names

    def _add_groups(self, stack: StackSpec, names: Mapping[str, Sequence[str]]) -> None:
        keys = {key: self._key(stack, key) for key in stack.groups}
        for key, group in stack.groups.items():
            partial = self._added[keys[key]]
            for name in group.members:
                if name in keys:
                    partial.groups.append(keys[name])
                else:
                    partial.members += names.get(name, ())

    def _key(self, stack: StackSpec, key: str) -> str:
        """Return the name that a neighbour's group has in the problem."""
        group, fresh = stack.groups[key], f"{stack.name}/{key}"
        found = self._named.setdefault(group.name, fresh) if group.name else fresh
        own = self._stack.groups.get(found)
        if own and (own.type, own.level) != (group.type, group.level):
            theirs = f"{group.type} at {group.level} level"
            cause = f"in stack {stack.name} the group named {group.name} is {theirs}"
            raise Malformed(("groups", found, "name"), f"{cause}; both must have the same rule")
        partial = self._added.setdefault(found, _PartialGroup(group.type, group.level))
        if (partial.rule, partial.level) == (group.type, group.level):
            return found
        # Two neighbours define this group differently. That must not block this stack.
        self._added[fresh] = _PartialGroup(group.type, group.level)
        return fresh

    def _keep_what_binds(self) -> None:
        """Drop the neighbours' groups that no member of the stack could break."""
        own = self._stack.groups
        inner = {key: partial.groups for key, partial in self._added.items()}
        around_own = reached((key for key in inner if key in own), parents(inner))
        exclusive = (key for key in inner if self._added[key].rule is Rule.EXCLUSIVITY)
        self._added = {key: self._added[key] for key in reached([*around_own, *exclusive], inner)}
        joined = {key: [*partial.groups] for key, partial in self._added.items()}
        for key, group in own.items():
            joined.setdefault(key, []).extend(name for name in group.members if name in own)
        try:
            innermost_first(joined)
        except Cycle as cycle:
            raise Malformed(("groups",), f"with the other stacks' named groups, {cycle}") from None
