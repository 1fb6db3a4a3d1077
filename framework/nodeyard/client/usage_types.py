"""The responses about usage. Durations are in seconds."""

from datetime import datetime

from nodeyard.client.responses import _Response


class UsageFigures(_Response):
    leases: int
    unserved: int
    warm_share: float | None
    wait_p50: float | None
    wait_p95: float | None
    launches: int
    node_hours: float
    busy_node_hours: float
    idle_node_hours: float
    booting_node_hours: float
    held_node_hours: float
    deleting_node_hours: float
    core_hours: float
    cost: float
    idle_cost: float
    unpriced_node_hours: float


class UsageGroup(UsageFigures):
    group: dict[str, str | None]


class UsageReport(_Response):
    since: datetime
    until: datetime
    by: list[str]
    details_since: datetime | None
    items: list[UsageGroup]
    total: UsageFigures
    damaged: int


class PastNodes(_Response):
    label: str
    count: int
    provider: str | None
    cost: dict[str, float] | None
    price: float | None
    launched_at: datetime | None
    boot_time: float | None
    delete_time: float | None


class PastLease(_Response):
    id: str
    time: datetime
    tenant: str
    token: str | None
    metadata: dict[str, str]
    priority: int
    queue_timeout: float | None
    wait: float
    warm: bool
    duration: float | None
    nodes: list[PastNodes]
