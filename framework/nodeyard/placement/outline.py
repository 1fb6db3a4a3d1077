"""What a stack's groups say of its members, whatever the hosts."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from nodeyard.placement.composing import Label, compose
from nodeyard.placement.problem import Group, Level, Rule
from nodeyard.placement.stack import StackSpec

Companions = Mapping[str, Sequence[str]]
"""By member, all that it is tied to, itself too. Those that are free are left out."""


@dataclass(frozen=True, slots=True)
class Outline:
    exclusive: Mapping[str, Collection[Level]]
    """By member, the levels at which it keeps others out."""
    apart: Mapping[str, Collection[Level]]
    """By member, the levels at which any rule keeps it from others."""
    ties: Sequence[tuple[Level, Sequence[str]]]
    """The level and the members of each affinity group."""


def outline(stack: StackSpec, members: Collection[str]) -> Outline:
    labels = {node.label: Label({}) for node in stack.nodes.values() if node.label}
    groups = {group.name: group for group in compose(stack, [], labels, roster=members).groups}
    exclusive: dict[str, set[Level]] = {}
    apart: dict[str, set[Level]] = {}
    ties = []
    # The groups that `each` and `fill` add depend on the hosts.
    for group in (groups[name] for name in stack.groups):
        within = _within(group, groups)
        if group.rule is Rule.AFFINITY:
            ties.append((group.level, within))
            continue
        for member in within:
            apart.setdefault(member, set()).add(group.level)
            if group.rule is Rule.EXCLUSIVITY:
                exclusive.setdefault(member, set()).add(group.level)
    return Outline(exclusive, apart, ties)


def joined(ties: Iterable[Sequence[str]]) -> Companions:
    """Merge the ties that share a member."""
    companions: dict[str, Sequence[str]] = {}
    for tie in ties:
        tied: dict[str, None] = {}
        for member in tie:
            if member not in tied:
                tied.update(dict.fromkeys(companions.get(member, [member])))
        companions.update(dict.fromkeys(tied, tuple(tied)))
    return companions


def _within(group: Group, groups: Mapping[str, Group]) -> list[str]:
    members: list[str] = []
    unopened, seen = [group], {group.name}
    while unopened:
        each = unopened.pop()
        members += each.members
        unopened += [groups[name] for name in each.groups if name not in seen]
        seen.update(each.groups)
    return members
