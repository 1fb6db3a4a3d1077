"""What a stack's groups say of its members, whatever the hosts."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from nodeyard.placement.composing import Label, compose
from nodeyard.placement.problem import Group, Level, Rule
from nodeyard.placement.stack import StackSpec


@dataclass(frozen=True, slots=True)
class Outline:
    groups: Sequence[Group]
    exclusive: Mapping[str, Collection[Level]]
    """By member, the levels at which it keeps others out."""
    companions: Mapping[str, Sequence[str]]
    """By member, all that affinity ties it to, itself too. Those that are free are left out."""


def outline(stack: StackSpec, members: Collection[str]) -> Outline:
    labels = {node.label: Label({}) for node in stack.nodes.values() if node.label}
    groups = compose(stack, [], labels, roster=members).groups
    by_name = {group.name: group for group in groups}
    exclusive: dict[str, set[Level]] = {}
    companions: dict[str, Sequence[str]] = {}
    for group in groups:
        if group.rule is Rule.EXCLUSIVITY:
            for member in _within(group, by_name):
                exclusive.setdefault(member, set()).add(group.level)
        elif group.rule is Rule.AFFINITY:
            tied: dict[str, None] = {}
            for member in _within(group, by_name):
                if member not in tied:
                    tied.update(dict.fromkeys(companions.get(member, [member])))
            companions.update(dict.fromkeys(tied, tuple(tied)))
    return Outline(groups, exclusive, companions)


def _within(group: Group, groups: Mapping[str, Group]) -> list[str]:
    members: list[str] = []
    unopened, seen = [group], {group.name}
    while unopened:
        each = unopened.pop()
        members += each.members
        unopened += [groups[name] for name in each.groups if name not in seen]
        seen.update(each.groups)
    return members
