"""Stored records. Their field names are the store's format, so a new field needs a default.

Times are seconds since the epoch. A running engine takes no deadline from them; its deadlines use
the monotonic clock.
"""

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field

from nodeyard.model.demand_records import Demand
from nodeyard.model.image_records import ImageRecord, Upload, Version
from nodeyard.model.job_records import Job, JobLog
from nodeyard.model.lease_kinds import LeaseKind
from nodeyard.model.runner_records import Runner, RunnerPoolRecord
from nodeyard.model.token_records import Token
from nodeyard.model.usage_records import Meter, Served, UsageBlock, UsageEntry, UsageIndex
from nodeyard.placement.problem import Booking
from nodeyard.placement.stack import StackSpec
from nodeyard.sdk import Connection, Notice, Owner
from nodeyard.sdk import State as InstanceState


class NodeState(enum.StrEnum):
    LAUNCHING = "launching"
    READY = "ready"
    IN_USE = "in-use"
    HELD = "held"
    DELETING = "deleting"

    @property
    def is_unused(self) -> bool:
        """Whether the node has not yet been handed to a lease's holder."""
        return self in (NodeState.LAUNCHING, NodeState.READY)


class Progress(enum.StrEnum):
    """What may exist at the provider. Each value is stored before the call that creates it."""

    BOOKED = "booked"  # nothing
    PREPARING = "preparing"  # side resources, but no instance
    SENT = "sent"  # perhaps an instance
    CREATED = "created"  # an instance, whose id we know

    @property
    def is_sent(self) -> bool:
        """Whether there may be an instance."""
        return self in (Progress.SENT, Progress.CREATED)


class Keys(enum.StrEnum):
    """The progress of assigning a node and its SSH keys. After `none`, no other lease gets it."""

    NONE = "none"
    SENT = "sent"
    INSTALLED = "installed"


class LeaseState(enum.StrEnum):
    PENDING = "pending"
    ACTIVE = "active"
    RELEASED = "released"
    EXPIRED = "expired"
    FAILED = "failed"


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
    """The tenant of the user who made the hold, which keeps access. None for an admin's hold."""
    unconfirmed: bool = False
    """Whether the hold was restored from a backup. If so, it does not end until confirmed."""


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
    """The tenant of its lease. It is stored here because a held node can outlive the lease."""
    attempt: int = 0
    """How many launches failed in a row before this node was created to replace them."""
    keys: Keys = Keys.NONE
    upload: str | None = None
    """The id of the upload that it boots, if Nodeyard manages its image."""
    image: str | None = None
    """The image version of that upload, for display."""
    instance_id: str | None = None
    incarnation: str | None = None
    instance_state: InstanceState | None = None
    """Set while the instance of a node that has been ready is reported as anything but running."""
    zone: str | None = None
    host: str | None = None
    connection: Connection | None = None
    ready_at: float | None = None
    hold: Hold | None = None
    booking: Booking | None = None
    move: Move | None = None
    bespoke: bool = False
    """Whether the node is dedicated to one stack member."""
    variant: str | None = None
    price: float | None = None
    """For an hour, as it was when the node was created."""
    notice: Notice | None = None
    meter: Meter | None = None
    """Its running time that is not in the usage history yet."""

    @property
    def is_stopped(self) -> bool:
        return self.instance_state is InstanceState.STOPPED

    @property
    def is_tied_to_lease(self) -> bool:
        """Whether no other lease can use the node, because it is dedicated or was assigned."""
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
    name: str | None = None


@dataclass(frozen=True, kw_only=True, slots=True)
class ProviderGroup:
    """A placement group that the provider enforces, such as an OpenStack server group."""

    id: str
    """Issued like a node id, so that the group's resources can be tagged with an owner."""
    type: str


