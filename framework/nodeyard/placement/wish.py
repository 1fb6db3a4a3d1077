"""All that a problem is made of, but for the last word on which members there are."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from nodeyard.placement.grouping import Neighbourhood
from nodeyard.placement.problem import Group, Member, Problem
from nodeyard.placement.stack import StackSpec


@dataclass(frozen=True, slots=True)
class Foothold:
    """Under `each` and `fill`, where the bundles go that there must be."""

    more: Sequence[str]
    """An entry for each bundle that a quorum needs beyond the least."""
    hosts: Mapping[str, Sequence[str]]
    """By entry."""


Seeking = Callable[[], Foothold | None]
"""A search that can take seconds. It reads nothing that changes, so any thread may run it."""
Search = Callable[[Seeking], Foothold | None]
"""Runs one, or knows its answer."""


@dataclass(frozen=True, slots=True)
class Wish:
    stack: StackSpec
    base: Problem
    """It has the neighbours' members, and no groups."""
    around: Neighbourhood
    models: Mapping[str, Member]
    """By entry: a member that is named for it, and has no host."""
    names: Mapping[str, list[str]]
    """By entry: the members that are known so far."""
    staying: Mapping[str, str]
    fixed: bool
    """Whether a roster says that those are all."""

    def problem(
        self,
        names: Mapping[str, Sequence[str]],
        more_groups: Sequence[Group],
        preferred: Mapping[str, str],
    ) -> Problem:
        members = []
        for entry, model in self.models.items():
            # What a label can run on is no reason to move a member that runs.
            node = self.stack.nodes[entry]
            staying = replace(
                model,
                candidates=None if node.hosts is None else frozenset(node.hosts),
                excluded=frozenset(node.excluded_hosts),
                obstacles={},
            )
            members += [
                replace(staying, name=name, host=self.staying[name])
                if name in self.staying
                else replace(model, name=name, prefer=preferred.get(name))
                for name in names[entry]
            ]
        groups = [*self.around.groups(names), *more_groups]
        return replace(self.base, members=[*members, *self.base.members], groups=groups)
