"""What the driver stores about hosts and VMs, and what a host reports about them."""

import enum
import hashlib
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from nodeyard.sdk import Connection

NAME = r"^[a-z0-9][a-z0-9-]{0,62}$"
LOOPBACK = "127.0.0.1"


def digest(*parts: object) -> str:
    """Return a file name that changes when any of the parts does."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


class Location(BaseModel, frozen=True):
    """Where a host keeps its VMs."""

    name: str
    connection: Connection | None = None
    """None for the server's own machine."""
    directory: str | None = None
    """None for the state directory, which may be moved."""

    @property
    def id(self) -> str:
        """The host's identity, which survives a change of its name or its keys."""
        link = self.connection
        return digest(link and (link.address, link.port, link.user), self.directory)


class VM(BaseModel, frozen=True):
    """The record that a VM's directory holds from its launch until it is deleted."""

    name: Annotated[str, Field(pattern=NAME)]
    tags: dict[str, str]
    cost: dict[str, float]
    accelerator: str
    network: Literal["nat", "isolated", "bridge"]
    user: str
    address: str
    port: int
    boot_key: str
    """The public host key that cloud-init installs."""
    own_key: str | None = None
    """The public host key that replaces it when the VM is customized."""
    snapshot: str | None = None
    """The key of the snapshot that the VM resumes from, or else is to be saved as."""

    @property
    def lease_address(self) -> str:
        """The VM's address on its lease's network. Like the port, it is unique on the host."""
        return f"10.214.{self.port >> 8}.{self.port & 0xFF}"


class Flag(enum.StrEnum):
    """What has happened to a VM. Most flags are empty files in its directory."""

    LAUNCHED = "launched"
    RUNNING = "running"
    BOOTED = "booted"
    """Its guest has printed something, so QEMU did start."""
    FORWARDED = "forwarded"
    """Its SSH port leads into its network namespace."""
    RESUMED = "resumed"
    CUSTOMIZED = "customized"
    """It has its own identity, and no longer that of a snapshot."""
    SAVING = "saving"
    """Saving it as a snapshot has begun."""
    SAVED = "saved"
    """It has been saved as a snapshot, or need not be."""


class Status(BaseModel, frozen=True):
    vm: VM
    flags: frozenset[Flag]
    log: str = ""
    """The last lines that QEMU wrote, if it has ended."""


class Hardware(BaseModel, frozen=True):
    cores: int
    memory: int
    accelerator: Literal["kvm", "tcg"]
    version: str
    """What a snapshot depends on: QEMU's version, the kernel's and the processor."""
    problem: str
    """Why the host cannot run VMs, or empty if it can."""


class Survey(BaseModel, frozen=True):
    """A host's last answer. The server stores it, to report the VMs of a host that has died."""

    location: Location
    hardware: Hardware | None = None
    disk: int = 0
    """The free space, plus what the VMs' disks already take."""
    vms: dict[str, Status] = Field(default_factory=dict)
    busy_ports: frozenset[int] = Field(default=frozenset(), exclude=True)
