"""The keys of the config file. docs/reference/configuration.md explains each."""

import ipaddress
import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema, model_validator

from nodeyard.config.labels import LabelSettings
from nodeyard.config.runners import RunnerSettings
from nodeyard.config.values import Percentage, Period
from nodeyard.config.webhooks import WebhookSettings
from nodeyard.sdk import ConfigPath, Limits, Options, Rate, Secret, Size
from nodeyard.sdk.options import NOT_BOOLEAN
from nodeyard.util import limits
from nodeyard.util.state_files import default_state_dir
from nodeyard.util.text import quote
from nodeyard.util.units import parse_duration

# Names become provider tags, so they follow the strictest provider's rule, that of Kubernetes.
_NAME = re.compile(r"[A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?")
_LISTEN = re.compile(r"(?:\[([0-9A-Fa-f:.]+)\]|([A-Za-z0-9.-]{1,253})):([0-9]{1,5})")


def check_name(name: str) -> str:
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


def is_loopback(address: str) -> bool:
    host = split_address(address)[0]
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host.lower() == "localhost"


def check_store(store: str) -> str:
    if store == "sqlite":
        return store
    if match := re.fullmatch(r"etcd://([^/@]{1,2000})(/[A-Za-z0-9._-]{1,100}){1,10}/?", store):
        with suppress(ValueError):
            for address in match[1].split(","):
                split_address(address)
            return store
    # No part of the text is quoted, since people put passwords in URLs.
    raise ValueError(
        "the store is sqlite or etcd://HOST:PORT[,HOST:PORT…]/PREFIX; a login goes under `etcd`"
    )


def _read_days(value: object) -> float:
    if (seconds := parse_duration(value, limits.USAGE_SECONDS)) < 86_400:
        raise ValueError("must be at least 1d")
    return seconds


def _without_repeats(names: list[str]) -> list[str]:
    return list(dict.fromkeys(names))


_Size = Annotated[int, Field(ge=0, le=limits.CLUSTER_SIZE), NOT_BOOLEAN]
_Priority = Annotated[int, Field(ge=0, le=limits.PRIORITY), NOT_BOOLEAN]
_Weight = Annotated[float, Field(ge=0.001, le=limits.SHARE), NOT_BOOLEAN]
_Price = Annotated[float, Field(ge=0, le=limits.PRICE), NOT_BOOLEAN]
_Command = Annotated[
    str, Field(min_length=1, max_length=limits.COMMAND_LENGTH, pattern=r"^[^\x00]*$")
]
_Name = Annotated[str, AfterValidator(check_name)]


class ProviderLabelSettings(Options):
    """The keys of a provider's label that Nodeyard reads itself. The driver reads the others."""

    limits: Limits = Field(default_factory=dict)
    """Our own limits, by resource."""
    ready_command: _Command | None = None
    """A shell command that must exit with 0 on a new node before the node is ready."""
    price: _Price | None = None
    """What one node costs for an hour. It replaces any price that the driver reports."""


class PlacementSettings(Options):
    strategy: Literal["pack", "spread"] = "spread"
    """How hosts are chosen for leases and warm pools. A stack has a strategy of its own."""
    overcommit: dict[str, Annotated[float, Field(gt=0, le=1000), NOT_BOOLEAN]] = Field(
        default_factory=dict
    )
    """A ratio for each resource. If the provider has one too, the lower counts."""
    standby: Annotated[Percentage, Field(lt=1)] = 0.0
    """The share of each host that is kept free."""
    liveness: Literal["driver", "heartbeat"] = "driver"
    """With `heartbeat`, a host must also post to the API to count as alive."""
    suspect_after: Period = 30.0
    """A host that sends no heartbeat for this long gets nothing new."""
    dead_after: Period = 300.0
    """A stack's member is replaced once its host has been suspect, or it has failed, so long."""
    max_silent: Percentage = 0.4
    """While a larger share of the hosts is suspect, none is taken for dead."""


class ProviderSettings(Options):
    driver: str
    """The name of an installed driver."""
    priority: _Priority = 100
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
    launch_timeout: Period = 600.0
    """From a node's first call until it is ready."""
    delete_timeout: Period = 600.0
    """After this a node that is not gone raises an alarm."""
    call_timeout: Period = 60.0
    """For one call to the driver."""
    unreachable_timeout: Period = 120.0
    """A job is lost once the server has not reached its node for this long."""
    poll_interval: Period | None = None
    """The shortest time between listings while something is changing."""
    idle_poll_interval: Period | None = None
    """The time between listings while nothing is."""
    placement: PlacementSettings = PlacementSettings()
    admins_only: bool | None = None
    """Whether users' tokens get none of its nodes. The default is the driver's."""


class TenantSettings(Options):
    limits: Limits = Field(default_factory=dict)
    """On all of its nodes together, by resource."""
    labels: list[str] | None = None
    """The labels that its users may ask for; by default, all."""
    best_priority: _Priority = 100
    """The lowest number that its users may give as a priority."""
    longest_lease: Period | None = None
    """Its leases end this long after they became active, however they are renewed."""
    stacks: bool | None = None
    """Whether its users may apply stacks. By default they may, unless it has a longest lease."""

    share: _Weight = 1.0
    """Its weight when tenants compete. A share of 2 gets twice as much as a share of 1."""

    request_rate: Rate = 200.0
    """The most requests from its users and viewers, on average."""

    longest_hold: Period = 7 * 86_400.0
    """Its users' holds are shortened to this."""

    longest_queue_timeout: Period | None = None
    """The most that its users may ask for; by default a day, or the server's own if longer."""


