"""The server's answers. docs/api.md explains the fields."""

import dataclasses
import types
import typing
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any


@dataclass(frozen=True, kw_only=True)
class _Answer:
    json: dict[str, Any] = field(repr=False, compare=False)
    """The answer as it came, with any fields that a newer server has added."""


T = typing.TypeVar("T", bound=_Answer)


def parse(kind: type[T], data: dict[str, Any]) -> T:
    fields = (each for each in dataclasses.fields(kind) if each.name != "json")
    values = {each.name: _convert(data.get(each.name), each.type) for each in fields}
    return kind(json=data, **values)


def _convert(value: Any, hint: Any) -> Any:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if value is None or hint is Any:
        return value
    if origin is types.UnionType:
        return _convert(value, arguments[0])
    if origin is list:
        return [_convert(item, arguments[0]) for item in value]
    if origin is dict:
        return {key: _convert(item, arguments[1]) for key, item in value.items()}
    if hint is datetime:
        return datetime.fromisoformat(value)
    return parse(hint, value) if issubclass(hint, _Answer) else value


@dataclass(frozen=True, kw_only=True)
class Connection(_Answer):
    type: str
    address: str | None
    port: int | None
    user: str | None
    host_keys: list[str]
    details: dict[str, str]


@dataclass(frozen=True, kw_only=True)
class Hold(_Answer):
    reason: str
    expires_at: datetime


@dataclass(frozen=True, kw_only=True)
class Node(_Answer):
    id: str
    label: str
    provider: str
    state: str
    reason: str
    lease: str | None
    instance_id: str | None
    image: str | None
    zone: str | None
    host: str | None
    connection: Connection | None
    cost: dict[str, float]
    hold: Hold | None
    created_at: datetime


@dataclass(frozen=True, kw_only=True)
class Console(_Answer):
    text: str
    kept: bool


@dataclass(frozen=True, kw_only=True)
class Credential(_Answer):
    type: str
    content: str = field(repr=False)
    expires_at: datetime


@dataclass(frozen=True, kw_only=True)
class Lease(_Answer):
    id: str
    state: str
    reason: str
    expires_at: datetime | None
    nodes: list[Node]
    requested: dict[str, int]
    host: str | None
    tenant: str
    priority: int
    ttl_seconds: float
    key: str | None
    metadata: dict[str, str]
    created_at: datetime
    ended_at: datetime | None


@dataclass(frozen=True, kw_only=True)
class Usage(_Answer):
    limit: float | None
    provider_limit: float | None
    ours: float
    leaked: float
    foreign: float
    free: float | None


@dataclass(frozen=True, kw_only=True)
class ProviderLabel(_Answer):
    cost: dict[str, float] | None
    quota: dict[str, Usage]
    reason: str | None


@dataclass(frozen=True, kw_only=True)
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


@dataclass(frozen=True, kw_only=True)
class Alarm(_Answer):
    code: str
    subject: str
    message: str
    since: datetime


@dataclass(frozen=True, kw_only=True)
class Status(_Answer):
    version: str
    installation: str
    queue_depth: int
    leases: dict[str, int]
    nodes: dict[str, int]
    providers: list[Provider]
    alarms: list[Alarm]


@dataclass(frozen=True, kw_only=True)
class Event(_Answer):
    id: int
    time: datetime
    kind: str
    message: str
    lease: str | None
    node: str | None
    provider: str | None
    label: str | None
    details: dict[str, str | float]


@dataclass(frozen=True, kw_only=True)
class Explanation(_Answer):
    id: str
    summary: str
    details: list[str]
    events: list[Event]


@dataclass(frozen=True, kw_only=True)
class Leftover(_Answer):
    installation: str
    node: str
    kind: str
    id: str


@dataclass(frozen=True, kw_only=True)
class Purge(_Answer):
    dry_run: bool
    done: bool
    items: list[Leftover]


@dataclass(frozen=True, kw_only=True)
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


@dataclass(frozen=True, kw_only=True)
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


@dataclass(frozen=True, kw_only=True)
class Scaling(_Answer):
    cluster: str
    size: int
    dry_run: bool
    add: int
    remove: list[str]
    shortfall: int
    hosts: list[ClusterHost]


@dataclass(frozen=True, kw_only=True)
class Upload(_Answer):
    provider: str
    state: str
    reason: str
    current: bool
    image_id: str | None
    sent: int


@dataclass(frozen=True, kw_only=True)
class ImageVersion(_Answer):
    image: str
    version: int
    state: str
    reason: str | None
    format: str
    size: int
    created_at: datetime
    uploads: list[Upload]


@dataclass(frozen=True, kw_only=True)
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


@dataclass(frozen=True, kw_only=True)
class Stack(_Answer):
    name: str
    provider: str
    state: str
    reason: str | None
    members: list[Member]
    spec: dict[str, Any]
    created_at: datetime


@dataclass(frozen=True, kw_only=True)
class MemberChange(_Answer):
    member: str
    action: str
    label: str | None
    source: str | None
    target: str | None


@dataclass(frozen=True, kw_only=True)
class StackChange(_Answer):
    stack: str
    provider: str
    dry_run: bool
    members: list[MemberChange]
    weights: dict[str, float]
    order: list[str]
    warnings: list[str]


@dataclass(frozen=True, kw_only=True)
class HostResource(_Answer):
    capacity: float
    usable: float
    ours: float
    foreign: float
    free: float


@dataclass(frozen=True, kw_only=True)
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
