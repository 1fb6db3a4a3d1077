"""The records that pass between the framework and a driver.

Each record validates its fields when it is created, so a driver's mistake fails in its own call.
"""

import enum
from collections.abc import Mapping
from dataclasses import field
from typing import Annotated, Any

from pydantic import AfterValidator, ConfigDict, Field
from pydantic.dataclasses import dataclass

from nodeyard.sdk.amounts import Amounts, checked
from nodeyard.sdk.errors import DriverError

# With a length limit, pydantic also refuses invalid Unicode, which the store could not hold.
Id = Annotated[str, Field(min_length=1, max_length=1024)]
Text = Annotated[str, Field(max_length=65536)]
Cost = Annotated[Amounts, AfterValidator(lambda cost: checked(cost, "a cost"))]


class State(enum.StrEnum):
    """The state of an instance at its provider."""

    STARTING = "starting"
    RUNNING = "running"
    STOPPED = "stopped"
    """It is powered off, paused or shelved. It still has its data, so its holder keeps it."""
    FAILED = "failed"
    DELETING = "deleting"
    UNKNOWN = "unknown"
    """Its host is unreachable. Nodeyard neither leases the node out nor treats it as deleted."""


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
    """A set of instances that the provider must keep on one host, or on different hosts.

    The driver creates one side resource with these tags, which all members share. The framework
    deletes it when no stack needs it any more.
    """

    name: str
    """The group's name, which is never reused. It has the same form as `LaunchSpec.name`."""
    tags: Mapping[str, str]
    type: str
    """One of `NodeLauncher.group_types`."""


@dataclass(frozen=True, kw_only=True, slots=True)
class LaunchSpec:
    """An instance to launch."""

    name: str
    """A name that is never reused, of at most 40 lower-case letters, digits and hyphens."""
    tags: Mapping[str, str]
    """The tags to put on the instance and each side resource, in the request that creates it."""
    label: str
    options: Any
    """The label's options, as the driver's `label_options` model."""
    zone: str | None = None
    """The zone to launch in. It is one of `NodeLauncher.zones`, if that returns any."""
    image_id: str | None = None
    """The provider's id of the image to boot, if Nodeyard uploads the label's `image`."""
    host: str | None = None
    """The name of the host to put it on, if the provider's `HostInventory` is in use."""
    allocation: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """What each resource plugin allocated to the instance on that host, such as pinned cores."""
    group: HostGroup | None = None
    """The group to launch in. It is set only if the provider's `HostInventory` is not in use."""


@dataclass(frozen=True, kw_only=True, slots=True, config=ConfigDict(arbitrary_types_allowed=True))
class Instance:
    """An instance as the provider reports it, whether or not Nodeyard launched it."""

    id: Id
    """An id that the provider never reuses."""
    tags: Mapping[Text, Text]
    state: State
    connection: Connection | None = None
    host: Text | None = None
    addresses: tuple[Text, ...] = ()
    """Addresses other than the connection's, by which a cluster may know the instance."""
    cost: Cost = field(default_factory=dict)
    """The quota that it uses. `instances` is 1 unless given."""
    incarnation: Text | None = None
    """A value that changes if the provider replaces the instance. The node then counts as lost."""
    error: DriverError | None = None
    """Why it failed, or why it is still starting."""
    moving: bool = False
    """Whether it is on its way to another host."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Holder:
    """The lease that an instance is given to."""

    tenant: str
    lease: str
    """The lease's id, which is never reused."""
    nodes: int
    """How many nodes the lease asks for, over all labels and providers."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Resource:
    """A side resource, which is created for an instance: a port, an address or a volume, say."""

    kind: Id
    id: Id
    tags: Mapping[Text, Text]
    cost: Cost = field(default_factory=dict)
    """The quota that it uses, which is still counted if the resource leaks."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Listing:
    """All of a provider's instances, split by whether they carry this provider's tags."""

    ours: tuple[Instance, ...]
    foreign: tuple[Instance, ...]
    installation: str = ""
    """This installation's id, by which a driver can recognise Nodeyard's side resources."""


@dataclass(frozen=True, kw_only=True, slots=True, config=ConfigDict(hide_input_in_errors=True))
class Credential:
    """A secret that gives a holder access to one node. It is passed on, and never stored."""

    type: Id
    """The format of `content`, such as `kubeconfig`."""
    content: Annotated[str, Field(max_length=1 << 20)] = field(repr=False)
    expires_at: Annotated[float, Field(ge=0, le=2**37)]
    """When it expires, in seconds since the Unix epoch."""
