"""The server's responses, as frozen dataclasses. docs/reference/api.md explains the fields."""

from dataclasses import field
from datetime import datetime
from typing import Any

from nodeyard.client.responses import _Response


class Connection(_Response):
    type: str
    address: str | None
    port: int | None
    user: str | None
    host_keys: list[str]
    details: dict[str, str]


class Hold(_Response):
    reason: str
    ttl_seconds: float
    expires_at: datetime
    warning: str | None = None
    unconfirmed: bool = False


class Notice(_Response):
    reason: str
    at: datetime | None


class Node(_Response):
    id: str
    label: str
    provider: str
    state: str
    reason: str
    lease: str | None
    tenant: str | None
    instance_id: str | None
    instance_state: str | None = None
    image: str | None
    zone: str | None
    host: str | None
    connection: Connection | None
    variant: str | None = None
    price: float | None = None
    cost: dict[str, float]
    notice: Notice | None = None
    hold: Hold | None
    created_at: datetime


class Console(_Response):
    text: str
    kept: bool


class Credential(_Response):
    type: str
    content: str = field(repr=False)
    expires_at: datetime


class Job(_Response):
    id: str
    state: str
    reason: str
    status: int | None
    reclaimed: bool = False
    program: str
    node: str
    lease: str | None
    label: str
    provider: str
    tenant: str | None
    created_by: str
    metadata: dict[str, str]
    detached: bool
    durable: bool
    timeout_seconds: float | None
    created_at: datetime
    started_at: datetime | None
    ended_at: datetime | None


class LogChunk(_Response):
    stream: str
    offset: int
    data: str = field(repr=False)


class JobLog(_Response):
    chunks: list[LogChunk]
    finished: bool
    kept: bool


class Lease(_Response):
    id: str
    name: str | None = None
    state: str
    reason: str
    expires_at: datetime | None
    nodes: list[Node]
    lost_nodes: list[str] = field(default_factory=list)
    unconfirmed: bool = False
    requested: dict[str, int]
    host: str | None
    tenant: str
    created_by: str | None
    priority: int
    ttl_seconds: float
    key: str | None
    metadata: dict[str, str]
    created_at: datetime
    ended_at: datetime | None


class Usage(_Response):
    limit: float | None
    provider_limit: float | None
    ours: float
    leaked: float
    foreign: float
    free: float | None


class ProviderLabel(_Response):
    cost: dict[str, float] | None
    quota: dict[str, Usage]
    reason: str | None
    last_failure: str | None = None


class Provider(_Response):
    name: str
    driver: str | None
    priority: int
    state: str
    healthy: bool
    reason: str | None
    nodes: int
    leaks: int
    strays: int
    quota: dict[str, Usage]
    quota_error: str | None
    labels: dict[str, ProviderLabel]


class Alarm(_Response):
    code: str
    subject: str
    message: str
    since: datetime


class WarmPool(_Response):
    label: str
    size: int
    ready: int
    launching: int
    reason: str


class Status(_Response):
    version: str
    installation: str
    queue_depth: int
    leases: dict[str, int]
    nodes: dict[str, int]
    providers: list[Provider]
    warm_pools: list[WarmPool] = field(default_factory=list)
    alarms: list[Alarm]


class Event(_Response):
    id: int
    time: datetime
    kind: str
    message: str
    lease: str | None
    node: str | None
    provider: str | None
    label: str | None
    tenant: str | None
    actor: str | None
    details: dict[str, str | float]


class Explanation(_Response):
    id: str
    summary: str
    details: list[str]
    events: list[Event]


class Leftover(_Response):
    installation: str
    node: str
    kind: str
    id: str


class Purge(_Response):
    dry_run: bool
    done: bool
    items: list[Leftover]


class WorkflowJob(_Response):
    name: str | None
    repository: str | None
    url: str | None
    result: str | None


class Runner(_Response):
    name: str
    state: str
    reason: str
    lease: str
    node: str | None
    job: str | None
    workflow_job: WorkflowJob | None
    created_at: datetime


