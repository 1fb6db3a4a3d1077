"""The parts of a Mesos master's state that the driver reads. Mesos may leave out empty lists."""

from collections import defaultdict
from collections.abc import Container, Iterable
from functools import cached_property
from typing import Annotated

from pydantic import AliasPath, BaseModel, BeforeValidator, ConfigDict, Field

from nodeyard.sdk import add

_ENDINGS = ("DROPPED", "ERROR", "FAILED", "FINISHED", "GONE", "GONE_BY_OPERATOR", "KILLED", "LOST")
_ENDED = {f"TASK_{word}" for word in _ENDINGS}

_Wrapped = BeforeValidator(lambda field: field.get("value") if isinstance(field, dict) else field)
_Text = Annotated[str, _Wrapped]
_Number = Annotated[float, _Wrapped]


class Message(BaseModel):
    model_config = ConfigDict(frozen=True, hide_input_in_errors=True)


class Named(Message):
    name: str


class Persistence(Message):
    id: str


class Disk(Message):
    persistence: Persistence | None = None


class Reservation(Message):
    role: str


class Resource(Named):
    scalar: _Number | None = None
    reservations: list[Reservation] = []
    disk: Disk = Disk()
    revocable: Message | None = None

    @property
    def role(self) -> str:
        """The role that the resource is reserved for, or `*` if it is unreserved."""
        return self.reservations[-1].role if self.reservations else "*"


def total(resources: Iterable[Resource]) -> dict[str, float]:
    """Add up scalar resources, under the names that `/slaves` uses. A name can repeat."""
    scalars = (
        {f"{each.name}_revocable" if each.revocable else each.name: each.scalar}
        for each in resources
        if each.scalar is not None
    )
    return add(*scalars)


class Attribute(Named):
    text: _Text | None = None
    scalar: _Number | None = None

    @property
    def value(self) -> str | None:
        """The value as Marathon formats it, or None for a range or an imprecise number."""
        if self.scalar is not None and abs(self.scalar) < 1e15:
            return f"{self.scalar:.3f}".rstrip("0").removesuffix(".")
        return self.text


class FaultDomain(Message):
    region: Named
    zone: Named


class Domain(Message):
    fault_domain: FaultDomain | None = None


class AgentInfo(Message):
    id: _Text
    hostname: str
    attributes: list[Attribute] = []
    domain: Domain = Domain()

    @cached_property
    def fields(self) -> dict[str, str | None]:
        """The agent's fields that a Marathon constraint can refer to."""
        fields = {each.name: each.value for each in reversed(self.attributes)}
        if place := self.domain.fault_domain:
            fields |= {"@region": place.region.name, "@zone": place.zone.name}
        return fields | {"hostname": self.hostname, "@hostname": self.hostname}


class Capability(Message):
    type: str = ""


class Agent(Message):
    agent_info: AgentInfo
    pid: str = ""
    active: bool
    """False while it is disconnected, and also while it is deactivated."""
    deactivated: bool = False
    drain_info: Message | None = None
    capabilities: list[Capability] = []
    total_resources: list[Resource] = []

    @property
    def id(self) -> str:
        return self.agent_info.id

    @property
    def can_drain(self) -> bool:
        return any(each.type == "AGENT_DRAINING" for each in self.capabilities)


class Agents(Message):
    agents: list[Agent] = []
    recovered_agents: list[AgentInfo] = []
    """The agents that have not yet registered with a newly elected master."""


class Task(Message):
    task_id: _Text
    framework_id: _Text
    agent_id: _Text
    state: str
    resources: list[Resource] = []


class Tasks(Message):
    pending_tasks: list[Task] = []
    tasks: list[Task] = []
    unreachable_tasks: list[Task] = []
    """Tasks on unreachable agents. They may still be running, even in the state TASK_LOST."""

    @property
    def unfinished(self) -> list[Task]:
        # A task that has ended stays in `tasks` until its framework acknowledges that.
        running = (each for each in self.tasks if each.state not in _ENDED)
        return [*self.pending_tasks, *running, *self.unreachable_tasks]


class ExecutorInfo(Message):
    executor_id: _Text
    framework_id: _Text = ""
    resources: list[Resource] = []


class Executor(Message):
    executor_info: ExecutorInfo
    agent_id: _Text


class Executors(Message):
    executors: list[Executor] = []


class Framework(Message):
    id: _Text = Field(validation_alias=AliasPath("framework_info", "id"))
    name: str = Field(validation_alias=AliasPath("framework_info", "name"))


class Frameworks(Message):
    frameworks: list[Framework] = []


class State(Message):
    get_agents: Agents
    get_tasks: Tasks = Tasks()
    get_executors: Executors = Executors()
    get_frameworks: Frameworks = Frameworks()

    def held_resources(self, *, except_tasks: Container[str] = ()) -> dict[str, list[Resource]]:
        """Return what tasks and executors hold on each agent, by the agent's id."""
        held: dict[str, list[Resource]] = defaultdict(list)
        for task in self.get_tasks.unfinished:
            if task.task_id not in except_tasks:
                held[task.agent_id] += task.resources
        for executor in self.get_executors.executors:
            held[executor.agent_id] += executor.executor_info.resources
        return held


class StateReply(Message):
    get_state: State


class AgentTotals(Message):
    """An agent's totals from `/slaves`. They include work that the driver's user may not view."""

    id: str
    resources: dict[str, float | str]
    used_resources: dict[str, float | str]


class AgentTotalsReply(Message):
    slaves: list[AgentTotals]
