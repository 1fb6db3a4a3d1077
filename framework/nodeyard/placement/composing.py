"""From a stack, the hosts and what is on them, to the solver's problem."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

from nodeyard.placement import values
from nodeyard.placement.coherence import hint
from nodeyard.placement.errors import Malformed
from nodeyard.placement.grouping import Neighbour, Neighbourhood
from nodeyard.placement.naming import counts_by_host, entry_of, members_of
from nodeyard.placement.problem import Colocation, Demand, Host, Member, Problem, Strategy
from nodeyard.placement.resources import read_demand
from nodeyard.placement.stack import NodeSpec, StackSpec
from nodeyard.placement.wish import Search, Wish
from nodeyard.text import quote


@dataclass(frozen=True, slots=True)
class Label:
    demand: Mapping[str, Any]
    """As a stack's `resources` would have it."""
    hosts: frozenset[str] | None = None
    """Those that can run it; None is all."""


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
    """The stack's members are those of `roster`, or else all that it calls for.

    Those in `staying` are on the host given, whose usage includes them. A member that is on none of
    `hosts` is left out, as is any name that the stack no longer calls for. With no `roster`, `each`
    and `fill` can need a long search, which `search` may have made elsewhere.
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
    wish = Wish(stack, base, around, models, names, staying, fixed=roster is not None)
    if not counts_by_host(stack):
        return wish.problem(names, [], {})
    # It may search, and the solver is slow to import for those who only read files.
    from nodeyard.placement.bundling import bundled

    return bundled(wish, search)


def demand_of(node: NodeSpec, labels: Mapping[str, Label]) -> Demand:
    """Faults have their place within the node."""
    if node.label is None:
        with values.inside("resources"):
            return read_demand(node.resources)
    if node.label not in labels:
        raise Malformed(("label",), f"unknown label {quote(node.label)}{hint(node.label, labels)}")
    try:
        return read_demand(labels[node.label].demand, node.resources)
    except Malformed as error:
        raise Malformed(("label",), f"with what {node.label} demands, {error}") from None


def _model(
    stack: StackSpec, entry: str, labels: Mapping[str, Label], unable: Mapping[str, str]
) -> Member:
    """Return a member of the entry that has no host yet."""
    node = stack.nodes[entry]
    with values.inside("nodes", entry):
        demand = demand_of(node, labels)
    candidates = None if node.hosts is None else frozenset(node.hosts)
    excluded = frozenset(node.excluded_hosts)
    if candidates is not None:  # a refusal speaks of the candidates, so they stay as listed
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
