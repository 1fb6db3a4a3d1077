"""Builds the solver's problem from a stack, the hosts, and what already runs on them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

from nodeyard.placement import fields
from nodeyard.placement.errors import Malformed
from nodeyard.placement.neighbours import Neighbour, Neighbourhood
from nodeyard.placement.problem import Colocation, Demand, Host, Member, Problem, Strategy
from nodeyard.placement.problem_inputs import ProblemInputs, Search
from nodeyard.placement.resources import read_demand
from nodeyard.placement.stack import NodeSpec, StackSpec, counts_by_host, entry_of, members_of
from nodeyard.placement.stack_checks import hint
from nodeyard.util.text import quote


@dataclass(frozen=True, slots=True)
class Label:
    demand: Mapping[str, Any]
    """The label's resources, in the form of a stack's `resources`."""
    hosts: frozenset[str] | None = None
    """The hosts that can run the label. None means all."""


def compose(
    stack: StackSpec,
    hosts: Sequence[Host],
    labels: Mapping[str, Label],
    *,
    staying: Mapping[str, str] = MappingProxyType({}),
    roster: Collection[str] | None = None,
    neighbours: Sequence[Neighbour] = (),
    search: Search | None = None,
) -> Problem:
    """Build the problem for the members in `roster`, or else for all that the stack defines.

    `staying` maps running members to their hosts, whose usage already includes them. A member is
    left out if its host is not in `hosts`, or if the stack no longer defines it. Without a
    `roster`, `each` and `fill` can need a long search, which the caller can run elsewhere through
    `search`.
    """
    known = {host.name for host in hosts}
    unable = {
        name: dict.fromkeys(known - label.hosts, f"cannot run the label {name}")
        for name, label in labels.items()
        if label.hosts is not None
    }
    models = {
        entry: _model(stack, entry, labels, unable.get(node.label or "", {}))
        for entry, node in stack.nodes.items()
    }
    around = Neighbourhood(stack, neighbours, known)
    names: dict[str, list[str]] = {entry: [] for entry in stack.nodes}
    if roster is None and not counts_by_host(stack):
        called: Collection[str] = members_of(stack)
    else:
        called = sorted(staying if roster is None else roster, key=lambda name: (len(name), name))
    for name in called:
        if (entry := entry_of(stack, name)) and (name not in staying or staying[name] in known):
            names[entry].append(name)
    colocations = [*stack.colocations]
    colocations += [
        Colocation(beside=entry, of=entry, most=node.max_per_host)
        for entry, node in stack.nodes.items()
        if node.max_per_host is not None
    ]
    base = Problem(
        hosts=hosts,
        members=around.members,
        colocations=colocations,
        spread=stack.strategy is not Strategy.PACK,
    )
    inputs = ProblemInputs(stack, base, around, models, names, staying, fixed=roster is not None)
    if not counts_by_host(stack):
        return inputs.problem(names, [], {})
    # Imported late, because it loads NumPy, which callers that only read files do not need.
    from nodeyard.placement.bundles import bundled

    return bundled(inputs, search)


def demand_of(node: NodeSpec, labels: Mapping[str, Label]) -> Demand:
    """Return what one member of the entry demands. An error's place is relative to the entry."""
    if node.label is None:
        with fields.inside("resources"):
            return read_demand(node.resources)
    if node.label not in labels:
        raise Malformed(("label",), f"unknown label {quote(node.label)}{hint(node.label, labels)}")
    try:
        return read_demand(labels[node.label].demand, node.resources)
    except Malformed as error:
        raise Malformed(("label",), f"with the resources of {node.label}, {error}") from None


def _model(
    stack: StackSpec, entry: str, labels: Mapping[str, Label], unable: Mapping[str, str]
) -> Member:
    """Return a member of the entry that has no host yet."""
    node = stack.nodes[entry]
    with fields.inside("nodes", entry):
        demand = demand_of(node, labels)
    candidates = None if node.hosts is None else frozenset(node.hosts)
    excluded = frozenset(node.excluded_hosts)
    if candidates is not None:  # errors refer to the listed hosts, so the list is not narrowed
        excluded |= {host for host in candidates if host in unable}
    elif unable:
        candidates = labels[node.label or ""].hosts
    return Member(
        name=entry,
        kind=entry,
        demand=demand,
        candidates=candidates,
        excluded=excluded,
        obstacles=unable,
        zone=node.zone,
        attributes=node.attributes,
    )
