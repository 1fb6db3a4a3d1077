"""The driver calls that the engine requests, and the types of their results."""

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, TypeVar

from nodeyard.model.records import ProviderGroup, Stage
from nodeyard.placement import problem
from nodeyard.placement.problem import Booking, Demand, Plan, Problem
from nodeyard.sdk import (
    DriverError,
    Holder,
    Host,
    Instance,
    Notice,
    Owner,
    Quota,
    RateLimited,
    Resource,
    Survey,
    Workload,
)

R = TypeVar("R")


class Lane(enum.StrEnum):
    """A kind of call. Each lane has its own workers, so that hung calls block no other lane."""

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
class ObservedResources:
    """The instances and side resources that one listing shows with one node's tags."""

    instances: list[Instance] = field(default_factory=list)
    resources: list[Resource] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class SeenHost:
    reported: Host
    host: problem.Host
    """The same host, converted for the placement solver."""


@dataclass(kw_only=True, slots=True)
class Inventory:
    """A provider's hosts, and what each label needs of a host. The mappings are keyed by label."""

    hosts: Sequence[SeenHost] = ()
    labels: dict[str, Mapping[str, Any]] = field(default_factory=dict)
    """The host resources that a node needs, as the driver reports them."""
    demands: dict[str, Demand] = field(default_factory=dict)
    unknown: dict[str, str] = field(default_factory=dict)
    """Why a label has no entry in `demands`."""


@dataclass(kw_only=True, slots=True)
class Observation:
    ours: dict[str, ObservedResources]
    """This installation's resources on this provider, by node id."""
    changed: list[str]
    """The node ids whose resources differ from those in the call's `previous`."""
    others: dict[Owner, ObservedResources]
    """Resources of other installations, and this one's under a name not in `providers`."""
    quota: Quota | DriverError
    has_resources: bool
    """Whether side resources were listed. If not, nothing is known about them."""
    resources_error: DriverError | None = None
    alarms: tuple[str, ...] = ()
    zones: tuple[str, ...] = ()
    identity: str = ""
    inventory: Inventory | DriverError | None = None
    notices: Mapping[str, Notice] | None = None
    """By instance id. None if they could not be listed."""


@dataclass(eq=False, kw_only=True, slots=True)
class Call(Generic[R]):
    """A request for blocking work, which ends in a result of type `R` or in a DriverError."""

    lane: ClassVar[Lane]
    takes_late_result: ClassVar[bool] = True
    """Whether its result is still delivered after the call was given up as overdue."""
    provider: str
    number: int = 0
    started: float = 0.0
    overdue: bool = False
    seconds: float | None = None
    """How long it may take, if that is not the provider's `call-timeout`."""

    def error_in(self, result: R | DriverError) -> object:
        """Return the part of the result that may be a request to pause calls."""
        return result


@dataclass(eq=False, kw_only=True, slots=True)
class Observe(Call[Observation]):
    lane = Lane.LIST
    installation: str
    providers: frozenset[str] = frozenset()
    """The providers that have a driver. Each of them handles the resources tagged with its name."""
    with_resources: bool
    refresh_quota: bool
    orphans: frozenset[str] = frozenset()
    previous: Mapping[str, ObservedResources] = field(default_factory=dict, repr=False)
    """The `ours` of the last listing that the engine processed. It must not be changed."""


@dataclass(eq=False, kw_only=True, slots=True)
class NodeCall(Call[R]):
    owner: Owner
    label: str
    zone: str | None
    image_id: str | None
    booking: Booking | None = None
    group: ProviderGroup | None = None
    variant: str | None = None


class Prepare(NodeCall[bool]):
    lane = Lane.LAUNCH


class Launch(NodeCall[str | Instance]):
    lane = Lane.LAUNCH


@dataclass(eq=False, kw_only=True, slots=True)
class Check(NodeCall[bool]):
    lane = Lane.CHECK
    instance: Instance
    probe: bool


@dataclass(eq=False, kw_only=True, slots=True)
class Probe(NodeCall[bool]):
    """Probe a ready node again."""

    lane = Lane.CHECK
    instance: Instance


@dataclass(eq=False, kw_only=True, slots=True)
class Grant(NodeCall[None]):
    """Tell the driver who gets the node, and install that lease's SSH keys if it has any."""

    lane = Lane.CHECK
    instance: Instance
    holder: Holder
    ssh_keys: tuple[str, ...]


@dataclass(eq=False, kw_only=True, slots=True)
class Migrate(NodeCall[None]):
    lane = Lane.CHECK
    instance: Instance


@dataclass(eq=False, kw_only=True, slots=True)
class Remove(Call[bool]):
    lane = Lane.DELETE
    takes_late_result = False
    owner: Owner
    observed: ObservedResources
    keep_console: bool = False
    """Whether to save the console log first. The call returns True if there is one now."""


@dataclass(eq=False, kw_only=True, slots=True)
class SyncCluster(Call["SyncResult"]):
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

    def error_in(self, result: "SyncResult | DriverError") -> object:
        return result.survey if isinstance(result, SyncResult) else result


@dataclass(frozen=True, kw_only=True, slots=True)
class SyncResult:
    errors: dict[str, DriverError]
    survey: Survey | DriverError


@dataclass(frozen=True, kw_only=True, slots=True)
class ImageFile:
    """A file in the state directory, as it was when it was checked."""

    folder: str
    size: int
    stamp: int


@dataclass(eq=False, kw_only=True, slots=True)
class SendImage(Call[str]):
    """A long upload. The engine and the worker thread share its last three fields while it runs."""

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
class CheckImage(Call[str | None]):
    lane = Lane.UPLOAD
    upload: str
    instance: Instance
    command: str
    timeout: float


@dataclass(eq=False, kw_only=True, slots=True)
class CleanUpImages(Call["CleanUpResult"]):
    lane = Lane.IMAGES
    takes_late_result = False
    installation: str
    providers: frozenset[str]
    """The providers that have a driver. Images tagged with any other name count as this one's."""
    delete: list[str]


@dataclass(frozen=True, kw_only=True, slots=True)
class CleanUpResult:
    listed: dict[str, list[str]]
    """By upload id, the ids of the provider's images that are tagged with it."""
    usable: frozenset[str]
    """The ids of the uploads that have a usable image."""
    error: DriverError | None
    """Why a delete failed."""


@dataclass(eq=False, kw_only=True, slots=True)
class Solve(Call[Sequence[Plan]]):
    """Search for a plan for each problem in order, and stop at the first that can be placed."""

    provider: str = ""
    stack: str
    tenant: str
    problems: Sequence[Problem | None]
    budget: float


Solved = Sequence[Plan]


@dataclass(eq=False, kw_only=True, slots=True)
class LocalCall(Call[R]):
    """Work on the server's own machine."""

    provider: str = ""
    folder: str


class Discard(LocalCall[None]):
    pass


@dataclass(eq=False, kw_only=True, slots=True)
class Build(LocalCall[ImageFile]):
    version: str
    format: str
    command: str
    timeout: float
    cancelled: bool = False


AnyCall = Call[Any]
