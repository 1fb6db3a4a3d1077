"""Looking into a cluster, and taking hosts out of it."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from typing import ClassVar, final

from nodeyard.sdk import shrinking
from nodeyard.sdk.capability import Capability, checked_listing
from nodeyard.sdk.errors import DriverError, RateLimited, Unsupported
from nodeyard.sdk.hosts import Host, Survey, Workload
from nodeyard.sdk.shrinking import Removal


class ScaleManager(Capability, ABC):
    """Reports a cluster's hosts and their work, and closes hosts to new work.

    To remove a host, the framework cordons it, looks again after a pause, drains it if it was told
    to, deletes its instance and calls `forget`. If work turns up, it lifts the cordon. Each method
    acts on the very host whose `id` it is given, is repeatable, and waits for nothing. Raising
    `NotFound` says that the host has left the cluster.
    """

    drain_is_final: ClassVar[bool] = False
    """Whether a drain, once begun, runs to its end. Uncordoning is `Rejected` meanwhile."""

    @abstractmethod
    def list_hosts(self) -> Iterable[Host]:
        """Return every host of the cluster, or raise."""

    @abstractmethod
    def list_workloads(self) -> Iterable[Workload]:
        """Return everybody's work, or raise. A host that seems to have none is deleted."""

    @abstractmethod
    def set_cordon(self, host: Host, closed: bool) -> None:
        """Close the host to new work, or open it. Its present work goes on."""

    def drain(self, host: Host, workloads: Sequence[Workload]) -> None:
        """Ask these workloads to leave a cordoned host. Called until they have.

        They are the very objects that `list_workloads` last gave, so a subclass can carry more.
        Return quietly if one may not leave just now, as under a disruption budget.
        """
        raise Unsupported(f"provider {self.context.provider} cannot drain a host")

    def forget(self, host: Host) -> None:
        """Remove the record of a host whose instance is gone."""

    @final
    def survey(self) -> Survey:
        """List the hosts, then their work. If only the second fails, all work is unknown."""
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
        """Choose up to `count` of the hosts with these ids: empty ones, in the order given.

        With `drain`, go on to the least loaded whose work can move and fits on the hosts that
        stay, beside the work of those that are `leaving` already. Unknown work counts as busy.
        """
        return shrinking.choose(survey, candidates, count, drain, leaving)
