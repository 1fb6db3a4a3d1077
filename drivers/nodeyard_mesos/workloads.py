"""Reports a Mesos cluster's running and waiting work, and whether each workload can move."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from nodeyard.sdk import Amounts, Owner, Workload, shortfall, subtract
from nodeyard_mesos import constraints, resources
from nodeyard_mesos.replies import RoleQuota
from nodeyard_mesos.schedule import AppSpec, Schedule, Waiting
from nodeyard_mesos.state import AgentTotals, Resource, State, Task, total

MOST_WAITING = 1000
"""The most waiting tasks to report for one app, since anyone can ask Marathon for millions."""
# Mesos keeps three decimals, so a smaller amount is a rounding error.
_LEAST = 0.0005


class ClusterWorkloads:
    def __init__(self, state: State, sums: Sequence[AgentTotals], schedule: Schedule) -> None:
        self._state, self._sums, self._schedule = state, sums, schedule
        self._agents = {each.id: each for each in state.get_agents.agents}
        self._apps = {task.id: app for app in schedule.apps for task in app.tasks}
        self._names = {each.id: each.name for each in state.get_frameworks.frameworks}
        self._allowed: dict[tuple[str, str | None], frozenset[str]] = {}

    def placed(self) -> list[Workload]:
        tasks = map(self._task, self._state.get_tasks.unfinished)
        return [*tasks, *self._executors(), *self._volumes(), *self._unseen()]

    def waiting(self, quotas: Mapping[str, RoleQuota]) -> Iterator[Workload]:
        """Yield the queued tasks that another agent could help."""
        free = {role: subtract(each.limit, each.consumed) for role, each in quotas.items()}
        for item in filter(_lacks_capacity, self._schedule.queue):
            if (app := item.pod.as_app(item.role) if item.pod else item.app) is None:
                continue
            allowed = constraints.allowed(app, self._agents.values())
            for number in range(min(item.count, MOST_WAITING)):
                if shortfall(app.needs, left := free.get(item.role, {})):
                    break
                free[item.role] = subtract(left, app.needs)
                yield Workload(
                    id=f"{app.id[:900]} (waiting, {number + 1})",
                    host=None,
                    cost=resources.cost(app.needs),
                    allowed_hosts=self._unless_all(app, allowed),
                )

    def _task(self, task: Task) -> Workload:
        app = self._apps.get(task.task_id)
        pinned = self._why_pinned(task, app)
        return Workload(
            id=self._id(task.framework_id, task.task_id),
            host=task.agent_id,
            cost=_cost(task.resources),
            pinned=pinned,
            allowed_hosts=self._hosts_for(app, task) if app and not pinned else None,
        )

    def _why_pinned(self, task: Task, app: AppSpec | None) -> str | None:
        if task.framework_id != self._schedule.framework_id:
            return "its framework is not the provider's Marathon, and may not start it again"
        if app is None or not app.instances:
            return "Marathon lists no app that would start it again"
        if Owner.of(app.labels):
            return "it is a Nodeyard node, which a restart would lose"
        if app.has_local_volume or any(each.disk.persistence for each in task.resources):
            return "it has a local volume"
        if app.has_fixed_port:
            return "it needs a fixed port, which may be taken on other hosts"
        if constraint := constraints.unsupported(app):
            return f"Nodeyard cannot tell where {':'.join(constraint)[:200]} would let it go"
        if (agent := self._agents.get(task.agent_id)) is None:
            return "its agent does not answer"
        return None if agent.can_drain else "its agent lacks the capability AGENT_DRAINING"

    def _hosts_for(self, app: AppSpec, task: Task) -> frozenset[str] | None:
        # Marathon keeps to one region, unless a constraint names others.
        region = self._agents[task.agent_id].agent_info.fields.get("@region")
        if (key := (app.id, region)) not in self._allowed:
            agents = self._agents.values()
            near = (each for each in agents if each.agent_info.fields.get("@region") == region)
            self._allowed[key] = constraints.allowed(app, near)
        return self._unless_all(app, self._allowed[key])

    def _unless_all(self, app: AppSpec, allowed: frozenset[str]) -> frozenset[str] | None:
        return allowed if app.constraints or len(allowed) < len(self._agents) else None

    def _executors(self) -> Iterator[Workload]:
        """Yield custom executors, the only ones that Mesos lists. They can outlive their tasks."""
        for executor in self._state.get_executors.executors:
            info = executor.executor_info
            yield Workload(
                id=self._id(info.framework_id, f"executor/{info.executor_id}"),
                host=executor.agent_id,
                cost=_cost(info.resources),
                pinned="it is an executor, which may hold work or data of its own",
            )

    def _volumes(self) -> Iterator[Workload]:
        for agent in self._agents.values():
            for each in agent.total_resources:
                if each.disk.persistence:
                    yield Workload(
                        id=f"volume/{each.disk.persistence.id[:900]}",
                        host=agent.id,
                        cost=resources.cost(total([each])),
                        pinned="it is a persistent volume",
                    )

    def _unseen(self) -> Iterator[Workload]:
        beyond = unlisted(self._state, self._sums)
        for sums in self._sums:
            agent = self._agents.get(sums.id)
            if used := beyond[sums.id]:
                reason = "Mesos does not list it: it is new, or the provider's user may not view it"
                yield Workload(
                    id="unlisted work", host=sums.id, cost=resources.cost(used), pinned=reason
                )
            if agent and "disk" in _beyond(sums.resources, agent.total_resources):
                reason = "it may hold a volume, and the provider's user may not view its role"
                yield Workload(id="reserved disk", host=sums.id, pinned=reason)

    def _id(self, framework_id: str, name: str) -> str:
        return f"{self._names.get(framework_id, framework_id)[:100]}/{name[:900]}"


def unlisted(state: State, sums: Iterable[AgentTotals]) -> dict[str, Amounts]:
    """Return each agent's hidden usage: it is in the totals, but our user may not view it."""
    seen = state.held_resources()
    return {each.id: _beyond(each.used_resources, seen[each.id]) for each in sums}


def _cost(held: Iterable[Resource]) -> Amounts:
    """Return the cost of resources, except persistent volumes, which are separate workloads."""
    return resources.cost(total(each for each in held if not each.disk.persistence))


def _lacks_capacity(item: Waiting) -> bool:
    """Say whether a task waits for capacity, and not for a back-off or its volume's agent."""
    declined = item.processed_offers_summary.reject_summary_last_offers
    is_tied = any(each.declined for each in declined if "Reservation" in each.reason)
    return item.delay.overdue and not is_tied


def _beyond(sums: Mapping[str, float | str], seen: Iterable[Resource]) -> Amounts:
    scalars = {name: amount for name, amount in sums.items() if not isinstance(amount, str)}
    left = subtract(scalars, total(seen))
    return {name: amount for name, amount in left.items() if amount > _LEAST}
