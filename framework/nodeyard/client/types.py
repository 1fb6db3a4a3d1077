"""The server's answers. docs/api.md explains the fields."""

from dataclasses import field
from datetime import datetime
from typing import Any

from nodeyard.client.answers import _Answer, answer


@answer
class Connection(_Answer):
    type: str
    address: str | None
    port: int | None
    user: str | None
    host_keys: list[str]
    details: dict[str, str]


@answer
class Hold(_Answer):
    reason: str
    ttl_seconds: float
    expires_at: datetime


@answer
class Node(_Answer):
    id: str
    label: str
    provider: str
    state: str
    reason: str
    lease: str | None
    tenant: str | None
    instance_id: str | None
    image: str | None
    zone: str | None
    host: str | None
    connection: Connection | None
    cost: dict[str, float]
    hold: Hold | None
    created_at: datetime


@answer
class Console(_Answer):
    text: str
    kept: bool


@answer
class Credential(_Answer):
    type: str
    content: str = field(repr=False)
    expires_at: datetime


@answer
class Lease(_Answer):
    id: str
    state: str
    reason: str
    expires_at: datetime | None
    nodes: list[Node]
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


@answer
class Usage(_Answer):
    limit: float | None
    provider_limit: float | None
    ours: float
    leaked: float
    foreign: float
    free: float | None


@answer
class ProviderLabel(_Answer):
    cost: dict[str, float] | None
    quota: dict[str, Usage]
    reason: str | None


@answer
class Provider(_Answer):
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


@answer
class Alarm(_Answer):
    code: str
    subject: str
    message: str
    since: datetime


@answer
class Status(_Answer):
    version: str
    installation: str
    queue_depth: int
    leases: dict[str, int]
    nodes: dict[str, int]
    providers: list[Provider]
    alarms: list[Alarm]


@answer
class Event(_Answer):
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


@answer
class Explanation(_Answer):
    id: str
    summary: str
    details: list[str]
    events: list[Event]


@answer
class Leftover(_Answer):
    installation: str
    node: str
    kind: str
    id: str


@answer
class Purge(_Answer):
    dry_run: bool
    done: bool
    items: list[Leftover]


@answer
class ClusterHost(_Answer):
    name: str | None
    id: str | None
    instance_id: str | None
    addresses: list[str]
    node: str | None
    lease: str | None
    state: str
    workloads: int | None
    reason: str


@answer
class Cluster(_Answer):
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


@answer
class Scaling(_Answer):
    cluster: str
    size: int
    dry_run: bool
    add: int
    remove: list[str]
    shortfall: int
    hosts: list[ClusterHost]


@answer
class Upload(_Answer):
    provider: str
    state: str
    reason: str
    current: bool
    image_id: str | None
    sent: int


@answer
class ImageVersion(_Answer):
    image: str
    version: int
    state: str
    reason: str | None
    format: str
    size: int
    created_at: datetime
    uploads: list[Upload]


@answer
class Member(_Answer):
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


@answer
class Stack(_Answer):
    name: str
    tenant: str
    provider: str
    state: str
    reason: str | None
    members: list[Member]
    spec: dict[str, Any]
    created_at: datetime


@answer
class MemberChange(_Answer):
    member: str
    action: str
    label: str | None
    source: str | None
    target: str | None


@answer
class StackChange(_Answer):
    stack: str
    provider: str
    dry_run: bool
    members: list[MemberChange]
    weights: dict[str, float]
    order: list[str]
    warnings: list[str]


@answer
class HostResource(_Answer):
    capacity: float
    usable: float
    ours: float
    foreign: float
    free: float


@answer
class Host(_Answer):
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


@answer
class Identity(_Answer):
    name: str
    role: str
    tenant: str | None
    expires_at: datetime | None


@answer
class Token(_Answer):
    name: str
    role: str
    tenant: str | None
    created_at: datetime
    created_by: str
    expires_at: datetime | None
    expired: bool


@answer
class NewToken(Token):
    token: str = field(repr=False)


@answer
class Tenant(_Answer):
    name: str
    limits: dict[str, float]
    used: dict[str, float]
    labels: list[str] | None
    best_priority: int
    longest_lease_seconds: float | None
    stacks: bool


@answer
class SignInLink(_Answer):
    url: str = field(repr=False)
    """The whole link, which the client makes from the server's URL and the answer's `path`."""
    expires_at: datetime
