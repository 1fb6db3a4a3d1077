"""The driver calls that the engine asks for, and what a listing brings back."""

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from nodeyard.model.records import ProviderGroup, Stage
from nodeyard.placement import problem
from nodeyard.placement.problem import Booking, Demand, Plan, Problem
from nodeyard.sdk import (
    DriverError,
    Host,
    Instance,
    Owner,
    Quota,
    RateLimited,
    Resource,
    Survey,
    Workload,
)


class Lane(enum.StrEnum):
    """Each lane has workers of its own, so that hung calls of one kind stall no other."""

    LAUNCH = "launch"
    CHECK = "check"
    DELETE = "delete"
    LIST = "list"
    CLUSTER = "cluster"
    UPLOAD = "upload"
    IMAGES = "images"


class NotStarted(RateLimited):
    """The call did not reach the driver, so even a launch can be made later."""


@dataclass(slots=True)
class Remains:
    """All that one listing shows with one node's tags."""

    instances: list[Instance] = field(default_factory=list)
    resources: list[Resource] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class SeenHost:
    reported: Host
    host: problem.Host
    """The same, as placement reads it."""


@dataclass(kw_only=True, slots=True)
class Inventory:
    """Each mapping is by label."""

    hosts: Sequence[SeenHost] = ()
    labels: dict[str, Mapping[str, Any]] = field(default_factory=dict)
    """What a node takes of its host, in the driver's words."""
    demands: dict[str, Demand] = field(default_factory=dict)
    unknown: dict[str, str] = field(default_factory=dict)
    """Why there is no demand."""


@dataclass(kw_only=True, slots=True)
class Observation:
    ours: dict[str, Remains]
    """By node id."""
    changed: list[str]
    """The ids for which that differs from the call's `previous`."""
    others: dict[Owner, Remains]
    """What other installations made."""
    quota: Quota | DriverError
    has_resources: bool
    """Whether side resources were listed. If not, nothing is known about them."""
    resources_error: DriverError | None = None
    alarms: tuple[str, ...] = ()
    zones: tuple[str, ...] = ()
    identity: str = ""
    inventory: Inventory | DriverError | None = None


@dataclass(eq=False, kw_only=True, slots=True)
class Call:
    lane: ClassVar[Lane]
    provider: str
    number: int = 0
    started: float = 0.0
    overdue: bool = False
    seconds: float | None = None
    """How long it may take, if that is not the provider's `call-timeout`."""


@dataclass(eq=False, kw_only=True, slots=True)
class Observe(Call):
    lane = Lane.LIST
    installation: str
    with_resources: bool
    refresh_quota: bool
    leftovers: frozenset[str] = frozenset()
    previous: "Mapping[str, Remains]" = field(default_factory=dict, repr=False)
    """The `ours` of the last listing that the engine took in. Nobody may change it."""


@dataclass(eq=False, kw_only=True, slots=True)
class NodeCall(Call):
    owner: Owner
    label: str
    zone: str | None
    image_id: str | None
    booking: Booking | None = None
    group: ProviderGroup | None = None


class Prepare(NodeCall):
    lane = Lane.LAUNCH


class Launch(NodeCall):
    lane = Lane.LAUNCH


@dataclass(eq=False, kw_only=True, slots=True)
class Check(NodeCall):
    lane = Lane.CHECK
    instance: Instance
    probe: bool


@dataclass(eq=False, kw_only=True, slots=True)
class Grant(NodeCall):
    lane = Lane.CHECK
    instance: Instance
    ssh_keys: tuple[str, ...]


@dataclass(eq=False, kw_only=True, slots=True)
class Migrate(NodeCall):
    lane = Lane.CHECK
    instance: Instance


@dataclass(eq=False, kw_only=True, slots=True)
class Remove(Call):
    lane = Lane.DELETE
    owner: Owner
    remains: Remains
    keep_console: bool = False
    """Whether to save the console log first. The call returns True if there is one now."""


@dataclass(eq=False, kw_only=True, slots=True)
class Tend(Call):
    """Act on some of a cluster's hosts, then survey it. Each mapping is by worker."""

    lane = Lane.CLUSTER
    cluster: str
    uncordon: dict[str, Host] = field(default_factory=dict)
    cordon: dict[str, Host] = field(default_factory=dict)
    drain: dict[str, tuple[Host, list[Workload]]] = field(default_factory=dict)
    forget: dict[str, Host] = field(default_factory=dict)
    stages: dict[str, Stage] = field(default_factory=dict)
    """The stage that each action is for."""
    first_drains: set[str] = field(default_factory=set)


@dataclass(frozen=True, kw_only=True, slots=True)
class Tended:
    errors: dict[str, DriverError]
    survey: Survey | DriverError


@dataclass(frozen=True, kw_only=True, slots=True)
class ImageFile:
    """A file in the state directory, as it was when it was checked."""

    folder: str
    size: int
    stamp: int


@dataclass(eq=False, kw_only=True, slots=True)
class SendImage(Call):
    """It lasts, so its worker and the engine talk through its last three fields."""

    lane = Lane.UPLOAD
    installation: str
    upload: str
    version: str
    format: str
    file: ImageFile
    timeout: float
    begun: bool = False
    sent: int = 0
    cancelled: bool = False


@dataclass(eq=False, kw_only=True, slots=True)
class CheckImage(Call):
    lane = Lane.UPLOAD
    upload: str
    instance: Instance
    command: str
    timeout: float


@dataclass(eq=False, kw_only=True, slots=True)
class TidyImages(Call):
    lane = Lane.IMAGES
    installation: str
    delete: list[str]


@dataclass(frozen=True, kw_only=True, slots=True)
class Tidied:
    listed: dict[str, list[str]]
    """By upload, the ids of the images that have its tags."""
    usable: frozenset[str]
    """The uploads that have a usable one."""
    error: DriverError | None
    """Why a delete failed."""


@dataclass(eq=False, kw_only=True, slots=True)
class Solve(Call):
    """Search for a plan for each problem in turn, until one is placed."""

    provider: str = ""
    stack: str
    problems: Sequence[Problem | None]
    budget: float


Solved = Sequence[Plan]


@dataclass(eq=False, kw_only=True, slots=True)
class LocalCall(Call):
    """Work on the server's own machine."""

    provider: str = ""
    folder: str


class Discard(LocalCall):
    pass


@dataclass(eq=False, kw_only=True, slots=True)
class Build(LocalCall):
    version: str
    format: str
    command: str
    timeout: float
    cancelled: bool = False
