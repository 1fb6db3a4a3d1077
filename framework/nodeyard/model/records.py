"""Stored records. Their field names are the store's format: a new field needs a default.

Times are seconds since the epoch. A running engine shows them and decides nothing by them.
"""

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field

from nodeyard.placement.problem import Booking
from nodeyard.placement.stack import StackSpec
from nodeyard.sdk import Connection, Owner


class NodeState(enum.StrEnum):
    LAUNCHING = "launching"
    READY = "ready"
    IN_USE = "in-use"
    HELD = "held"
    DELETING = "deleting"

    @property
    def is_unused(self) -> bool:
        """Whether no holder has had the node yet."""
        return self in (NodeState.LAUNCHING, NodeState.READY)


class Progress(enum.StrEnum):
    """What may exist at the provider. Each value is stored before the call that makes it so."""

    BOOKED = "booked"  # nothing
    PREPARING = "preparing"  # side resources, but no instance
    SENT = "sent"  # perhaps an instance
    CREATED = "created"  # an instance, whose id we know

    @property
    def is_sent(self) -> bool:
        """Whether there may be an instance."""
        return self in (Progress.SENT, Progress.CREATED)


class Keys(enum.StrEnum):
    """How far a lease's SSH keys have got. Past `none`, the node can serve no other lease."""

    NONE = "none"
    SENT = "sent"
    INSTALLED = "installed"


class LeaseState(enum.StrEnum):
    PENDING = "pending"
    ACTIVE = "active"
    RELEASED = "released"
    EXPIRED = "expired"
    FAILED = "failed"


class Role(enum.StrEnum):
    ADMIN = "admin"
    USER = "user"
    VIEWER = "viewer"


DEFAULT_TENANT = "default"


@dataclass(kw_only=True, slots=True)
class Deadline:
    duration: float
    expires_at: float


@dataclass(kw_only=True, slots=True)
class Hold:
    reason: str
    duration: float
    expires_at: float
    tenant: str | None = None
    """Set if a user made it, whose tenant then goes on reaching the node."""


@dataclass(kw_only=True, slots=True)
class Move:
    booking: Booking
    sent: bool = False


@dataclass(kw_only=True, slots=True)
class Node:
    id: str
    label: str
    provider: str
    state: NodeState
    reason: str
    cost: Mapping[str, float]
    recipe: str
    """A digest of the label's options. A warm node made from other options is replaced."""
    created_at: float
    progress: Progress = Progress.BOOKED
    lease: str | None = None
    tenant: str | None = None
    """That of its lease, which a held node may outlive."""
    attempt: int = 0
    """How many failed nodes it stands in for, one after another."""
    keys: Keys = Keys.NONE
    upload: str | None = None
    """The upload that it boots, if its image is one of ours."""
    image: str | None = None
    """That upload's version, to show."""
    instance_id: str | None = None
    incarnation: str | None = None
    zone: str | None = None
    host: str | None = None
    connection: Connection | None = None
    ready_at: float | None = None
    hold: Hold | None = None
    booking: Booking | None = None
    move: Move | None = None
    bespoke: bool = False
    """Whether it was made for a stack's member, so that it can serve nobody else."""

    @property
    def is_marked(self) -> bool:
        """Whether it can serve none but its first lease."""
        return self.bespoke or self.keys is not Keys.NONE


@dataclass(frozen=True, kw_only=True, slots=True)
class Request:
    """What a client asked for. None stands for the configured default."""

    nodes: dict[str, int]
    ttl: float | None = None
    queue_timeout: float | None = None
    priority: int = 100
    same_provider: bool = True
    ssh_keys: tuple[str, ...] = ()
    metadata: dict[str, str] = field(default_factory=dict)
    host: str | None = None


@dataclass(frozen=True, kw_only=True, slots=True)
class ProviderGroup:
    """A group that the provider keeps by itself."""

    id: str
    """Issued like a node's, so that what is made for it has an owner."""
    type: str


@dataclass(frozen=True, kw_only=True, slots=True)
class Site:
    """Whose node a lease is for in a stack, and where that goes."""

    stack: str
    member: str
    provider: str
    booking: Booking | None = None
    group: ProviderGroup | None = None
    recipe: str | None = None
    """That of the label, when the booking was planned."""
    displaced: bool = False
    """Whether the booking follows an instance that turned up where it was not planned."""


@dataclass(kw_only=True, slots=True)
class Lease:
    id: str
    tenant: str
    request: Request
    state: LeaseState
    reason: str
    ttl: float
    queue_timeout: float
    created_at: float
    key: str | None = None
    expires_at: float | None = None
    closed_at: float | None = None
    """When it let go of its nodes. A lease that fails while active keeps them until then."""
    failures: dict[str, int] = field(default_factory=dict)
    """By provider, the most launches that have failed for any one of its nodes."""
    attempts: dict[str, list[int]] = field(default_factory=dict)
    """By `provider/label`, the `attempt` that each node it has yet to replace would have."""
    last_failure: str | None = None
    lost_nodes: list[str] = field(default_factory=list)
    """Nodes that vanished. Should one come back, it is not swept while the lease is open."""
    ends_with_server: bool = False
    """Its holder is the process that hosts the engine, so it cannot outlive that process."""
    lasting: bool = False
    """Its holder is a cluster, a stack or an image, so it does not expire."""
    checks: str | None = None
    """The upload that its node is to prove."""
    site: Site | None = None
    created_by: str | None = None
    """The token that asked for it."""
    restricted: bool = False
    """Whether a user asked for it, so that providers for admins only cannot serve it."""
    end: Deadline | None = None
    """When it has lasted for its tenant's longest lease."""

    @property
    def is_a_workers(self) -> bool:
        return self.lasting and not (self.checks or self.site)


