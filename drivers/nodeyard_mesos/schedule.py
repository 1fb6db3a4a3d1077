"""The fields of Marathon's apps and pods, whoever owns them, that decide where they can run."""

from dataclasses import dataclass

from pydantic import Field

from nodeyard.sdk import add
from nodeyard_mesos.replies import Delay, Offers, Reference, Reply, Sized


class Volume(Reply):
    persistent: Reply | None = None
    host_path: str = ""
    mode: str = "RW"

    @property
    def is_local(self) -> bool:
        # A relative path is in the task's sandbox.
        return self.persistent is not None or (self.host_path[:1] == "/" and self.mode != "RO")


class Mapping(Reply):
    host_port: int | None = None


class Container(Reply):
    volumes: list[Volume] | None = None
    port_mappings: list[Mapping] | None = None


class AppSpec(Sized):
    """The fields of a Marathon app that decide where it can run."""

    id: str
    instances: int
    role: str = "*"
    accepted_resource_roles: list[str] | None = None
    constraints: list[list[str]] = Field(default_factory=list)
    labels: dict[str, str] = Field(default_factory=dict)
    container: Container | None = None
    require_ports: bool = False
    tasks: list[Reference] = Field(default_factory=list)

    @property
    def has_local_volume(self) -> bool:
        return any(each.is_local for each in (self.container or Container()).volumes or ())

    @property
    def has_fixed_port(self) -> bool:
        mappings = (self.container or Container()).port_mappings or ()
        return self.require_ports or any(each.host_port for each in mappings)


class PodContainer(Reply):
    resources: Sized


class PodConstraint(Reply):
    field_name: str
    operator: str
    value: str = ""


class Placement(Reply):
    accepted_resource_roles: list[str] | None = None
    constraints: list[PodConstraint] = Field(default_factory=list)


class Scheduling(Reply):
    placement: Placement = Placement()


class Pod(Reply):
    id: str
    containers: list[PodContainer]
    executor_resources: Sized = Sized()
    scheduling: Scheduling = Scheduling()

    def as_app(self, role: str) -> AppSpec:
        parts = (self.executor_resources, *(each.resources for each in self.containers))
        placement = self.scheduling.placement
        rules = [[each.field_name, each.operator, each.value] for each in placement.constraints]
        app = {
            "id": self.id,
            "instances": 1,
            "role": role,
            "acceptedResourceRoles": placement.accepted_resource_roles,
            "constraints": rules,
        }
        return AppSpec.model_validate(app | add(*(each.needs for each in parts)))


class Waiting(Reply):
    """An item of the launch queue."""

    app: AppSpec | None = None
    pod: Pod | None = None
    count: int
    role: str = "*"
    delay: Delay = Delay()
    processed_offers_summary: Offers = Offers()


@dataclass(frozen=True)
class Schedule:
    framework_id: str
    apps: list[AppSpec]
    queue: list[Waiting]
