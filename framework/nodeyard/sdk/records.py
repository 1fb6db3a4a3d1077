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
from nodeyard.sdk.field_docs import with_field_docs
from nodeyard.sdk.ownership import LEASE_TAG, TENANT_TAG
from nodeyard.util import limits

# With a length limit, pydantic also refuses invalid Unicode, which the store could not hold.
Id = Annotated[str, Field(min_length=1, max_length=1024)]
Text = Annotated[str, Field(max_length=65536)]
Cost = Annotated[Amounts, AfterValidator(lambda cost: checked(cost, "a cost"))]
Price = Annotated[float, Field(ge=0, le=limits.PRICE)]
Timestamp = Annotated[float, Field(ge=0, le=2**37)]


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


@with_field_docs
@dataclass(frozen=True, kw_only=True, slots=True)
class Connection:
    """How a holder reaches a node. It is stored and shown, so it holds no secret."""

    type: Id
    """The kind of connection. With `ssh`, Nodeyard probes the node and runs commands by itself."""
    address: Text | None = None
    """A host name or an IP address, once the instance has one."""
    port: int | None = None
    """The TCP port. For `ssh`, the default is 22."""
    user: Text | None = None
    """Whom to log in as."""
    host_keys: tuple[Text, ...] = ()
    """The public host keys to accept. With none, any key is accepted."""
    details: Mapping[Text, Text] = field(default_factory=dict)
    """Further facts for the holder, such as other addresses."""


@with_field_docs
@dataclass(frozen=True, kw_only=True, slots=True)
class HostGroup:
    """A set of instances that the provider must keep on one host, or on different hosts.

    The driver creates one side resource with these tags, which all members share. The framework
    deletes it when no stack needs it any more.
    """

    name: str
    """The group's name, which is never reused. It has the same form as `LaunchSpec.name`."""
    tags: Mapping[str, str]
    """The tags to put on the group's side resource."""
    type: str
    """One of `NodeLauncher.group_types`."""


@with_field_docs
@dataclass(frozen=True, kw_only=True, slots=True)
class LaunchSpec:
    """An instance to launch."""

    name: str
    """A name that is never reused, of at most 40 lower-case letters, digits and hyphens."""
    tags: Mapping[str, str]
    """The tags to put on the instance and each side resource, in the request that creates it."""
    label: str
    """The label's name in the config."""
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
    variant: str | None = None
    """The name of the variant to make, if the label has variants. With None, make the first."""


@with_field_docs
@dataclass(frozen=True, kw_only=True, slots=True)
class Variant:
    """One way to make a label's nodes, such as an instance type on the spot market."""

    name: Annotated[str, Field(min_length=1, max_length=255, pattern=r"^[^\x00-\x1f\x7f-\x9f]*$")]
    """A name that is unique within the label. It is stored with each node, and shown."""
    cost: Cost = field(default_factory=dict)
    """All the quota that one such node uses. `instances` is 1 unless given."""
    price: Price | None = None
    """What one such node costs for an hour, if that is known."""


@with_field_docs
@dataclass(frozen=True, kw_only=True, slots=True)
class Notice:
    """The provider's word that it will take an instance back, or on why one has gone."""

    instance_id: Id
    """The `id` of the instance."""
    reason: Text
    """The provider's explanation, for the holder."""
    at: Timestamp | None = None
    """When the instance will go, in seconds since the Unix epoch, if the provider says."""
    reclaimed: bool = True
    """Whether it is the provider's own doing. If false, the notice only explains a loss."""


@with_field_docs
@dataclass(frozen=True, kw_only=True, slots=True, config=ConfigDict(arbitrary_types_allowed=True))
class Instance:
    """An instance as the provider reports it, whether or not Nodeyard launched it."""

    id: Id
    """An id that the provider never reuses."""
    tags: Mapping[Text, Text]
    """All of its tags, including those of `LaunchSpec.tags` if Nodeyard launched it."""
    state: State
    """Its state at the provider."""
    connection: Connection | None = None
    """How a holder reaches it."""
    host: Text | None = None
    """The name of the host that it is on, if the provider says."""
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


@with_field_docs
@dataclass(frozen=True, kw_only=True, slots=True)
class Holder:
    """The lease that an instance is given to."""

    tenant: str
    """The name of the lease's tenant."""
    lease: str
    """The lease's id, which is never reused."""
    nodes: int
    """How many nodes the lease asks for, over all labels and providers."""

    def tags(self) -> dict[str, str]:
        """Return the tags `nodeyard-tenant` and `nodeyard-lease`, for the provider's bills."""
        return {TENANT_TAG: self.tenant, LEASE_TAG: self.lease}


@with_field_docs
@dataclass(frozen=True, kw_only=True, slots=True)
class Resource:
    """A side resource, which is created for an instance: a port, an address or a volume, say."""

    kind: Id
    """The driver's word for what it is, as in `NodeDeleter.resource_order`."""
    id: Id
    """The provider's id for it."""
    tags: Mapping[Text, Text]
    """Its tags, by which Nodeyard finds its node."""
    cost: Cost = field(default_factory=dict)
    """The quota that it uses, which is still counted if the resource leaks."""


@with_field_docs
@dataclass(frozen=True, kw_only=True, slots=True)
class Listing:
    """All of a provider's instances, split by whether they carry this provider's tags."""

    ours: tuple[Instance, ...]
    """The instances that this installation launched on this provider."""
    foreign: tuple[Instance, ...]
    """All other instances."""
    installation: str = ""
    """This installation's id, by which a driver can recognise Nodeyard's side resources."""


@with_field_docs
@dataclass(frozen=True, kw_only=True, slots=True, config=ConfigDict(hide_input_in_errors=True))
class Credential:
    """A secret that gives a holder access to one node. It is passed on, and never stored."""

    type: Id
    """The format of `content`, such as `kubeconfig`."""
    content: Annotated[str, Field(max_length=1 << 20)] = field(repr=False)
    """The secret itself."""
    expires_at: Timestamp
    """When it expires, in seconds since the Unix epoch."""