class RunnerPool(_Response):
    name: str
    forge: str
    url: str
    label: str | None
    tenant: str
    state: str
    reason: str | None
    demand: int | None
    max: int
    min_idle: int
    runners: list[Runner]


class ClusterHost(_Response):
    name: str | None
    id: str | None
    instance_id: str | None
    addresses: list[str]
    node: str | None
    lease: str | None
    state: str
    workloads: int | None
    reason: str


class Cluster(_Response):
    name: str
    manager: str
    label: str | None
    min_size: int
    max_size: int
    autoscale: bool
    size: int | None
    workers: int
    shortfall: int
    changing: bool
    reason: str | None
    hosts: list[ClusterHost]


class Scaling(_Response):
    cluster: str
    size: int
    dry_run: bool
    add: int
    remove: list[str]
    shortfall: int
    hosts: list[ClusterHost]


class Upload(_Response):
    provider: str
    state: str
    reason: str
    current: bool
    checked: bool
    image_id: str | None
    sent: int


class ImageVersion(_Response):
    image: str
    version: int
    state: str
    reason: str | None
    format: str
    size: int
    created_at: datetime
    uploads: list[Upload]


class Member(_Response):
    name: str
    label: str
    state: str
    reason: str | None
    zone: str | None
    rack: str | None
    host: str | None
    moving_to: str | None
    allocation: dict[str, dict[str, Any]]
    lease: str | None
    node: Node | None


class Stack(_Response):
    name: str
    tenant: str
    provider: str
    state: str
    reason: str | None
    members: list[Member]
    spec: dict[str, Any]
    created_at: datetime


class MemberChange(_Response):
    member: str
    action: str
    label: str | None
    source: str | None
    target: str | None


class StackChange(_Response):
    stack: str
    provider: str
    dry_run: bool
    members: list[MemberChange]
    weights: dict[str, float]
    order: list[str]
    warnings: list[str]


class HostResource(_Response):
    capacity: float
    usable: float
    ours: float
    foreign: float
    free: float


class Host(_Response):
    name: str
    provider: str
    state: str
    closed: str | None
    disabled: str | None
    evacuating: bool
    obstacle: str | None
    zone: str | None
    rack: str | None
    attributes: dict[str, str]
    resources: dict[str, HostResource]
    nodes: list[str]
    members: list[str]


class Identity(_Response):
    name: str
    role: str
    tenant: str | None
    expires_at: datetime | None


class Confirmation(_Response):
    dry_run: bool
    leases: list[Lease]
    held_nodes: list[Node]


class Token(_Response):
    name: str
    role: str
    tenant: str | None
    created_at: datetime
    created_by: str
    expires_at: datetime | None
    expired: bool
    disabled: bool = False
    rotated_at: datetime | None = None
    overlap_ends_at: datetime | None = None


class NewToken(Token):
    token: str = field(repr=False)


class Tenant(_Response):
    name: str
    limits: dict[str, float]
    used: dict[str, float]
    labels: list[str] | None
    best_priority: int
    longest_lease_seconds: float | None
    stacks: bool
    share: float = 1
    waiting: int = 0
    request_rate: float | None = None
    longest_hold_seconds: float | None = None
    longest_queue_timeout_seconds: float | None = None


class LabelSource(_Response):
    provider: str
    cost: dict[str, float] | None
    price: float | None = None
    variants: list[str] = field(default_factory=list)
    image: str | None
    warm: int
    available: int | None
    reason: str | None


class Label(_Response):
    name: str
    description: str | None
    warm: int
    available: int | None
    """How many nodes could start now. None means that no limit is known."""

    providers: list[LabelSource]


class ConfigChange(_Response):
    key: str
    action: str
    old: str | None
    new: str | None


class Reload(_Response):
    dry_run: bool
    path: str
    changes: list[ConfigChange]
    effects: list[str]
    warnings: list[str]


class SignInLink(_Response):
    url: str = field(repr=False)
    """The whole link, which the client makes from the server's URL and the answer's `path`."""
    expires_at: datetime
