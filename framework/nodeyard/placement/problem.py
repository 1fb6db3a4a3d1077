"""The solver's input (`Problem`) and output (`Plan`), and bookings of capacity on hosts."""

import enum
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from nodeyard.sdk import Amounts, add

Allocation = dict[str, Any]
"""What a resource plugin gave one member, as JSON data, such as certain cores or a device."""

SLACK = 1e-6
"""How far a sum may exceed a capacity. Amounts are rounded to this precision."""


class Level(enum.StrEnum):
    """The levels of the topology, from the smallest to the largest."""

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
    """One resource plugin's capacity and usage on one host. A pool is immutable."""

    @abstractmethod
    def allocate(self, request: Mapping[str, Any]) -> Allocation | None:
        """Serve a request. None must mean that it cannot be served now or after any `take`."""

    @abstractmethod
    def take(self, allocation: Allocation) -> "Pool":
        """Return a pool with this allocation in use. This never fails, but may overbook."""

    @abstractmethod
    def why_not(self, request: Mapping[str, Any], allocation: Allocation) -> str | None:
        """Return why the allocation is not free or does not match the request, or else None."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Demand:
    """The resources that one member needs on its host."""

    amounts: Amounts = field(default_factory=dict)
    """Plain amounts by resource, including those that `requests` imply."""
    requests: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """The request to each plugin. Only a host with that plugin's pool can serve it."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Host:
    name: str
    rack: str | None = None
    zone: str | None = None
    capacity: Amounts = field(default_factory=dict)
    """The capacity before overcommit, or 0 if absent. No single member may need more than this."""
    usage: Amounts = field(default_factory=dict)
    overcommit: Amounts = field(default_factory=dict)
    """The overcommit ratio of each resource, or 1 if absent."""
    standby: float = 0.0
    """The share that is kept free, from 0 to 1."""
    attributes: Mapping[str, str] = field(default_factory=dict)
    pools: Mapping[str, Pool] = field(default_factory=dict)
    closed: str | None = None
    """Why the host accepts no new members, such as `disabled`."""
    strangers: bool = False
    """Whether the host runs instances that are not in the problem, which breaks exclusivity."""

    def usable(self, resource: str) -> float:
        ratio = self.overcommit.get(resource, 1.0)
        return self.capacity.get(resource, 0.0) * ratio * (1.0 - self.standby)

    def domain(self, level: Level) -> tuple[str | None, ...]:
        """Identify the host's domain at a level, which is its zone, its rack or the host itself.

        Racks with the same name in two zones are different. A zone's hosts with no rack share one.
        """
        return (self.zone, self.rack, self.name)[: _DEPTHS[level]]


_DEPTHS = {Level.ZONE: 1, Level.RACK: 2, Level.HOST: 3}


@dataclass(frozen=True, kw_only=True, slots=True)
class Member:
    name: str
    kind: str = ""
    """The member's entry in the stack's `nodes`. `spread` separates members of the same kind."""
    demand: Demand = Demand()
    candidates: frozenset[str] | None = None
    """The hosts that the member may go to. None means all."""
    excluded: frozenset[str] = frozenset()
    obstacles: Mapping[str, str] = field(default_factory=dict)
    """For messages: why each host is ruled out, if the reason is not in the stack itself."""
    zone: str | None = None
    attributes: Mapping[str, str] = field(default_factory=dict)
    """The attributes that the member's host must have."""
    prefer: str | None = None
    """A host to use if possible, whatever the strategy would choose."""
    host: str | None = None
    """The host of a running member. It does not move, and that host's usage includes it."""
    excused: bool = False
    """If a rule is broken only by excused running members, the plan is still valid."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Group:
    name: str
    rule: Rule
    level: Level
    members: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    """Nested groups. In a diversity or quorum group, each counts as one member."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Colocation:
    """A host with any member of the kind `beside` holds at most `most` of the kind `of`."""

    beside: str
    of: str
    most: int


@dataclass(frozen=True, kw_only=True, slots=True)
class Problem:
    """The solver assumes that names are unique and defined, and that groups nest validly."""

    hosts: Sequence[Host]
    members: Sequence[Member]
    groups: Sequence[Group] = ()
    colocations: Sequence[Colocation] = ()
    spread: bool = False
    """Whether to spread the load evenly instead of using few hosts."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Plan:
    status: Status
    placements: Mapping[str, str] = field(default_factory=dict)
    """The host of each new member, if the status is PLACED."""
    allocations: Mapping[str, Mapping[str, Allocation]] = field(default_factory=dict)
    """The allocations by member and then by plugin. Members without requests are omitted."""
    reason: str | None = None
    """Why the status is not PLACED."""
    weights: Amounts = field(default_factory=dict)
    """How scarce each resource is. The weights add up to 1."""
    order: Sequence[str] = ()
    """The new members, largest first."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Booking:
    """Capacity that is reserved on a host. The field names are also the store's format."""

    host: str
    amounts: dict[str, float]
    allocation: dict[str, Allocation] = field(default_factory=dict)
    """The allocation from each resource plugin."""

    def clashes_with(self, other: "Booking") -> bool:
        """Return whether both use the same plugin, which may have given both the same thing."""
        return not self.allocation.keys().isdisjoint(other.allocation)


def with_bookings(host: Host, bookings: Sequence[Booking]) -> Host:
    """Return the host with the bookings added to its usage and its pools."""
    if not bookings:
        return host
    usage = add(host.usage, *(each.amounts for each in bookings))
    return replace(host, usage=usage, pools=pools_after(host, (b.allocation for b in bookings)))


def pools_after(host: Host, taken: Iterable[Mapping[str, Allocation]]) -> dict[str, Pool]:
    """Return the host's pools with these allocations, each by plugin, in use."""
    pools = dict(host.pools)
    for allocations in taken:
        for name in allocations.keys() & pools.keys():
            pools[name] = pools[name].take(allocations[name])
    return pools
