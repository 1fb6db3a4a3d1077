"""A stack's groups as the solver takes them, joined with those of the stacks beside it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from nodeyard.placement.errors import Malformed
from nodeyard.placement.naming import entry_of
from nodeyard.placement.nesting import Cycle, innermost_first, reached
from nodeyard.placement.problem import Group, Level, Member, Rule
from nodeyard.placement.stack import StackSpec


@dataclass(frozen=True, slots=True)
class Neighbour:
    """Another stack on the same hosts."""

    stack: StackSpec
    placements: Sequence[tuple[str, str]]
    """Each member and its host. One that is moving is there twice."""


def second_place(name: str) -> str:
    """Return what stands in a problem for a neighbour's member on the host that it moves to."""
    return f"{name}/2"


@dataclass(slots=True)
class _Share:
    """What the neighbours put into a group."""

    rule: Rule
    level: Level
    members: list[str] = field(default_factory=list)
    groups: list[str] = field(default_factory=list)


class Neighbourhood:
    """All that is a neighbour's has a `/` in its name, which none of the stack's own names has."""

    def __init__(
        self, stack: StackSpec, neighbours: Sequence[Neighbour], hosts: Collection[str]
    ) -> None:
        self.members: list[Member] = []
        """The neighbours'."""
        self._stack = stack
        self._shares: dict[str, _Share] = {}
        self._named = {group.name: key for key, group in stack.groups.items() if group.name}
        for neighbour in neighbours:
            self._add_groups(neighbour.stack, self._add_members(neighbour, hosts))
        if self._shares:
            self._keep_what_binds()

    def groups(self, names: Mapping[str, Sequence[str]]) -> list[Group]:
        """Return all groups, given the names of the stack's own members by entry."""
        present = {name for each in names.values() for name in each}
        own, found = self._stack.groups, []
        for key, group in own.items():
            members: list[str] = []
            nested = []
            for name in group.members:
                if name in names:
                    members += names[name]
                elif name in own:
                    nested.append(name)
                elif name in present:
                    members.append(name)
            if share := self._shares.get(key):
                members += share.members
                nested += share.groups
            found.append(_group(key, group.type, group.level, members, nested))
        return found + [
            _group(key, share.rule, share.level, share.members, share.groups)
            for key, share in self._shares.items()
            if key not in own
        ]

    def _add_members(self, neighbour: Neighbour, hosts: Collection[str]) -> dict[str, list[str]]:
        """Return their new names, by each name that the neighbour's groups may use."""
        stack = neighbour.stack
        names: dict[str, list[str]] = {}
        for member, host in dict.fromkeys(neighbour.placements):
            if host not in hosts:
                continue
            # One that its stack has dropped is still under its rules, until it is gone.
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
            share = self._shares[keys[key]]
            for name in group.members:
                if name in keys:
                    share.groups.append(keys[name])
                else:
                    share.members += names.get(name, ())

    def _key(self, stack: StackSpec, key: str) -> str:
        """Return the name in the problem of a neighbour's group."""
        group, fresh = stack.groups[key], f"{stack.name}/{key}"
        found = self._named.setdefault(group.name, fresh) if group.name else fresh
        own = self._stack.groups.get(found)
        if own and (own.type, own.level) != (group.type, group.level):
            theirs = f"{group.type} at {group.level} level"
            cause = f"in stack {stack.name} the group named {group.name} is {theirs}"
            raise Malformed(("groups", found, "name"), f"{cause}; they must agree")
        share = self._shares.setdefault(found, _Share(group.type, group.level))
        if (share.rule, share.level) == (group.type, group.level):
            return found
        # Two neighbours that disagree are no fault of this stack's.
        self._shares[fresh] = _Share(group.type, group.level)
        return fresh

    def _keep_what_binds(self) -> None:
        """Drop the neighbours' groups that no member of the stack could break."""
        own = self._stack.groups
        inner = {key: share.groups for key, share in self._shares.items()}
        outer: dict[str, list[str]] = {}
        for key, nested in inner.items():
            for name in nested:
                outer.setdefault(name, []).append(key)
        around_ours = reached((key for key in inner if key in own), outer)
        exclusive = (key for key, share in self._shares.items() if share.rule is Rule.EXCLUSIVITY)
        self._shares = {
            key: self._shares[key] for key in reached([*around_ours, *exclusive], inner)
        }
        joined = {key: [*share.groups] for key, share in self._shares.items()}
        for key, group in own.items():
            joined.setdefault(key, []).extend(name for name in group.members if name in own)
        try:
            innermost_first(joined)
        except Cycle as cycle:
            raise Malformed(("groups",), f"with the other stacks' named groups, {cycle}") from None


def _group(name: str, rule: Rule, level: Level, members: list[str], nested: list[str]) -> Group:
    return Group(
        name=name,
        rule=rule,
        level=level,
        members=tuple(dict.fromkeys(members)),
        groups=tuple(dict.fromkeys(nested)) if nested else (),
    )