@dataclass(kw_only=True, slots=True)
class ProviderRecord:
    """What must be remembered about a provider that the config does not say."""

    id: str
    location: str = ""
    identity: str = ""
    paused: str | None = None
    suspended: str | None = None
    known_strays: list[str] = field(default_factory=list)
    """Node ids that an operator has seen, and that suspend the provider no more."""
    purging: list[Owner] = field(default_factory=list)


@dataclass(kw_only=True, slots=True)
class ClusterRecord:
    id: str
    manager: str
    size: int = 0
    ordered: bool = False
    """Whether an operator's order is under way, which autoscaling waits for."""
    drain: Deadline | None = None
    """Until when busy hosts may be drained."""
    strangers: list[str] | None = None
    """The live hosts that were there before the workers that are joining now."""
    departed: list[str] = field(default_factory=list)
    """The ids of the last instances to go that may have joined it."""


class Stage(enum.StrEnum):
    """How far a worker's removal has got. Each value is stored before the call that it needs."""

    SERVING = "serving"
    CORDONING = "cordoning"
    DRAINING = "draining"
    UNCORDONING = "uncordoning"
    DELETING = "deleting"


@dataclass(kw_only=True, slots=True)
class WorkerRecord:
    id: str
    """That of its lease."""
    cluster: str
    stage: Stage = Stage.SERVING
    reason: str = ""
    node: str | None = None
    host: str | None = None
    host_name: str | None = None
    joined: bool = False
    drain: bool = False
    """Whether it was chosen with work on it."""
    was_cordoned: bool = False
    """Whether the cordon is somebody else's, and so stays."""


@dataclass(frozen=True, kw_only=True, slots=True)
class StackRecord:
    id: str
    spec: StackSpec
    provider: str
    members: tuple[str, ...]
    has_hosts: bool
    """Whether we choose its members' hosts."""
    groups: dict[str, ProviderGroup] = field(default_factory=dict)
    """If not, its groups by their keys in the spec."""
    created_at: float
    serial: int
    tenant: str = DEFAULT_TENANT


@dataclass(frozen=True, kw_only=True, slots=True)
class HostRecord:
    """A host that an operator has disabled."""

    provider: str
    name: str
    reason: str
    evacuate: bool = False
    replace: bool = False

    @property
    def id(self) -> str:
        return f"{self.provider}/{self.name}"


@dataclass(kw_only=True, slots=True)
class ImageRecord:
    id: str
    last_number: int = 0
    renewed_at: float = 0.0
    """When its newest version was begun."""


@dataclass(kw_only=True, slots=True)
class Version:
    id: str
    """`IMAGE:NUMBER`."""
    image: str
    number: int
    serial: int
    """Its place among the versions of all images."""
    format: str
    created_at: float
    key: str | None = None
    building: bool = False
    build_failure: str | None = None
    folder: str | None = None
    """Where its file is, under the state directory's `images`, until it has been sent."""
    size: int = 0
    stamp: int = 0
    """The file's time of change, in nanoseconds."""
    pending: list[str] = field(default_factory=list)
    """The providers on which it has neither failed nor come into service."""
    tries: dict[str, int] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    withdrawn: bool = False

    @property
    def failure(self) -> str | None:
        """All that has gone wrong with it. One whose build failed was sent nowhere."""
        causes = "; ".join(f"on {name}, {cause}" for name, cause in self.failures.items())
        return self.build_failure or causes or None


class UploadState(enum.StrEnum):
    SENDING = "uploading"
    CHECKING = "checking"
    READY = "ready"
    DELETING = "deleting"


@dataclass(kw_only=True, slots=True)
class Upload:
    """One try at putting a version on a provider. It is stored before the first call."""

    id: str
    version: str
    image: str
    provider: str
    state: UploadState = UploadState.SENDING
    reason: str = "it is being sent"
    image_id: str | None = None
    lease: str | None = None
    """The lease of the node that checks it."""
    checked: bool = False
    """Until a label boots it, it is ready without having been checked."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Token:
    id: str
    """Its name."""
    digest: str
    """The SHA-256 of the secret, which is random and so needs no salt."""
    serial: int
    role: Role
    tenant: str | None = None
    created_at: float
    created_by: str
    expires_at: float | None = None


@dataclass(kw_only=True, slots=True)
class Term:
    """One run of the engine, and the serials that it put into ids."""

    id: str
    first: int
    last: int


@dataclass(kw_only=True, slots=True)
class Installation:
    id: str


@dataclass(frozen=True, kw_only=True, slots=True)
class Event:
    id: int
    time: float
    kind: str
    message: str
    lease: str | None = None
    node: str | None = None
    provider: str | None = None
    label: str | None = None
    tenant: str | None = None
    actor: str | None = None
    """The token whose request it came of."""
    details: dict[str, str | int | float] = field(default_factory=dict)


Record = (
    Node
    | Lease
    | ProviderRecord
    | ClusterRecord
    | WorkerRecord
    | StackRecord
    | HostRecord
    | ImageRecord
    | Version
    | Upload
    | Token
    | Term
    | Installation
    | Event
)
