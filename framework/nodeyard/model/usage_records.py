"""The stored records of the usage history. As in records.py, a new field needs a default.

docs/internals/usage.md explains how they fit together.
"""

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field


class Phase(enum.StrEnum):
    """What a running machine is doing. Each second of its life is in exactly one phase."""

    BUSY = "busy"
    IDLE = "idle"
    BOOTING = "booting"
    HELD = "held"
    DELETING = "deleting"


@dataclass(frozen=True, kw_only=True, slots=True)
class Payer:
    """Who some use is counted for. A warm node has no tenant."""

    tenant: str | None = None
    token: str | None = None
    metadata: Mapping[str, str] | None = None
    lacks_metadata: bool = False
    """Whether the lease had metadata that is not kept here."""


@dataclass(kw_only=True, slots=True)
class Meter:
    phase: Phase
    since: float
    """When the phase began."""
    earlier: dict[Phase, float] = field(default_factory=dict)
    """The seconds of the phases that led up to it, in order."""
    lease: str | None = None
    payer: Payer = Payer()
    """It has the lease's metadata only once the node has been held, and may outlive the lease."""
    is_launch: bool = False
    """Whether this time starts with the node's launch."""


@dataclass(frozen=True, kw_only=True, slots=True)
class NodeUse:
    """An unbroken stretch of one node's time, for one payer."""

    time: float
    seconds: dict[Phase, float]
    """The phases, in order."""
    label: str
    provider: str
    cores: float
    price: float | None = None
    payer: Payer
    is_launch: bool = False


@dataclass(frozen=True, kw_only=True, slots=True)
class LeasePart:
    """A lease's nodes of one label on one provider. A lease that was not served has no provider."""

    label: str
    count: int
    provider: str | None = None
    cost: Mapping[str, float] | None = None
    price: float | None = None
    launched_at: float | None = None
    boot_time: float | None = None


@dataclass(frozen=True, kw_only=True, slots=True)
class Served:
    wait: float
    is_warm: bool
    parts: tuple[LeasePart, ...]


@dataclass(frozen=True, kw_only=True, slots=True)
class LeaseUse:
    id: str
    time: float
    """When it was asked for."""
    wait: float
    duration: float | None = None
    """How long it had its nodes, or None if it was never served."""
    is_warm: bool = False
    parts: tuple[LeasePart, ...]
    priority: int
    queue_timeout: float | None = None
    payer: Payer


Use = NodeUse | LeaseUse


@dataclass(frozen=True, kw_only=True, slots=True)
class UsageEntry:
    """A use that has not been packed into a block yet. It lies within one day."""

    id: int
    use: Use


@dataclass(kw_only=True, slots=True)
class UsageDay:
    """How many blocks a tenant has for one day. Those of each kind are numbered from 0."""

    totals: int = 0
    details: int = 0
    size: int = 0
    """The bytes in its blocks of details."""
    has_details: bool = True
    """False once its details have been dropped to make room."""


@dataclass(kw_only=True, slots=True)
class UsageIndex:
    id: str
    """The tenant, or `-` for the use that has none."""
    days: dict[int, UsageDay] = field(default_factory=dict)
    """By the number of days from the epoch, in UTC."""


@dataclass(frozen=True, kw_only=True, slots=True)
class UsageBlock:
    """Packed details or totals. The engine stores it, but never reads it back."""

    id: str
    data: str
    """In the format that usage_blocks.py describes."""
