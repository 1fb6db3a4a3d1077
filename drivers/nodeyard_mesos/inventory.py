"""Reports a Mesos cluster's agents as hosts, so that Nodeyard can choose where its tasks run."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from nodeyard.sdk import Amounts, Host, HostInventory, Listing, add
from nodeyard_mesos import constraints, resources
from nodeyard_mesos.base import MesosBase
from nodeyard_mesos.hosts import hosts_of
from nodeyard_mesos.options import MesosLabel
from nodeyard_mesos.state import Agent, Resource, total
from nodeyard_mesos.workloads import unlisted


class MesosInventory(HostInventory):
    driver: MesosBase

    def __init__(self, driver: MesosBase) -> None:
        super().__init__(driver)
        self._last_seen: dict[str, Host] = {}

    def enabled(self) -> bool:
        return self.driver.options.inventory

    def list_hosts(self, listing: Listing) -> Iterable[Host]:
        masters = self.driver.masters
        assert masters, "check_options has made sure"
        before, state, after = masters.sums(), masters.state(), masters.sums()
        ours = self._our_tasks(listing)
        held = state.held_resources(except_tasks=ours)
        usage = defaultdict[str, Amounts](dict, {key: self._usable(held[key]) for key in held})
        # Use the lower of two totals, to leave out tasks that began or ended between the requests.
        earlier = unlisted(state, before)
        for key, amounts in unlisted(state, after).items():
            was = earlier.get(key, {})
            least = {name: min(amount, was.get(name, 0)) for name, amount in amounts.items()}
            usage[key] = add(usage[key], least)

        hosts = hosts_of(state, self._last_seen)
        for task in state.get_tasks.unreachable_tasks:
            if hosts[task.agent_id].name == task.agent_id and (name := ours.get(task.task_id)):
                hosts[task.agent_id] = replace(hosts[task.agent_id], name=name)
        for agent in state.get_agents.agents:
            hosts[agent.id] = self._described(hosts[agent.id], agent, usage[agent.id])
        self._last_seen = hosts
        named = _one_for_each_name(hosts.values())
        self.driver.unreachable_hosts = {host.name for host in named if not host.alive}
        return named

    def demand(self, label: str, options: MesosLabel) -> Amounts:
        return resources.cost(resources.asked_by(options))

    def _our_tasks(self, listing: Listing) -> dict[str, str | None]:
        """Map Nodeyard's task ids to hosts. Call it after reading Mesos, so that none is missed."""
        tasks = {each.incarnation: each.host for each in listing.ours if each.incarnation}
        us = (listing.installation, self.context.provider)
        foreign = {each.id for each in listing.foreign}
        for app in self.driver.marathon.apps():
            owner = None if app.id in foreign else app.owner
            if owner and (owner.installation, owner.provider) == us:
                tasks |= {task.id: task.host for task in app.tasks}
        return tasks

    def _described(self, host: Host, agent: Agent, usage: Amounts) -> Host:
        fields = agent.agent_info.fields
        return replace(
            host,
            capacity=resources.as_amounts(self._usable(agent.total_resources)),
            usage=resources.cost(usage),
            overcommit=dict.fromkeys(resources.NAMES, 1),  # Mesos offers no more than there is
            rack=fields.get(self.driver.options.rack_attribute) or None,
            zone=fields.get("@zone") or fields.get("zone") or None,
            attributes={
                name: value
                for name, value in fields.items()
                if value is not None and name not in ("hostname", "@hostname")
            },
            labels=frozenset(
                name
                for name, label in self.driver.labels.items()
                if constraints.may_suit(label.constraints, agent)
            ),
        )

    def _usable(self, given: Iterable[Resource]) -> Amounts:
        roles = ("*", self.driver.options.role)
        return total(each for each in given if each.role in roles and not each.disk.persistence)


def _one_for_each_name(hosts: Iterable[Host]) -> list[Host]:
    """Keep one agent for each host name. Mesos may still know a reinstalled machine's old id."""
    by_name: dict[str, Host] = {}
    for host in sorted(hosts, key=lambda each: (not each.alive, each.id)):
        first = by_name.setdefault(host.name, host)
        if host.alive and first is not host:
            # No constraint can tell two agents of one machine apart.
            by_name[host.name] = replace(first, labels=frozenset())
    return list(by_name.values())
