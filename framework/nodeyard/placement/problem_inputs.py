"""The inputs of a placement problem, before the final list of members is chosen."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from nodeyard.placement.neighbours import Neighbourhood
from nodeyard.placement.problem import Group, Member, Problem
from nodeyard.placement.stack import StackSpec


@dataclass(frozen=True, slots=True)
class PresearchResult:
    """Hosts for the bundles that `each` or `fill` requires. A bundle is one host's members."""

    more: Sequence[str]
    """One entry name for each extra bundle that a quorum group needs."""
    hosts: Mapping[str, Sequence[str]]
    """The hosts of each entry's new bundles."""


SearchTask = Callable[[], PresearchResult | None]
"""A search that can take seconds. It reads only fixed data, so any thread may run it."""
Search = Callable[[SearchTask], PresearchResult | None]
"""Runs a pre-search, or returns the result of an earlier run."""


@dataclass(frozen=True, slots=True)
class ProblemInputs:
    stack: StackSpec
    base: Problem
    """The hosts and the members of other stacks, without any groups."""
    around: Neighbourhood
    models: Mapping[str, Member]
    """For each entry of `nodes`, an unplaced member that the real members are copied from."""
    names: Mapping[str, list[str]]
    """For each entry, the members that are known so far."""
    staying: Mapping[str, str]
    fixed: bool
    """Whether `names` is the complete list of members."""

    def problem(
        self,
        names: Mapping[str, Sequence[str]],
        more_groups: Sequence[Group],
        preferred: Mapping[str, str],
    ) -> Problem:
        members = []
        for entry, model in self.models.items():
            # A running member is not moved just because its label no longer suits its host.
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
