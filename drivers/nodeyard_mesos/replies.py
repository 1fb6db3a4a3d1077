"""The parts of Marathon's and Mesos's replies that the driver reads. The rest is ignored."""

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

from nodeyard.sdk import Owner

UNREACHABLE = "TASK_UNREACHABLE"
_ENDED = {
    f"TASK_{word}"
    for word in ("DROPPED", "ERROR", "FAILED", "FINISHED", "GONE", "KILLED", "UNKNOWN")
}


class Reply(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, frozen=True, hide_input_in_errors=True)


class Task(Reply):
    id: str
    host: str
    state: str
    ports: list[int] = []
    staged_at: str | None = None


class TaskFailure(Reply):
    task_id: str
    state: str
    host: str
    message: str


class NamedPort(Reply):
    name: str | None = None


class Container(Reply):
    port_mappings: list[NamedPort] | None = None


class Reference(Reply):
    id: str


class Sized(Reply):
    cpus: float = 0
    mem: float = 0
    disk: float = 0
    gpus: float = 0

    @property
    def needs(self) -> dict[str, float]:
        return {name: getattr(self, name) for name in Sized.model_fields}


class App(Sized):
    id: str
    instances: int
    labels: dict[str, str] = {}
    container: Container | None = None
    port_definitions: list[NamedPort] | None = None
    deployments: list[Reference] = []
    tasks: list[Task] = []
    last_task_failure: TaskFailure | None = None

    @property
    def owner(self) -> Owner | None:
        return Owner.of(self.labels)

    @property
    def live_tasks(self) -> list[Task]:
        """The unfinished tasks, oldest first. There are several only if someone changed the app."""
        live = (task for task in self.tasks if task.state not in _ENDED)
        return sorted(live, key=lambda task: task.staged_at or "")

    @property
    def is_empty(self) -> bool:
        """Whether the app is scaled to zero and has no task left."""
        return self.instances == 0 and not self.live_tasks


class Deployment(Reply):
    id: str
    affected_apps: list[str] = []
    affected_pods: list[str] = []

    @property
    def affected(self) -> set[str]:
        return {*self.affected_apps, *self.affected_pods}


class Declined(Reply):
    reason: str
    declined: int


class Offers(Reply):
    processed_offers_count: int = 0
    reject_summary_last_offers: list[Declined] = []
    reject_summary_launch_attempt: list[Declined] = []


class Delay(Reply):
    overdue: bool = True
    """False while Marathon is delaying a restart."""


class Queued(Reply):
    app: Reference | None = None
    """The app that waits, or None if it is a Marathon pod."""
    delay: Delay = Delay()
    processed_offers_summary: Offers = Offers()


class Info(Reply):
    framework_id: str | None = None


class RoleQuota(Reply):
    limit: dict[str, float]
    consumed: dict[str, float]


class Role(Reply):
    name: str
    quota: RoleQuota


class Roles(Reply):
    roles: list[Role]
