"""The keys of the config file. docs/configuration.md explains each."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from nodeyard import limits
from nodeyard.sdk import ConfigPath, Duration, Limits, Options, Rate
from nodeyard.sdk.options import NOT_BOOLEAN
from nodeyard.statedir import default_state_dir
from nodeyard.text import quote

# A name becomes a tag, and this is what the strictest provider, Kubernetes, takes in one.
_NAME = re.compile(r"[A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?")
_LISTEN = re.compile(r"(?:\[([0-9A-Fa-f:.]+)\]|([A-Za-z0-9.-]{1,253})):([0-9]{1,5})")


def _check_name(name: str) -> str:
    if len(name) > limits.NAME_LENGTH or not _NAME.fullmatch(name):
        raise ValueError(
            f"{quote(name)} is not a valid name; use up to {limits.NAME_LENGTH} letters and "
            "digits, with '.', '-' or '_' between them"
        )
    return name


def split_address(address: str) -> tuple[str, int]:
    match = _LISTEN.fullmatch(address)
    if not match or int(match[3]) > 65535:
        raise ValueError(f"{quote(address)} is not HOST:PORT, such as 127.0.0.1:8642")
    return match[1] or match[2], int(match[3])


def _check_address(address: str) -> str:
    split_address(address)
    return address


_Name = Annotated[str, AfterValidator(_check_name)]
_Period = Annotated[Duration, Field(gt=0)]


class LabelSettings(Options):
    min_ready: Annotated[int, Field(ge=0, le=limits.MIN_READY), NOT_BOOLEAN] = 0
    """How many nodes to keep warm, over all providers."""
    max_ready_age: _Period | None = None
    """A warm node is replaced this long after it became ready."""


class LabelLimits(Options):
    """The one key of a provider's label that is ours and not the driver's."""

    limits: Limits = Field(default_factory=dict)
    """Our own limits, by resource."""


class ProviderSettings(Options):
    driver: str
    """The name of an installed driver."""
    priority: Annotated[int, Field(ge=0, le=limits.PRIORITY), NOT_BOOLEAN] = 100
    """Lower goes first."""
    limits: Limits = Field(default_factory=dict)
    """Our own limits, by resource."""
    options: dict[str, Any] = Field(default_factory=dict)
    """The driver's provider options."""
    labels: dict[_Name, dict[str, Any] | None] = Field(default_factory=dict)
    """The driver's options for each label that this provider makes."""
    ready_check: Literal["driver", "none"] = "driver"
    """`none` turns the readiness probe off."""
    rate: Rate | None = None
    """The most requests to the provider."""
    workers: Annotated[int, Field(ge=1, le=256), NOT_BOOLEAN] = 8
    """How many launches run at once; also how many probes, and how many deletes."""
    launch_retries: Annotated[int, Field(ge=0, le=1000), NOT_BOOLEAN] = 3
    """How often a lease tries again here after a failed launch."""
    launch_timeout: _Period = 600.0
    """From a node's first call until it is ready."""
    delete_timeout: _Period = 600.0
    """After this a node that is not gone raises an alarm."""
    call_timeout: _Period = 60.0
    """For one call to the driver."""
    poll_interval: _Period | None = None
    """The shortest time between listings while something is changing."""
    idle_poll_interval: _Period | None = None
    """The time between listings while nothing is."""


class LeaseSettings(Options):
    ttl: _Period = 3600.0
    queue_timeout: _Period = 3600.0


class Settings(Options):
    state_dir: ConfigPath = Field(default_factory=default_state_dir)
    """Holds the store, the admin token and drivers' files."""
    store: Literal["sqlite"] = "sqlite"
    listen: Annotated[str, AfterValidator(_check_address)] = "127.0.0.1:8642"
    """HOST:PORT."""
    leases: LeaseSettings = LeaseSettings()
    """The defaults for leases."""
    labels: dict[_Name, LabelSettings] = Field(default_factory=dict)
    """Warm pools."""
    providers: dict[_Name, ProviderSettings] = Field(default_factory=dict)
