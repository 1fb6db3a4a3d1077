"""A stack as its file describes it, and its members' names. The fields are the store's format."""

from dataclasses import dataclass, field
from typing import Any

from nodeyard.placement.problem import Colocation, Level, Rule, Strategy


@dataclass(frozen=True, kw_only=True, slots=True)
class NodeSpec:
    label: str | None = None
    count: int | None = None
    """None means one member without a number. Under `each` and `fill`, the count is per host."""
    resources: dict[str, Any] = field(default_factory=dict)
    """Amounts by resource and requests by plugin, which add to those of the label."""
    hosts: tuple[str, ...] | None = None
    excluded_hosts: tuple[str, ...] = ()
    zone: str | None = None
    attributes: dict[str, str] = field(default_factory=dict)
    max_per_host: int | None = None
    host_count: int | None = None
    """Under `each` and `fill`, the number of hosts to use. None means all that fit."""


@dataclass(frozen=True, kw_only=True, slots=True)
class GroupSpec:
    type: Rule
    level: Level = Level.HOST
    members: tuple[str, ...] = ()
    """The names of entries in `nodes`, of single members, and of other groups."""
    name: str | None = None
    """Groups with the same name act as one group, even across stacks."""


@dataclass(frozen=True, kw_only=True, slots=True)
class StackSpec:
    name: str
    nodes: dict[str, NodeSpec]
    groups: dict[str, GroupSpec] = field(default_factory=dict)
    colocations: tuple[Colocation, ...] = ()
    strategy: Strategy = Strategy.PACK
    provider: str | None = None


def counts_by_host(stack: StackSpec) -> bool:
    """Return whether `count` is per host, so that the number of members depends on the hosts."""
    return stack.strategy in (Strategy.EACH, Strategy.FILL)


def names_of(entry: str, node: NodeSpec) -> list[str]:
    """Return the names of one entry's members under the strategies `pack` and `spread`."""
    return [entry] if node.count is None else [f"{entry}-{index}" for index in range(node.count)]


def members_of(stack: StackSpec) -> list[str]:
    """Return the names of all members under the strategies `pack` and `spread`."""
    return [name for entry, node in stack.nodes.items() for name in names_of(entry, node)]


def entry_of(stack: StackSpec, member: str) -> str | None:
    """Return the key in `nodes` that defines the member of this name, or None."""
    node = stack.nodes.get(member)
    if node and node.count is None and not counts_by_host(stack):
        return member
    return numbered_entry(stack, member)


def numbered_entry(stack: StackSpec, member: str) -> str | None:
    entry, _, index = member.rpartition("-")
    node = stack.nodes.get(entry)
    if node is None or not (index.isascii() and index.isdigit() and len(index) < 10):
        return None
    if index != str(int(index)):
        return None
    called_for = node.count != 0 if counts_by_host(stack) else int(index) < (node.count or 0)
    return entry if called_for else None
