"""The QEMU driver's keys in the config."""

import re
from ipaddress import IPv4Address
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    TypeAdapter,
    ValidationInfo,
    model_validator,
)

from nodeyard.sdk import SSH, Amounts, ConfigPath, Connection, HostKeys, Options, Size, UserData
from nodeyard_qemu.records import Location

MIB, GIB = 1 << 20, 1 << 30
MOST_HOSTS = 200
LOCAL_HOST = "localhost"

# In user data, these keys would override what the driver tells cloud-init.
_RESERVED_KEY = re.compile(rb"^(ssh_keys|vendor_data|user)[ \t]*:", re.MULTILINE)


def _reachable(address: IPv4Address) -> IPv4Address:
    if address.is_unspecified or address.is_multicast:
        raise ValueError("give one of the host's own addresses, since holders connect to it")
    return address


def _whole_mebibytes(size: int) -> int:
    return -(-size // MIB) * MIB


_Text = Annotated[str, Field(min_length=1, max_length=253)]
_HostName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,252}$")]
_Address = Annotated[IPv4Address, AfterValidator(_reachable)]


class HostOptions(Options):
    address: str | None = None
    """A host name or an IP address. The host's name by default."""
    port: Annotated[int, Field(ge=1, le=65535)] = 22
    user: str | None = None
    """The provider's `user` by default."""
    host_keys: HostKeys
    """Its public host keys, as `ssh-keyscan` prints them. No other is accepted."""
    directory: Annotated[str, Field(pattern=r"^[^\x00-\x1f]{1,1000}$")] = ".nodeyard-qemu"
    """Where its VMs are kept, relative to the user's home."""
    ssh_address: _Address | None = None
    """The host's address at which its VMs accept SSH. By default they accept it on loopback."""
    rack: _Text | None = None
    zone: _Text | None = None
    attributes: dict[_Text, _Text] = Field(default_factory=dict, max_length=1000)
    """What a stack can ask its hosts to have."""


class QemuOptions(Options):
    network: Literal["nat", "isolated"] = "nat"
    """With `nat`, guests reach the outside through their host. With `isolated`, they do not."""
    bridge: Annotated[str, Field(pattern=r"^[A-Za-z0-9_.-]{1,15}$")] | None = None
    """A bridge on each host, which guests join in place of the `network`."""
    reserved_memory: Size = GIB
    """How much of each host's memory is not given to guests."""
    directory: ConfigPath | None = None
    """Where this machine's VMs are kept. By default, in the state directory."""
    ssh_address: _Address | None = None
    """This machine's address at which its VMs accept SSH. By default they accept it on loopback."""
    hosts: (
        Annotated[dict[_HostName, HostOptions], Field(min_length=1, max_length=MOST_HOSTS)] | None
    ) = None
    """The machines that run the VMs. By default, only the server's own machine does."""
    user: str | None = None
    """Whom to log in to the hosts as. The server's own user by default."""
    identity_file: ConfigPath | None = None
    """The server's private key for hosts and guests. Without `hosts`, it can make its own."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.bridge and "network" in self.model_fields_set:
            raise ValueError(
                "give either `network` or `bridge`: a bridge decides what guests reach"
            )
        if self.hosts and not self.identity_file:
            raise ValueError("`hosts` needs an `identity-file`, with which the server logs in")
        if self.hosts and (self.directory or self.ssh_address):
            raise ValueError("with `hosts`, give `directory` and `ssh-address` for each host")
        names: dict[str, str] = {}
        for location in self.locations():
            if location.connection:
                SSH(location.connection)
            if (twin := names.setdefault(location.id, location.name)) != location.name:
                raise ValueError(f"hosts {twin} and {location.name} are the same")
        return self

    def locations(self) -> list[Location]:
        if self.hosts is None:
            return [Location(name=LOCAL_HOST, directory=self.directory and str(self.directory))]
        return [
            Location(
                name=name,
                directory=host.directory.removeprefix("~/"),
                connection=Connection(
                    type="ssh",
                    address=host.address or name,
                    port=host.port,
                    user=host.user or self.user,
                    host_keys=tuple(host.host_keys),
                ),
            )
            for name, host in self.hosts.items()
        ]

    def ssh_address_of(self, host: str) -> str | None:
        address = self.hosts[host].ssh_address if self.hosts else self.ssh_address
        return str(address) if address else None


class QemuLabel(Options):
    image: Annotated[str, Field(min_length=1, max_length=4096)]
    """The path of a cloud image on the server's machine, or the name of one of the `images`."""
    cores: Annotated[int, Field(ge=1, le=255)] = 1
    memory: Annotated[Size, Field(ge=64 * MIB), AfterValidator(_whole_mebibytes)] = GIB
    disk: Annotated[Size, Field(ge=MIB), AfterValidator(_whole_mebibytes)] = 10 * GIB
    """The size of the disk as the guest sees it. On the host, it grows as the guest writes."""
    user: Annotated[str, Field(pattern=r"^[a-z_][a-z0-9_.-]{0,31}$")] = "nodeyard"
    """Whom to log in as. cloud-init creates the account."""
    user_data: UserData | None = None
    """What cloud-init does at the first boot."""
    snapshot: bool | None = None
    """Whether nodes resume from a snapshot. By default they do, unless there is `user-data`."""

    _path: Path

    @model_validator(mode="after")
    def _check(self, info: ValidationInfo) -> Self:
        # `image` stays text, since only the server knows whether it names one of the `images`.
        self._path = TypeAdapter(ConfigPath).validate_python(self.image, context=info.context)
        content = self.user_data.get_secret_value() if self.user_data else b""
        if content.startswith(b"#cloud-config") and (found := _RESERVED_KEY.search(content)):
            raise ValueError(
                f"the user-data sets `{found[1].decode()}`, which would undo the login and the "
                "host key that Nodeyard gives each VM; remove it, and use the label's `user`"
            )
        return self

    @property
    def path(self) -> Path:
        return self._path

    @property
    def uses_snapshot(self) -> bool:
        # User data may give a machine an identity, which its copies would then share.
        return self.user_data is None if self.snapshot is None else self.snapshot

    @property
    def cost(self) -> Amounts:
        return {"cores": self.cores, "memory": self.memory, "disk": self.disk}
