"""Hosts and their work, as a driver reports them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic import SkipValidation
from pydantic.dataclasses import dataclass as checked_dataclass

from nodeyard.sdk.amounts import Amounts
from nodeyard.sdk.records import Cost, Id, Text


@checked_dataclass(frozen=True, kw_only=True, slots=True)
class Host:
    id: Id
    """Never given to another machine."""
    name: Id
    """What people call it."""
    instance_id: Text | None = None
    """The id of the machine at its own provider, if the cluster knows it."""
    addresses: tuple[Text, ...] = ()
    capacity: Cost = field(default_factory=dict)
    """What it offers to work. Use the names `cores` and `memory`, as labels do."""
    alive: bool = True
    """Whether it answers. If not, what runs on it is unknown."""
    cordoned: bool = False
    """Whether its provider has closed it to new work."""

    # The rest is for a `HostInventory`.
    usage: Cost = field(default_factory=dict)
    """What others' work takes. Take a host's own daemons off its capacity instead."""
    overcommit: Cost = field(default_factory=dict)
    """The provider's ratio for each resource that has one."""
    rack: Id | None = None
    zone: Id | None = None
    attributes: Mapping[Text, Text] = field(default_factory=dict)
    labels: frozenset[str] | None = None
    """The labels whose nodes could run on it, room aside. None is all."""
    resources: Mapping[Id, Mapping[str, Any]] = field(default_factory=dict)
    """For each resource plugin, its `capacity` and `usage`."""


@checked_dataclass(frozen=True, kw_only=True, slots=True)
class Workload:
    """A pod or a task that has not finished."""

    id: Id
    """Also shown to people, such as `namespace/name`."""
    host: Id | None
    """Its host's id; or None, if it waits because no host has room."""
    cost: Cost = field(default_factory=dict)
    ignorable: bool = False
    """Whether it belongs to its host and may end with it, as a daemon does."""
    pinned: Text | None = None
    """Why it cannot move, if it cannot."""
    # Validation would give each workload its own copy of the set.
    allowed_hosts: SkipValidation[frozenset[str] | None] = None
    """The ids of the hosts that it could run on, room and cordons aside. None is all."""

    def __post_init__(self) -> None:
        if not isinstance(self.allowed_hosts, frozenset | set | None):
            raise TypeError("allowed_hosts must be a frozenset of ids, or None")


@dataclass(frozen=True, kw_only=True, slots=True)
class Survey:
    """A cluster at one moment."""

    hosts: Mapping[str, Host]
    work: Mapping[str, Sequence[Workload]]
    """By the id of its host. It is empty after a `failure`."""
    waiting: Sequence[Workload] = ()
    failure: str | None = None
    """Why no work is known."""

    def workloads_on(self, host_id: str) -> list[Workload] | None:
        """Return the work that keeps a host busy, or None if that is unknown."""
        if host_id not in self.work or not self.hosts[host_id].alive:
            return None
        return [each for each in self.work[host_id] if not each.ignorable]

    def free(self, host_id: str) -> Amounts:
        free = dict(self.hosts[host_id].capacity)
        for workload in self.work.get(host_id, ()):
            for name in free.keys() & workload.cost.keys():
                free[name] -= workload.cost[name]
        return free
