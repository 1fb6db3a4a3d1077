"""What the solver is asked, and what it answers."""

import enum
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from nodeyard.sdk import Amounts

Allocation = dict[str, Any]
"""What one plugin gave one member, as JSON: these cores, that device."""

SLACK = 1e-6
"""By how much a sum may pass a capacity, since amounts are rounded to this."""


class Level(enum.StrEnum):
    """From the lowest up."""

    HOST = "host"
    RACK = "rack"
    ZONE = "zone"


class Rule(enum.StrEnum):
    AFFINITY = "affinity"
    DIVERSITY = "diversity"
    QUORUM = "quorum-diversity"
    EXCLUSIVITY = "exclusivity"


class Strategy(enum.StrEnum):
    PACK = "pack"
    SPREAD = "spread"
    EACH = "each"
    FILL = "fill"


class Status(enum.StrEnum):
    PLACED = "placed"
    IMPOSSIBLE = "impossible"
    UNDECIDED = "undecided"


class Pool(ABC):
    """One resource plugin's capacity and usage on one host. It never changes."""

    @abstractmethod
    def allocate(self, request: Mapping[str, Any]) -> Allocation | None:
        """Serve one request. None proves that it cannot be served, now or after any `take`."""

    @abstractmethod
    def take(self, allocation: Allocation) -> "Pool":
        """Return the pool with this in use too. It never fails, though it may overbook."""

    @abstractmethod
    def why_not(self, request: Mapping[str, Any], allocation: Allocation) -> str | None:
        """Say why the allocation is not free, or is not what was asked for."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Demand:
    """What one member takes of its host."""

    amounts: Amounts = field(default_factory=dict)
    """Plain counters, with those that its requests imply."""
    requests: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """By plugin. A host without that pool cannot serve one."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Host:
    name: str
    rack: str | None = None
    zone: str | None = None
    capacity: Amounts = field(default_factory=dict)
    """What it really has; a missing name is none. No single member may need more."""
    usage: Amounts = field(default_factory=dict)
    overcommit: Amounts = field(default_factory=dict)
    """A ratio for each resource; 1 if missing."""
    standby: float = 0.0
    """The share that is kept free, from 0 to 1."""
    attributes: Mapping[str, str] = field(default_factory=dict)
    pools: Mapping[str, Pool] = field(default_factory=dict)
    closed: str | None = None
    """Why it takes nothing new, such as `disabled`."""
    strangers: bool = False
    """Whether it runs something that is no member of the problem, which exclusivity minds."""

    def usable(self, resource: str) -> float:
        ratio = self.overcommit.get(resource, 1.0)
        return self.capacity.get(resource, 0.0) * ratio * (1.0 - self.standby)

    def domain(self, level: Level) -> tuple[str | None, ...]:
        """Identify what it is in at a level. Racks of one name in two zones are two racks.

        What is unknown counts as shared: a zone's hosts that name no rack are in one.
        """
        return (self.zone, self.rack, self.name)[: _DEPTHS[level]]


_DEPTHS = {Level.ZONE: 1, Level.RACK: 2, Level.HOST: 3}


@dataclass(frozen=True, kw_only=True, slots=True)
class Member:
    name: str
    kind: str = ""
    """The entry of the stack that it comes from. `spread` keeps those of a kind apart."""
    demand: Demand = Demand()
    candidates: frozenset[str] | None = None
    """The hosts that it may go to; None is all."""
    excluded: frozenset[str] = frozenset()
    obstacles: Mapping[str, str] = field(default_factory=dict)
    """For messages: why a host is no candidate or is excluded, where the stack does not say so."""
    zone: str | None = None
    attributes: Mapping[str, str] = field(default_factory=dict)
    """What its host must have."""
    prefer: str | None = None
    """The host to take if that works, whatever the strategy would choose."""
    host: str | None = None
    """Where it is already. It stays, its demand is in that host's usage, and only rules apply."""
    excused: bool = False
    """With `host`: a rule that only such members break is not this plan's concern."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Group:
    name: str
    rule: Rule
    level: Level
    members: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    """Nested groups. Under either diversity, each counts as one."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Colocation:
    """A host with any member of the kind `beside` holds at most `most` of the kind `of`."""

    beside: str
    of: str
    most: int


@dataclass(frozen=True, kw_only=True, slots=True)
class Problem:
    """Well formed: names are unique and known, and groups nest as they may, without a cycle."""

    hosts: Sequence[Host]
    members: Sequence[Member]
    groups: Sequence[Group] = ()
    colocations: Sequence[Colocation] = ()
    spread: bool = False
    """Whether to level the load, rather than to use few hosts."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Plan:
    status: Status
    placements: Mapping[str, str] = field(default_factory=dict)
    """If placed, a host for each member that had none."""
    allocations: Mapping[str, Mapping[str, Allocation]] = field(default_factory=dict)
    """By member, then plugin. Members without requests are left out."""
    reason: str | None = None
    """Why it is not placed."""
    weights: Amounts = field(default_factory=dict)
    """How scarce each resource is. They add up to 1."""
    order: Sequence[str] = ()
    """The members that had no host, heaviest first."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Booking:
    """Room that is kept on a host. The field names are also the store's format."""

    host: str
    amounts: dict[str, float]
    allocation: dict[str, Allocation] = field(default_factory=dict)
    """By plugin."""

    def clashes_with(self, other: "Booking") -> bool:
        """Say whether one plugin may have given both the same thing, not knowing of the other."""
        return not self.allocation.keys().isdisjoint(other.allocation)
