"""Summarizes what a stack's groups require of each member, independently of any hosts."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from nodeyard.placement.checker import members_within
from nodeyard.placement.problem import Level, Rule
from nodeyard.placement.problem_builder import Label, compose
from nodeyard.placement.stack import StackSpec

Companions = Mapping[str, Sequence[str]]
"""Maps a member to all that share an affinity with it, itself included. Others are omitted."""


@dataclass(frozen=True, slots=True)
class Outline:
    exclusive: Mapping[str, Collection[Level]]
    """For each member, the levels at which it is in an exclusivity group."""
    apart: Mapping[str, Collection[Level]]
    """For each member, the levels at which any rule separates it from other members."""
    ties: Sequence[tuple[Level, Sequence[str]]]
    """The level and the members of each affinity group."""


def outline(stack: StackSpec, members: Collection[str]) -> Outline:
    labels = {node.label: Label({}) for node in stack.nodes.values() if node.label}
    # A member's `resources` may make sense only on top of its label's, which are not known here.
    nodes = {name: replace(node, resources={}) for name, node in stack.nodes.items()}
    problem = compose(replace(stack, nodes=nodes), [], labels, roster=members)
    groups = {group.name: group for group in problem.groups}
    exclusive: dict[str, set[Level]] = {}
    apart: dict[str, set[Level]] = {}
    ties = []
    # The groups that `each` and `fill` add depend on the hosts.
    for group in (groups[name] for name in stack.groups):
        within = members_within(group, groups)
        if group.rule is Rule.AFFINITY:
            ties.append((group.level, within))
            continue
        for member in within:
            apart.setdefault(member, set()).add(group.level)
            if group.rule is Rule.EXCLUSIVITY:
                exclusive.setdefault(member, set()).add(group.level)
    return Outline(exclusive, apart, ties)


def joined(ties: Iterable[Sequence[str]]) -> Companions:
    """Merge the affinity groups that have a member in common."""
    companions: dict[str, Sequence[str]] = {}
    for tie in ties:
        tied: dict[str, None] = {}
        for member in tie:
            if member not in tied:
                tied.update(dict.fromkeys(companions.get(member, [member])))
        companions.update(dict.fromkeys(tied, tuple(tied)))
    return companions
