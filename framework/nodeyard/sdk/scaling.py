"""The base class for inspecting a cluster, and for cordoning and draining its hosts."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from typing import ClassVar, final

from nodeyard.sdk import scale_down
from nodeyard.sdk.capability import Capability, checked_listing
from nodeyard.sdk.errors import DriverError, RateLimited, Unsupported
from nodeyard.sdk.hosts import Host, Survey, Workload
from nodeyard.sdk.scale_down import Removal


class ScaleManager(Capability, ABC):
    """Reports a cluster's hosts and their work, and closes hosts to new work.

    To remove a host, the framework cordons it, waits, and lists the workloads again. If new work
    has appeared, it lifts the cordon. Otherwise it drains the host if asked to, deletes its
    instance and calls `forget`. Each method must act only on the host with the given `id`, be safe
    to repeat, and not wait. Raise `NotFound` if the host has left the cluster.
    """

    drain_is_final: ClassVar[bool] = False
    """Whether a drain cannot be stopped. If so, uncordoning during a drain raises `Rejected`."""

    @abstractmethod
    def list_hosts(self) -> Iterable[Host]:
        """Return every host of the cluster, or raise."""

    @abstractmethod
    def list_workloads(self) -> Iterable[Workload]:
        """Return all users' workloads, or raise. A host with none listed may be deleted."""

    @abstractmethod
    def set_cordon(self, host: Host, closed: bool) -> None:
        """Close the host to new workloads, or reopen it. Its running workloads continue."""

    def drain(self, host: Host, workloads: Sequence[Workload]) -> None:
        """Ask these workloads to leave a cordoned host. Called until they have.

        They are the objects that `list_workloads` last returned, so a subclass can add fields.
        Return normally if one may not leave yet, for example because of a disruption budget.
        """
        raise Unsupported(f"provider {self.context.provider} cannot drain a host")

    def forget(self, host: Host) -> None:
        """Remove the record of a host whose instance is gone."""

    @final
    def survey(self) -> Survey:
        """List the hosts and their workloads. If only the workloads fail, set `failure`."""
        with self.driver.call():
            hosts = {host.id: host for host in checked_listing(self.list_hosts(), Host)}
        try:
            with self.driver.call():
                workloads = list(checked_listing(self.list_workloads(), Workload))
        except RateLimited:
            raise
        except DriverError as error:
            return Survey(hosts=hosts, work={}, failure=str(error))
        work: dict[str, list[Workload]] = {key: [] for key in hosts}
        for workload in workloads:
            if workload.host in work:
                work[workload.host].append(workload)
        waiting = [each for each in workloads if each.host is None and not each.ignorable]
        return Survey(hosts=hosts, work=work, waiting=waiting)

    @final
    @staticmethod
    def removal_candidates(
        survey: Survey,
        candidates: Sequence[str],
        count: int,
        *,
        drain: bool = False,
        leaving: Collection[str] = (),
    ) -> Removal:
        """Choose up to `count` of the `candidates` to remove, taking empty hosts first, in order.

        With `drain`, add the least loaded hosts whose workloads fit on the remaining hosts, along
        with those of the hosts already `leaving`. A host with unknown workloads counts as busy.
        """
        return scale_down.choose(survey, candidates, count, drain, leaving)
