"""The driver calls that the engine asks for, and what a listing brings back."""

import enum
from dataclasses import dataclass, field
from typing import ClassVar

from nodeyard.sdk import DriverError, Instance, Owner, Quota, RateLimited, Resource


class Lane(enum.StrEnum):
    """Each lane has workers of its own, so that hung calls of one kind stall no other."""

    LAUNCH = "launch"
    CHECK = "check"
    DELETE = "delete"
    LIST = "list"


class NotStarted(RateLimited):
    """The call did not reach the driver, so even a launch can be made later."""


@dataclass(slots=True)
class Remains:
    """All that one listing shows with one node's tags."""

    instances: list[Instance] = field(default_factory=list)
    resources: list[Resource] = field(default_factory=list)


@dataclass(kw_only=True, slots=True)
class Observation:
    ours: dict[str, Remains]
    """By node id."""
    others: dict[Owner, Remains]
    """What other installations made."""
    quota: Quota | DriverError
    has_resources: bool
    """Whether side resources were listed. If not, nothing is known about them."""
    resources_error: DriverError | None = None
    alarms: tuple[str, ...] = ()
    zones: tuple[str, ...] = ()


@dataclass(eq=False, kw_only=True, slots=True)
class Call:
    lane: ClassVar[Lane]
    provider: str
    number: int = 0
    started: float = 0.0
    overdue: bool = False


@dataclass(eq=False, kw_only=True, slots=True)
class Observe(Call):
    lane = Lane.LIST
    installation: str
    with_resources: bool
    refresh_quota: bool


@dataclass(eq=False, kw_only=True, slots=True)
class NodeCall(Call):
    owner: Owner
    label: str
    zone: str | None


class Prepare(NodeCall):
    lane = Lane.LAUNCH


class Launch(NodeCall):
    lane = Lane.LAUNCH


@dataclass(eq=False, kw_only=True, slots=True)
class Check(NodeCall):
    lane = Lane.CHECK
    instance: Instance


@dataclass(eq=False, kw_only=True, slots=True)
class Grant(NodeCall):
    lane = Lane.CHECK
    instance: Instance
    ssh_keys: tuple[str, ...]


@dataclass(eq=False, kw_only=True, slots=True)
class Remove(Call):
    lane = Lane.DELETE
    owner: Owner
    remains: Remains
    keep_console: bool = False
    """Whether to save the console log first. The call returns True if there is one now."""
