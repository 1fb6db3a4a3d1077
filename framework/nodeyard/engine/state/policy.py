"""The config and driver capabilities that the engine uses. Times are in seconds."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from nodeyard.sdk import Amounts
from nodeyard.util.schedule import Schedule


@dataclass(frozen=True, kw_only=True, slots=True)
class AutoReady:
    target: float
    max: int
    take_booting: bool


@dataclass(frozen=True, kw_only=True, slots=True)
class WarmPool:
    min_ready: int = 0
    schedule: Schedule | None = None
    auto_ready: AutoReady | None = None
    max_ready_age: float | None = None
    description: str | None = None

    def min_ready_at(self, wall: float) -> int:
        scheduled = self.schedule.value_at(wall) if self.schedule else None
        return self.min_ready if scheduled is None else scheduled


@dataclass(frozen=True, kw_only=True, slots=True)
class UsagePolicy:
    days: int
    max_size: float


@dataclass(frozen=True, kw_only=True, slots=True)
class ProviderLabel:
    """The settings of one label on one provider."""

    recipe: str
    limits: Amounts
    image: str | None = None
    """The image that the label boots, if Nodeyard manages it."""
    price: float | None = None


@dataclass(frozen=True, kw_only=True, slots=True)
class PlacementPolicy:
    spread: bool = False
    overcommit: Amounts = field(default_factory=dict)
    standby: float = 0.0
    heartbeats: bool = False
    suspect_after: float = 0.0
    dead_after: float = 0.0
    max_silent: float = 0.0


@dataclass(frozen=True, kw_only=True, slots=True)
class ProviderPolicy:
    """The defaults describe a provider that has nodes in the store but is not in the config."""

    driver: str = ""
    location: str = ""
    revision: int = 0
    """Changes whenever the driver is created again."""
    priority: int = 0
    limits: Amounts = field(default_factory=dict)
    labels: Mapping[str, ProviderLabel] = field(default_factory=dict)
    workers: int = 0
    launch_retries: int = 0
    launch_timeout: float = 600.0
    delete_timeout: float = 600.0
    call_timeout: float = 0.0
    listing_lag: float = 0.0
    poll_interval: float = 0.0
    idle_poll_interval: float = 0.0
    prepares: bool = False
    """Whether the driver has a prepare step that runs before the launch."""
    checks: bool = False
    """Whether there is a step or a probe between running and ready."""
    probes: bool = False
    has_own_probe: bool = False
    """Whether the driver replaces the default probe, which tells nothing of a node without SSH."""
    probes_before_lease: bool = False
    assigns: bool = False
    """Whether the driver wants to know which lease gets each node."""
    has_notices: bool = False
    has_resources: bool = False
    scales: bool = False
    drain_is_final: bool = False
    uploads: bool = False
    has_hosts: bool = False
    """Whether the driver lists hosts and Nodeyard chooses the host of each node."""
    placement: PlacementPolicy = field(default_factory=PlacementPolicy)
    migrates: bool = False
    group_types: Sequence[str] = ()
    admins_only: bool = False

    @property
    def key_wait(self) -> float:
        """How long a new node may refuse the server's default keys before it is ready without."""
        return min(60.0, self.launch_timeout / 2)


@dataclass(frozen=True, kw_only=True, slots=True)
class ClusterPolicy:
    """The defaults describe a cluster that has workers in the store but is not in the config."""

    manager: str
    label: str | None = None
    min_size: int = 0
    max_size: int = 0
    join_timeout: float = 600.0
    cordon_pause: float = 10.0
    autoscale: bool = False
    idle_time: float = 600.0
    removed: bool = False


@dataclass(frozen=True, kw_only=True, slots=True)
class ImagePolicy:
    providers: Sequence[str]
    format: str
    keep: int
    upload_timeout: float
    check: str | None
    check_timeout: float
    build: str | None
    build_timeout: float
    rebuild_age: float | None


@dataclass(frozen=True, kw_only=True, slots=True)
class RunnerPolicy:
    """The defaults describe a runner pool that is in the store but not in the config."""

    name: str
    forge: str = ""
    url: str = ""
    label: str = ""
    tenant: str = ""
    command: Sequence[str] = ()
    max: int = 0
    min_idle: int = 0
    idle_time: float = 0.0
    connect_timeout: float = 300.0
    longest_job: float = math.inf
    hold_on_failure: float | None = None
    allow_admins_only: bool = False


@dataclass(frozen=True, kw_only=True, slots=True)
class TenantPolicy:
    """The defaults describe a tenant that is not in the config."""

    limits: Amounts = field(default_factory=dict)
    labels: Sequence[str] | None = None
    best_priority: int = 100
    longest_lease: float | None = None
    stacks: bool = True
    share: float = 1.0
    request_rate: float = 200.0
    longest_hold: float = 7 * 86_400.0
    longest_queue_timeout: float | None = None


_UNLISTED = TenantPolicy()


@dataclass(frozen=True, kw_only=True, slots=True)
class Policy:
    pools: Mapping[str, WarmPool]
    providers: Mapping[str, ProviderPolicy]
    ttl: float
    queue_timeout: float
    clusters: Mapping[str, ClusterPolicy]
    images: Mapping[str, ImagePolicy]
    permanent: bool
    """False for a temporary server (a lone `nodeyard run`), which changes no cluster or image."""
    tenants: Mapping[str, TenantPolicy]
    usage: UsagePolicy
    webhooks: Sequence[str] = ()
    runners: Mapping[str, RunnerPolicy] = field(default_factory=dict)
    """By the id of the pool."""

    def tenant(self, name: str) -> TenantPolicy:
        return self.tenants.get(name, _UNLISTED)

    def omits_tenant(self, tenant: str) -> bool:
        """Return whether the config lists tenants but not this one."""
        return bool(self.tenants) and tenant not in self.tenants

    def longest_queue_timeout(self, tenant: str) -> float:
        return self.tenant(tenant).longest_queue_timeout or max(86_400.0, self.queue_timeout)

    def usual_priority(self, tenant: str) -> int:
        """Return the default priority of the tenant's leases."""
        return max(_UNLISTED.best_priority, self.tenant(tenant).best_priority)
