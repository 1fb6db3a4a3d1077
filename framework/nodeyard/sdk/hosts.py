"""The records in which a driver reports hosts and the workloads on them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic import SkipValidation
from pydantic.dataclasses import dataclass as checked_dataclass

from nodeyard.sdk.amounts import Amounts
from nodeyard.sdk.field_docs import with_field_docs
from nodeyard.sdk.records import Cost, Id, Text


@with_field_docs
@checked_dataclass(frozen=True, kw_only=True, slots=True)
class Host:
    """A host of a cluster or of an inventory."""

    id: Id
    """An id that no other machine is ever given."""
    name: Id
    """The name by which people know the host."""
    instance_id: Text | None = None
    """The id of the machine at its own provider, if the cluster knows it."""
    addresses: tuple[Text, ...] = ()
    """Its addresses, by which it can be matched to an instance."""
    capacity: Cost = field(default_factory=dict)
    """The resources that it offers to workloads. Use `cores` and `memory`, as labels do."""
    alive: bool = True
    """Whether the host responds. If it does not, its workloads are unknown."""
    cordoned: bool = False
    """Whether its provider has closed it to new work."""

    # The remaining fields are used only by a `HostInventory`.
    usage: Cost = field(default_factory=dict)
    """What other users' work takes. Subtract the host's own daemons from `capacity` instead."""
    overcommit: Cost = field(default_factory=dict)
    """The provider's overcommit ratio for each resource that has one."""
    rack: Id | None = None
    """Its rack, for stacks' placement rules."""
    zone: Id | None = None
    """Its zone. If the launcher reports `zones`, leases go only to hosts in those."""
    attributes: Mapping[Text, Text] = field(default_factory=dict)
    """Further facts that a stack can require of its hosts."""
    labels: frozenset[str] | None = None
    """The labels whose nodes could run here if there were capacity. None means all labels."""
    resources: Mapping[Id, Mapping[str, Any]] = field(default_factory=dict)
    """Maps each resource plugin's name to its `capacity` and `usage` on this host."""
    instances_listed: bool = True
    """False while the listing may lack instances on this host, because only the host knows them.

    A node in use on such a host does not count as lost, although its instance is not listed.
    """


@with_field_docs
@checked_dataclass(frozen=True, kw_only=True, slots=True)
class Workload:
    """A pod or a task that has not finished."""

    id: Id
    """An id that is also shown to people, such as `namespace/name`."""
    host: Id | None
    """The id of its host, or None if it is waiting because no host has capacity."""
    cost: Cost = field(default_factory=dict)
    """What it takes of a host's `capacity`."""
    ignorable: bool = False
    """Whether it may end when its host is removed, as a per-host daemon may."""
    pinned: Text | None = None
    """The reason why it cannot move to another host, or None if it can."""
    # Validation would give each workload its own copy of the set.
    allowed_hosts: SkipValidation[frozenset[str] | None] = None
    """The ids of the hosts that suit it, ignoring capacity and cordons. None means all hosts."""

    def __post_init__(self) -> None:
        if not isinstance(self.allowed_hosts, frozenset | set | None):
            raise TypeError("allowed_hosts must be a frozenset of ids, or None")


@with_field_docs
@dataclass(frozen=True, kw_only=True, slots=True)
class Survey:
    """A snapshot of a cluster's hosts and workloads."""

    hosts: Mapping[str, Host]
    """The hosts, by id."""
    work: Mapping[str, Sequence[Workload]]
    """Maps each host's id to its workloads. It is empty if `failure` is set."""
    waiting: Sequence[Workload] = ()
    """The workloads that have no host yet."""
    failure: str | None = None
    """Why the workloads could not be listed, if they could not."""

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
