"""Lists, cordons and drains the agents of a Mesos cluster. A cordon deactivates the agent."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from nodeyard.sdk import (
    Host,
    NotFound,
    Rejected,
    ScaleManager,
    Unsupported,
    Workload,
    before_any_change,
)
from nodeyard_mesos.base import MesosBase
from nodeyard_mesos.hosts import hosts_of
from nodeyard_mesos.state import State
from nodeyard_mesos.workloads import ClusterWorkloads

if TYPE_CHECKING:
    from nodeyard_mesos.masters import Masters


class MesosScaler(ScaleManager):
    drain_is_final = True

    driver: MesosBase

    def __init__(self, driver: MesosBase) -> None:
        super().__init__(driver)
        self._last_seen: dict[str, Host] = {}

    def list_hosts(self) -> Iterable[Host]:
        hosts = self._last_seen = hosts_of(self._masters.state(), self._last_seen)
        return hosts.values()

    def list_workloads(self) -> Iterable[Workload]:
        # Read Marathon last, so that it knows each of its tasks that Mesos has listed.
        state, sums = self._masters.state(), self._masters.sums()
        schedule = self.driver.marathon.schedule()
        work = ClusterWorkloads(state, sums, schedule)
        return [*work.placed(), *work.waiting(self._masters.quotas() if schedule.queue else {})]

    def set_cordon(self, host: Host, closed: bool) -> None:
        if closed:
            self._masters.deactivate(host.id)
        elif not self._masters.reactivate(host.id):
            self._require_listed(host, self._masters.state())

    def drain(self, host: Host, workloads: Sequence[Workload]) -> None:
        with before_any_change():
            is_due = self._check_drain(host, workloads)
        if is_due:
            self._masters.drain(host.id)

    def forget(self, host: Host) -> None:
        self._masters.mark_gone(host.id)

    @property
    def _masters(self) -> "Masters":
        if self.driver.masters is None:
            provider = self.context.provider
            raise Unsupported(f"provider {provider} needs the option `mesos` to manage a cluster")
        return self.driver.masters

    def _require_listed(self, host: Host, state: State) -> None:
        if host.id not in hosts_of(state, self._last_seen):
            raise NotFound(f"Mesos has no agent {host.id}")

    def _check_drain(self, host: Host, workloads: Sequence[Workload]) -> bool:
        """Return False if the drain has begun already. Raise if it would kill other work."""
        state = self._masters.state()
        self._require_listed(host, state)
        agent = next((each for each in state.get_agents.agents if each.id == host.id), None)
        if agent is None:
            raise Rejected(f"{host.name} does not answer, so its work is unknown")
        if agent.drain_info is not None:
            return False
        if not agent.deactivated:
            raise Rejected(f"{host.name} has been reactivated, and could take work at any time")
        agreed = {each.id for each in workloads}
        work = ClusterWorkloads(state, self._masters.sums(), self.driver.marathon.schedule())
        for each in work.placed():
            if each.host == host.id and (each.pinned or each.id not in agreed):
                cause = f"cannot move: {each.pinned}" if each.pinned else "was not asked to leave"
                raise Rejected(f"draining {host.name} would kill {each.id}, which {cause}")
        return True
