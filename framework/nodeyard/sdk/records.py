"""The facts that pass between the framework and a driver.

Records check their fields when they are made, so a driver's slip fails in the driver's own call.
"""

import enum
from collections.abc import Mapping
from dataclasses import field
from typing import Annotated, Any

from pydantic import AfterValidator, ConfigDict, Field
from pydantic.dataclasses import dataclass

from nodeyard.sdk.amounts import Amounts, checked
from nodeyard.sdk.errors import DriverError

_CONFIG = ConfigDict(arbitrary_types_allowed=True)

# A length also makes pydantic refuse text that is not valid Unicode, which no store could hold.
Id = Annotated[str, Field(min_length=1, max_length=1024)]
Text = Annotated[str, Field(max_length=65536)]
Cost = Annotated[Amounts, AfterValidator(lambda cost: checked(cost, "a cost"))]


class State(enum.StrEnum):
    """How an instance is doing."""

    STARTING = "starting"
    RUNNING = "running"
    FAILED = "failed"
    DELETING = "deleting"
    UNKNOWN = "unknown"
    """Its host cannot be reached. It is neither handed over nor taken for gone."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Connection:
    """How a holder reaches a node. It is stored and shown, so it holds no secret."""

    type: Id
    address: Text | None = None
    port: int | None = None
    user: Text | None = None
    host_keys: tuple[Text, ...] = ()
    details: Mapping[Text, Text] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True, slots=True)
class HostGroup:
    """Instances that the provider itself must keep on one host, or on different ones.

    What a driver makes for it is a side resource with these tags, shared by its members. The
    framework deletes it when no stack needs it any more.
    """

    name: str
    """The same for all of its members, and never reused. Spelled like `LaunchSpec.name`."""
    tags: Mapping[str, str]
    type: str
    """One of `NodeLauncher.group_types`."""


@dataclass(frozen=True, kw_only=True, slots=True)
class LaunchSpec:
    """What to launch."""

    name: str
    """Never reused. At most 40 lower-case letters, digits and hyphens."""
    tags: Mapping[str, str]
    """To be put on the instance and each side resource, in the call that creates it."""
    label: str
    options: Any
    """The label's options, as the driver's `label_options` model."""
    zone: str | None = None
    """Where to put it: one of `NodeLauncher.zones`, if there are any."""
    image_id: str | None = None
    """The version to boot, if the label's `image` is one that Nodeyard uploads."""
    host: str | None = None
    """The name of the host to put it on, if the provider's `HostInventory` is in use."""
    allocation: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """What each resource plugin gave it on that host."""
    group: HostGroup | None = None
    """Only without an inventory."""


@dataclass(frozen=True, kw_only=True, slots=True, config=_CONFIG)
class Instance:
    """An instance as the provider reports it, ours or not."""

    id: Id
    """Never reused by the provider."""
    tags: Mapping[Text, Text]
    state: State
    connection: Connection | None = None
    host: Text | None = None
    addresses: tuple[Text, ...] = ()
    """Any beside the connection's, by which a cluster may know it."""
    cost: Cost = field(default_factory=dict)
    """What it takes of the quota. It counts as one of `instances` without being told."""
    incarnation: Text | None = None
    """Changes when the provider silently replaces the instance; the node is then lost."""
    error: DriverError | None = None
    """Why it failed, or why it is still starting."""
    moving: bool = False
    """Whether it is on its way to another host."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Resource:
    """A side resource: a port, an address, a volume."""

    kind: Id
    id: Id
    tags: Mapping[Text, Text]
    cost: Cost = field(default_factory=dict)
    """What it takes of the quota, so that it is counted if it leaks."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Listing:
    """All of a provider's instances, split by whether they carry this provider's tags."""

    ours: tuple[Instance, ...]
    foreign: tuple[Instance, ...]
    installation: str = ""
    """Our own id, by which a driver can tell our side resources from others'."""


@dataclass(frozen=True, kw_only=True, slots=True, config=ConfigDict(hide_input_in_errors=True))
class Credential:
    """A secret that lets a holder into one node. It is passed on, and never stored."""

    type: Id
    """The format of `content`, such as `kubeconfig`."""
    content: Annotated[str, Field(max_length=1 << 20)] = field(repr=False)
    expires_at: Annotated[float, Field(ge=0, le=2**37)]
    """In seconds since the epoch."""
