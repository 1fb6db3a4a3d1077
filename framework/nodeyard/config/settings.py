"""The keys of the config file. docs/configuration.md explains each."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from nodeyard import limits
from nodeyard.sdk import ConfigPath, Duration, Limits, Options, Rate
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


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("expected a whole number")
    return value


_Name = Annotated[str, AfterValidator(_check_name)]
_Count = Annotated[int, BeforeValidator(_not_boolean), Field(ge=0)]
_Period = Annotated[Duration, Field(gt=0)]


class LabelSettings(Options):
    min_ready: Annotated[_Count, Field(le=limits.MIN_READY)] = 0
    max_ready_age: _Period | None = None


class LabelLimits(Options):
    """The one key of a provider's label that is ours and not the driver's."""

    limits: Limits = Field(default_factory=dict)


class ProviderSettings(Options):
    driver: str
    priority: Annotated[_Count, Field(le=limits.PRIORITY)] = 100
    limits: Limits = Field(default_factory=dict)
    options: dict[str, Any] = Field(default_factory=dict)
    labels: dict[_Name, dict[str, Any] | None] = Field(default_factory=dict)
    ready_check: Literal["driver", "none"] = "driver"
    rate: Rate | None = None
    workers: Annotated[_Count, Field(ge=1, le=256)] = 8
    launch_retries: Annotated[_Count, Field(le=1000)] = 3
    launch_timeout: _Period = 600.0
    delete_timeout: _Period = 600.0
    call_timeout: _Period = 60.0
    poll_interval: _Period | None = None
    idle_poll_interval: _Period | None = None


class LeaseSettings(Options):
    ttl: _Period = 3600.0
    queue_timeout: _Period = 3600.0


class Settings(Options):
    state_dir: ConfigPath = Field(default_factory=default_state_dir)
    store: Literal["sqlite"] = "sqlite"
    listen: Annotated[str, AfterValidator(_check_address)] = "127.0.0.1:8642"
    leases: LeaseSettings = LeaseSettings()
    labels: dict[_Name, LabelSettings] = Field(default_factory=dict)
    providers: dict[_Name, ProviderSettings] = Field(default_factory=dict)
