"""What the engine needs to know of the config and the drivers. Times are in seconds."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from nodeyard.sdk import Amounts


@dataclass(frozen=True, kw_only=True, slots=True)
class WarmPool:
    min_ready: int = 0
    max_ready_age: float | None = None


@dataclass(frozen=True, kw_only=True, slots=True)
class ProviderLabel:
    """How one provider makes one label."""

    recipe: str
    limits: Amounts


@dataclass(frozen=True, kw_only=True, slots=True)
class ProviderPolicy:
    """The defaults describe a provider that has nodes in the store but is not in the config."""

    driver: str = ""
    location: str = ""
    revision: int = 0
    """Changes whenever the driver is made anew."""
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
    """Whether there is a step before the launch."""
    checks: bool = False
    """Whether there is a step or a probe between running and ready."""
    has_resources: bool = False


@dataclass(frozen=True, kw_only=True, slots=True)
class Policy:
    pools: Mapping[str, WarmPool]
    providers: Mapping[str, ProviderPolicy]
    ttl: float
    queue_timeout: float