@dataclass(frozen=True, kw_only=True, slots=True)
class Site:
    """The stack member that a lease is for, and where its node is placed."""

    stack: str
    member: str
    provider: str
    booking: Booking | None = None
    group: ProviderGroup | None = None
    recipe: str | None = None
    """The label's recipe (the digest of its options) when the booking was planned."""
    displaced: bool = False
    """Whether the booking was moved because the instance appeared on an unplanned host."""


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
    """When it gave up its nodes. A lease that fails while active keeps them until then."""
    failures: dict[str, int] = field(default_factory=dict)
    """By provider, the most launches that have failed for any one of its nodes."""
    attempts: dict[str, list[int]] = field(default_factory=dict)
    """By `provider/label`, the `attempt` numbers for replacement nodes not yet created."""
    last_failure: str | None = None
    lost_nodes: list[str] = field(default_factory=list)
    """Nodes that failed or vanished. If one reappears, it is kept while the lease is open."""
    has_forgotten_nodes: bool = False
    """Whether an operator forgot a lost node, whose instance may therefore still be running."""
    ends_with_server: bool = False
    """Whether its holder runs the server in its own process, so that both end together."""
    lasting: bool = False
    """Whether it is a managed lease (of a stack or a runner, for example), which never expires."""
    checks: str | None = None
    """The id of the upload that its node tests."""
    runner_pool: str | None = None
    site: Site | None = None
    created_by: str | None = None
    """The token that asked for it."""
    restricted: bool = False
    """Whether a user asked for it, so that providers for admins only cannot serve it."""
    end: Deadline | None = None
    """When it reaches its tenant's `longest-lease` limit."""
    unconfirmed: bool = False
    """Whether the lease was restored from a backup. If so, it does not expire until confirmed."""
    served: Served | None = None
    """How it was served. It moves to the usage history when the lease is closed."""

    @property
    def kind(self) -> LeaseKind:
        if not self.lasting:
            return LeaseKind.CLIENT
        if self.runner_pool:
            return LeaseKind.RUNNER
        if self.site:
            return LeaseKind.STACK_MEMBER
        return LeaseKind.IMAGE_CHECK if self.checks else LeaseKind.CLUSTER_WORKER


@dataclass(frozen=True, kw_only=True, slots=True)
class Renewal:
    """Overrides these fields of the stored lease, so that a renewal need not rewrite all of it."""

    id: str
    ttl: float
    expires_at: float | None = None


@dataclass(kw_only=True, slots=True)
class ProviderRecord:
    """The stored state of a provider, apart from its config."""

    id: str
    location: str = ""
    identity: str = ""
    paused: str | None = None
    suspended: str | None = None
    known_strays: list[str] = field(default_factory=list)
    """The ids of strays that an operator has acknowledged. They no longer cause a suspension."""
    purging: list[Owner] = field(default_factory=list)


@dataclass(kw_only=True, slots=True)
class ClusterRecord:
    id: str
    manager: str
    size: int = 0
    ordered: bool = False
    """Whether a resize that an operator requested is in progress. Autoscaling waits for it."""
    drain: Deadline | None = None
    """Until when busy hosts may be drained."""
    strangers: list[str] | None = None
    """The live hosts that existed before the joining workers, and so cannot be theirs."""
    departed: list[str] = field(default_factory=list)
    """The ids of recently deleted instances that may have joined the cluster."""


class Stage(enum.StrEnum):
    """The progress of a worker's removal. Each value is stored before its call is made."""

    SERVING = "serving"
    CORDONING = "cordoning"
    DRAINING = "draining"
    UNCORDONING = "uncordoning"
    DELETING = "deleting"


@dataclass(kw_only=True, slots=True)
class WorkerRecord:
    id: str
    """The id of the worker's lease."""
    cluster: str
    stage: Stage = Stage.SERVING
    reason: str = ""
    node: str | None = None
    host: str | None = None
    host_name: str | None = None
    joined: bool = False
    drain: bool = False
    """Whether the worker was busy when it was chosen for removal, and so must be drained."""
    was_cordoned: bool = False
    """Whether someone else had cordoned the host. If so, Nodeyard does not uncordon it."""


@dataclass(frozen=True, kw_only=True, slots=True)
class StackRecord:
    id: str
    spec: StackSpec
    provider: str
    members: tuple[str, ...]
    has_hosts: bool
    """Whether Nodeyard, rather than the provider, chooses its members' hosts."""
    groups: dict[str, ProviderGroup] = field(default_factory=dict)
    """If the provider chooses hosts, its placement groups, by their keys in the spec."""
    created_at: float
    serial: int
    tenant: str = DEFAULT_TENANT
    restricted: bool = False
    """Whether a user made it, and not an admin."""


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
class WebhookRecord:
    id: str
    after: int
    """The id of the last event that needs no delivery any more."""


@dataclass(kw_only=True, slots=True)
class Term:
    """One run of the engine, and the range of serial numbers that it issued in ids."""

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
    """The name of the token whose request caused the event."""
    details: dict[str, str | int | float] = field(default_factory=dict)


Record = (
    Node
    | Lease
    | Renewal
    | ProviderRecord
    | ClusterRecord
    | WorkerRecord
    | StackRecord
    | HostRecord
    | ImageRecord
    | Version
    | Upload
    | Job
    | JobLog
    | Runner
    | RunnerPoolRecord
    | Token
    | WebhookRecord
    | UsageEntry
    | UsageIndex
    | UsageBlock
    | Demand
    | Term
    | Installation
    | Event
)
