"""The fake driver's keys in the config."""

from typing import Annotated, Any

from pydantic import Field

from nodeyard.sdk import ConfigPath, Duration, Limits, Options, Size

_Chance = Annotated[float, Field(ge=0, le=1)]
_Name = Annotated[str, Field(min_length=1, max_length=64)]
_Cores = Annotated[float, Field(gt=0, le=1e6)]
_Price = Annotated[float, Field(ge=0, le=1e9)]


class Faults(Options):
    """The chance of each fault, from 0 to 1."""

    launch_error: _Chance = 0
    no_capacity: _Chance = 0
    boot_failure: _Chance = 0
    never_ready: _Chance = 0
    lost_reply: _Chance = 0
    ignored_delete: _Chance = 0
    failed_listing: _Chance = 0
    partial_listing: _Chance = 0
    rate_limit: _Chance = 0
    launch_rate_limit: _Chance = 0
    never_joins: _Chance = 0
    segment_error: _Chance = 0
    corrupt_segment: _Chance = 0
    wrong_host: _Chance = 0
    failed_migration: _Chance = 0


class FakeHost(Options):
    rack: _Name | None = None
    zone: _Name | None = None
    capacity: Limits = Field(default_factory=dict)
    usage: Limits = Field(default_factory=dict)
    overcommit: dict[str, Annotated[float, Field(gt=0, le=1000)]] = Field(default_factory=dict)
    attributes: dict[str, str] = Field(default_factory=dict)
    labels: frozenset[str] | None = None
    cordoned: bool = False
    resources: dict[_Name, dict[str, dict[str, Any]]] = Field(default_factory=dict)


class Behaviour(Options):
    """How the cloud acts. With the defaults it is instant, boundless and faultless."""

    boot_time: Duration = 0
    delete_time: Duration = 0
    join_time: Duration = 0
    migration_time: Duration = 0
    call_time: Duration = 0
    listing_lag: Duration = 0
    retry_after: Duration = 5
    quota: Limits = Field(default_factory=dict)
    foreign: Limits = Field(default_factory=dict)
    zones: dict[str, Limits] = Field(default_factory=dict)
    stock: dict[_Name, Annotated[int, Field(ge=0)]] = Field(default_factory=dict)
    hosts: dict[_Name, FakeHost] = Field(default_factory=dict)
    live_migration: bool = True
    reports_quota: bool = True
    late_quota_check: bool = False
    ignores_filters: bool = False
    needs_publishing: bool = False
    faults: Faults = Faults()


class FakeOptions(Behaviour):
    directory: ConfigPath | None = None
    seed: int = 0
    inventory: bool = True
    probe_before_lease: bool = False
    tag_holders: bool = False
    segment_size: Annotated[Size, Field(gt=0)] = 8 << 20


class FakeVariant(Options):
    """What is not given is as in the label."""

    cores: _Cores | None = None
    memory: Size | None = None
    resources: Limits | None = None
    list_price: _Price | None = None


class FakeLabel(Options):
    cores: _Cores = 1
    memory: Size = 1 << 30
    resources: Limits = Field(default_factory=dict)
    requests: dict[str, Any] = Field(default_factory=dict)
    ports: Annotated[int, Field(ge=0, le=16)] = 0
    volume: Size = 0
    address: bool = False
    image: str | None = None
    joins: bool = False
    list_price: _Price | None = None
    variants: dict[_Name, FakeVariant] = Field(default_factory=dict)
