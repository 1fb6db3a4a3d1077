"""Checks that a stack is consistent: its names, its groups' members, and how groups nest."""

from collections.abc import Iterable
from itertools import chain, islice

from nodeyard.placement import fields
from nodeyard.placement.errors import Malformed, Place
from nodeyard.placement.nested_groups import Cycle, innermost_first
from nodeyard.placement.problem import Level, Rule
from nodeyard.placement.stack import GroupSpec, StackSpec, counts_by_host, names_of, numbered_entry
from nodeyard.util import limits
from nodeyard.util.text import quote, suggestion

_HEIGHTS = {level: height for height, level in enumerate(Level)}
_SUGGESTED_FROM = 2_000


def check(stack: StackSpec) -> None:
    sizes = _sizes(stack)
    _check_names(stack)
    nested = {key: _nested(stack, key, group) for key, group in stack.groups.items()}
    try:
        order = innermost_first(nested)
    except Cycle as cycle:
        raise Malformed(("groups", cycle.names[0], "members"), str(cycle)) from None
    for key, inner in nested.items():
        if inner:
            _check_nesting(stack, key)
    _check_size(stack, order, sizes)
    _check_exclusivity(stack)
    for index, colocation in enumerate(stack.colocations):
        for key, entry in (("beside", colocation.beside), ("of", colocation.of)):
            if entry not in stack.nodes:
                cause = f"there is no node {quote(entry)}{hint(entry, stack.nodes)}"
                raise Malformed(("colocations", index, key), cause)


def hint(name: str, known: Iterable[str]) -> str:
    """Suggest a similar name. Only likely names are compared, since a huge stack has too many."""
    names = list(known)
    if len(names) > _SUGGESTED_FROM:
        names.sort(key=lambda other: (other[:3] != name[:3]) + (other[-3:] != name[-3:]))
    return suggestion(name, islice(names, _SUGGESTED_FROM))


def _sizes(stack: StackSpec) -> dict[str, int]:
    """Return how many members each entry has at least."""
    sizes, total = {}, 0
    for entry, node in stack.nodes.items():
        if node.host_count is not None and not counts_by_host(stack):
            cause = f"it needs the strategy each or fill, but the strategy is {stack.strategy}"
            raise Malformed(("nodes", entry, "host-count"), cause)
        sizes[entry] = (1 if node.count is None else node.count) * (node.host_count or 1)
        total += sizes[entry]
        fields.at_most(total, limits.STACK_MEMBERS, "members", ("nodes", entry, "count"))
    return sizes


def _check_names(stack: StackSpec) -> None:
    for section, keys in (("nodes", stack.nodes), ("groups", stack.groups)):
        for key in keys:
            if "-" in key and (entry := numbered_entry(stack, key)):
                raise Malformed((section, key), f"a member of the node {entry} has this name too")
    shared: dict[str, str] = {}
    for key, group in stack.groups.items():
        if key in stack.nodes:
            raise Malformed(("groups", key), "a node has this name too; rename the group")
        if group.name and (first := shared.setdefault(group.name, key)) != key:
            cause = f"the group {first} has this name too; list all their members in one group"
            raise Malformed(("groups", key, "name"), cause)


def _nested(stack: StackSpec, key: str, group: GroupSpec) -> list[str]:
    inner = []
    for index, name in enumerate(group.members):
        if name in stack.nodes:
            continue
        if name in stack.groups:
            inner.append(name)
        elif counts_by_host(stack) or not numbered_entry(stack, name):
            raise Malformed(("groups", key, "members", index), _why_unknown(stack, name))
    return inner


def _why_unknown(stack: StackSpec, name: str) -> str:
    if entry := numbered_entry(stack, name):
        return f"the members under {stack.strategy} depend on the hosts; list the node {entry}"
    entry, _, index = name.rpartition("-")
    if entry in stack.nodes and index.isdigit() and (names := names_of(entry, stack.nodes[entry])):
        has = names[0] if len(names) == 1 else f"{names[0]} to {names[-1]}"
        return f"unknown member {quote(name)}; the node {entry} has {has}"
    return f"unknown member {quote(name)}{hint(name, chain(stack.nodes, stack.groups))}"


def _check_nesting(stack: StackSpec, key: str) -> None:
    outer = stack.groups[key]
    for index, name in enumerate(outer.members):
        if (inner := stack.groups.get(name)) is None:
            continue
        place = ("groups", key, "members", index)
        if outer.type is not Rule.AFFINITY and inner.type is not Rule.AFFINITY:
            cause = f"{outer.type} can nest only affinity groups, and {name} is {inner.type}"
            raise Malformed(place, cause)
        if _HEIGHTS[inner.level] > _HEIGHTS[outer.level]:
            cause = f"{name} is at {inner.level} level, so it cannot nest in a group"
            raise Malformed(place, f"{cause} at {outer.level} level")


def _check_size(stack: StackSpec, order: list[str], sizes: dict[str, int]) -> None:
    """Limit the depth and total size of groups, because the solver walks through all of them."""
    everything, total = sum(sizes.values()) + len(order), 0
    depths: dict[str, int] = {}
    for key in order:
        members = stack.groups[key].members
        depths[key] = 1 + max([depths.get(name, 0) for name in members], default=0)
        fields.at_most(depths[key], limits.GROUP_DEPTH, "nested groups", ("groups", key))
        inside = min(everything, sum([sizes.get(name, 1) for name in members]))
        sizes[key] = inside + 1
        total += inside
    what = "members of groups, with those of nested groups counted again,"
    fields.at_most(total, limits.GROUP_MEMBERSHIPS, what, ("groups",))


def _check_exclusivity(stack: StackSpec) -> None:
    owners: dict[tuple[Level, str], str] = {}
    for key, group in stack.groups.items():
        if group.type is not Rule.EXCLUSIVITY:
            continue
        for index, listed in enumerate(group.members):
            waiting = [listed]
            while waiting:
                name = waiting.pop()
                owner = owners.get((group.level, name))
                if owner == key:
                    continue
                if owner:
                    place: Place = ("groups", key, "members", index)
                    cause = (
                        f"{name} is already in {owner}, and can be in only one exclusivity group"
                    )
                    raise Malformed(place, f"{cause} at {group.level} level")
                owners[group.level, name] = key
                if name in stack.groups:
                    waiting += stack.groups[name].members
                elif name in stack.nodes:
                    waiting += names_of(name, stack.nodes[name])
