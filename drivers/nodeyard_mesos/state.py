"""The parts of a Mesos master's state that the driver reads. Mesos may leave out empty lists."""

from collections.abc import Iterable
from functools import cached_property
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict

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
        """Whom it is reserved for."""
        return self.reservations[-1].role if self.reservations else "*"


def total(resources: Iterable[Resource]) -> dict[str, float]:
    """Add up scalars, under the names that `/slaves` gives them. A name can repeat."""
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
        """As Marathon writes it. None for ranges, and for a number that has lost digits."""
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
        """What a constraint can name."""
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
    """Those that a new leader has yet to hear from."""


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
    """Some are called TASK_LOST, and may be running all the same."""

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


class FrameworkInfo(Named):
    id: _Text


class Framework(Message):
    framework_info: FrameworkInfo


class Frameworks(Message):
    frameworks: list[Framework] = []


class State(Message):
    get_agents: Agents
    get_tasks: Tasks = Tasks()
    get_executors: Executors = Executors()
    get_frameworks: Frameworks = Frameworks()


class StateReply(Message):
    get_state: State


class Sums(Message):
    """An agent in `/slaves`. Unlike the rest, these sums are not cut down to what we may view."""

    id: str
    resources: dict[str, float | str]
    used_resources: dict[str, float | str]


class SumsReply(Message):
    slaves: list[Sums]
