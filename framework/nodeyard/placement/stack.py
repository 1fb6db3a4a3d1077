"""A stack as its file describes it. The field names are also the store's format."""

from dataclasses import dataclass, field
from typing import Any

from nodeyard.placement.problem import Colocation, Level, Rule, Strategy


@dataclass(frozen=True, kw_only=True, slots=True)
class NodeSpec:
    label: str | None = None
    count: int | None = None
    """None is one member with the bare name. Under `each` and `fill`, it is for each host."""
    resources: dict[str, Any] = field(default_factory=dict)
    """Amounts by name, and requests by plugin; on top of the label's."""
    hosts: tuple[str, ...] | None = None
    excluded_hosts: tuple[str, ...] = ()
    zone: str | None = None
    attributes: dict[str, str] = field(default_factory=dict)
    max_per_host: int | None = None
    host_count: int | None = None
    """Under `each` and `fill`, on how many hosts; None is all that can."""


@dataclass(frozen=True, kw_only=True, slots=True)
class GroupSpec:
    type: Rule
    level: Level = Level.HOST
    members: tuple[str, ...] = ()
    """Nodes, single members of them, and other groups."""
    name: str | None = None
    """Groups with one name are one group, in whichever stacks they are."""


@dataclass(frozen=True, kw_only=True, slots=True)
class StackSpec:
    name: str
    nodes: dict[str, NodeSpec]
    groups: dict[str, GroupSpec] = field(default_factory=dict)
    colocations: tuple[Colocation, ...] = ()
    strategy: Strategy = Strategy.PACK
    provider: str | None = None