class TlsSettings(Options):
    cert: ConfigPath
    """The server's certificate, and then any intermediate ones, as PEM."""
    key: ConfigPath
    """Its private key, as PEM, with no passphrase."""


class LeaseSettings(Options):
    ttl: Period = 3600.0
    queue_timeout: Period = 3600.0


class UsageSettings(Options):
    keep: Annotated[
        float,
        BeforeValidator(_read_days),
        WithJsonSchema({"type": "string", "examples": ["400d"]}),
    ] = 400 * 86_400.0
    """How long the usage history is kept."""
    max_size: Annotated[Size, Field(le=limits.USAGE_BYTES)] = 64 << 20
    """The most of the store that each tenant's details take. Past it, old days keep only totals."""


class ClusterSettings(Options):
    manager: str
    """The provider that knows the cluster's hosts and their work."""
    label: str | None = None
    """What workers are made from. Without it, the cluster only gives advice."""
    min_size: _Size = 0
    max_size: _Size = limits.CLUSTER_SIZE
    join_timeout: Period = 600.0
    """A node that has not become a host in this time is replaced."""
    cordon_pause: Period = 10.0
    """How long a cordoned host must stay empty before it is deleted."""
    autoscale: bool = False
    idle_time: Period = 600.0
    """With autoscaling, an empty host goes after this long."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.min_size > self.max_size:
            raise ValueError("min-size is above max-size")
        if self.autoscale and not (self.label and "max_size" in self.model_fields_set):
            raise ValueError("autoscale needs a label and a max-size")
        return self


class ImageSettings(Options):
    providers: Annotated[list[str], Field(min_length=1), AfterValidator(_without_repeats)]
    """Where its versions go."""
    format: Literal["qcow2", "raw", "vmdk", "vhd", "vhdx", "vdi", "iso"] = "qcow2"
    keep: Annotated[int, Field(ge=1, le=limits.VERSIONS_KEPT), NOT_BOOLEAN] = 2
    """How many good versions stay on each provider."""
    upload_timeout: Period = 7200.0
    check: _Command | None = None
    """A shell command that must succeed on a node of each new version."""
    check_timeout: Period = 600.0
    build: _Command | None = None
    """A shell command that writes a new version to $NODEYARD_OUTPUT."""
    build_timeout: Period = 14_400.0
    rebuild_age: Period | None = None
    """A build starts this long after the newest version was begun."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.rebuild_age and not self.build:
            raise ValueError("rebuild-age needs a build command")
        return self


class EtcdSettings(Options):
    tls: bool = False
    """Implied by `ca` or `cert`."""
    ca: ConfigPath | None = None
    """The authority that signed etcd's certificates."""
    cert: ConfigPath | None = None
    """Our client certificate."""
    key: ConfigPath | None = None
    user: str | None = None
    password: Secret | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if bool(self.cert) != bool(self.key):
            raise ValueError("cert and key go together")
        if bool(self.user) != bool(self.password):
            raise ValueError("user and password go together")
        return self

    def plain(self) -> tuple[bool, Path | None, Path | None, Path | None, str | None, str | None]:
        password = self.password.get_secret_value() if self.password else None
        tls = bool(self.tls or self.ca or self.cert)
        return tls, self.ca, self.cert, self.key, self.user, password


class Settings(Options):
    state_dir: ConfigPath = Field(default_factory=default_state_dir)
    """Holds the store, the admin token and drivers' files."""
    store: Annotated[str, AfterValidator(check_store)] = "sqlite"
    """`sqlite`, or etcd://HOST:PORT[,HOST:PORT…]/PREFIX."""
    etcd: EtcdSettings = EtcdSettings()
    """TLS and the login for etcd."""
    listen: Annotated[str, AfterValidator(_check_address)] = "127.0.0.1:8642"
    """HOST:PORT."""
    tls: TlsSettings | None = None
    """Serve HTTPS."""
    allow_plain_http: bool = False
    """Listen beyond loopback without `tls`, as behind a proxy that adds it."""
    leases: LeaseSettings = LeaseSettings()
    """The defaults for leases."""
    usage: UsageSettings = UsageSettings()
    """The bounds of the history behind `nodeyard usage`."""
    labels: dict[_Name, LabelSettings] = Field(default_factory=dict)
    """Warm pools, and the labels' descriptions."""
    providers: dict[_Name, ProviderSettings] = Field(default_factory=dict)
    clusters: dict[_Name, ClusterSettings] = Field(default_factory=dict)
    images: dict[_Name, ImageSettings] = Field(default_factory=dict)
    tenants: dict[_Name, TenantSettings] = Field(default_factory=dict)
    """Once any is listed, users of the others get no new nodes."""

    runners: Annotated[dict[_Name, RunnerSettings], Field(max_length=limits.RUNNER_POOLS)] = Field(
        default_factory=dict
    )
    """The runner pools. Workflows put a pool's name in `runs-on`."""

    log_format: Literal["text", "json"] = "text"
    """With `json`, each line of the server's log is a JSON object."""

    webhooks: Annotated[dict[_Name, WebhookSettings], Field(max_length=limits.WEBHOOKS)] = Field(
        default_factory=dict
    )
    """Where events and alarms are posted."""
