"""The driver for nodes on this machine."""

import os
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Annotated, Any

from pydantic import Field

from nodeyard.sdk import (
    Amounts,
    Command,
    ConfigPath,
    Connection,
    Context,
    Driver,
    DriverError,
    Estimate,
    Host,
    HostInventory,
    Instance,
    LaunchSpec,
    Listing,
    NodeDeleter,
    NodeLauncher,
    Options,
    Owner,
    Pipes,
    Process,
    QuotaSupport,
    Rejected,
    Size,
    State,
    Unsupported,
    Variant,
    WindowSize,
    add,
    connect_tcp,
)
from nodeyard_local import hardware
from nodeyard_local.command import LocalProcess
from nodeyard_local.machine import COMMAND_MARK, Machine, Record, host_name
from nodeyard_local.terminal import Terminal

# Commands get only these variables. Others may hold the server's token or cloud credentials.
_INHERITED_VARIABLES = ("PATH", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "USER", "LOGNAME")


class LocalOptions(Options):
    directory: ConfigPath | None = None


class LocalLabel(Options):
    cores: Annotated[int, Field(ge=1, le=65536)] = 1
    memory: Annotated[Size, Field(gt=0, lt=2**62)] = 1 << 30
    overcommit: bool = False
    """Let processes reserve more than `memory`, as many threads and sanitizers do."""


class LocalLauncher(NodeLauncher):
    driver: "LocalDriver"

    def launch(self, spec: LaunchSpec) -> Instance:
        given = spec.allocation.get("cpumem", {})
        if not spec.host or not given.get("cpu_map"):
            raise Rejected("a local node needs a host, and its cores from the cpumem plugin")
        memory = given.get("memory_request") or spec.options.memory
        record = Record(
            name=spec.name,
            tags=dict(spec.tags),
            host=spec.host,
            cpu_map=dict(given["cpu_map"]),
            numa_node=given.get("numa_node", ""),
            memory=memory,
            memory_cap=max(memory, given.get("memory_limit", 0)),
            overcommit=spec.options.overcommit,
        )
        self.driver.machine.create(record)
        return self._instance(record, alive=True)

    def list_instances(self) -> Iterable[Instance]:
        return [self._instance(record, alive) for record, alive in self.driver.machine.nodes()]

    def execute(self, instance: Instance, command: Command) -> Process:
        return self._start(instance, command, Pipes())

    def open_terminal(self, instance: Instance, command: Command, size: WindowSize) -> Process:
        return self._start(instance, command, Terminal(size))

    def connect(self, instance: Instance, port: int) -> Process:
        return connect_tcp("localhost", port, self.context.remaining())

    def spool_directories(self, instance: Instance) -> Sequence[str]:
        return [str(self.driver.machine.spool(instance.id).absolute())]

    def _start(self, instance: Instance, command: Command, streams: Pipes | Terminal) -> Process:
        machine = self.driver.machine
        record, alive = machine.read(instance.id)
        if not alive:
            machine.revive(record.name)
        owner = Owner.of(record.tags)
        env = {
            **{name: os.environ[name] for name in _INHERITED_VARIABLES if name in os.environ},
            "HOME": str(machine.home(record.name)),
            "NODEYARD_NODE": owner.node if owner else "",
            **command.env,
            COMMAND_MARK: record.mark,
        }
        return LocalProcess(machine.connect(record.name), command.argv, env, streams)

    def _instance(self, record: Record, alive: bool) -> Instance:
        details = {
            "directory": str(self.driver.machine.home(record.name)),
            "cpus": ",".join(map(str, record.cpus)),
        }
        state, error = State.RUNNING, None
        if not alive and self.driver.machine.is_usable(record.name):
            state = State.STOPPED
        elif not alive:
            state, error = State.FAILED, DriverError("it has no keeper process")
        return Instance(
            id=record.name,
            tags=record.tags,
            state=state,
            error=error,
            connection=Connection(type="local", details=details),
            host=record.host,
            cost=record.cost,
        )


class LocalDeleter(NodeDeleter):
    driver: "LocalDriver"

    def delete(self, instance: Instance) -> None:
        self.driver.machine.destroy(instance.id)


class LocalQuota(QuotaSupport):
    def limits(self) -> Amounts:
        return _size()

    def cost(self, label: str, options: LocalLabel) -> Amounts:
        return {"cores": options.cores, "memory": options.memory}

    @classmethod
    def resource_names(cls, labels: Collection[LocalLabel]) -> Collection[str]:
        return ("cores", "memory")


class LocalInventory(HostInventory):
    driver: "LocalDriver"

    def list_hosts(self, listing: Listing) -> Iterable[Host]:
        size, records = _size(), [record for record, _ in self.driver.machine.nodes()]
        # Count only listed foreign nodes. The engine may already count one launched since then.
        foreign = {instance.id for instance in listing.foreign}
        others = [record for record in records if record.name in foreign]
        usage = {
            "cpu_map": add(*(each.cpu_map for each in others)),
            "memory": sum(each.memory for each in others),
            "numa_memory": add(
                *({each.numa_node: each.memory} for each in others if each.numa_node)
            ),
        }
        yield Host(
            id=host_name(records),
            name=host_name(records),
            capacity=size,
            usage=add(*(each.cost for each in others)),
            resources={"cpumem": {"capacity": hardware.capacity(), "usage": usage}},
        )

    def demand(self, label: str, options: LocalLabel) -> Mapping[str, Any]:
        return {"cores": options.cores, "memory": options.memory, "cpumem": {"bind": True}}


def _size() -> Amounts:
    if sys.platform != "linux":
        raise Unsupported("the local driver needs Linux")
    return {"cores": len(hardware.cpu_map()), "memory": hardware.physical_memory()}


class LocalDriver(Driver):
    """Nodes on this machine, each with its own directory, cores and memory cap."""

    api_version = 1
    provider_options = LocalOptions
    label_options = LocalLabel
    launcher = LocalLauncher
    deleter = LocalDeleter
    quota = LocalQuota
    inventory = LocalInventory
    admins_only = True
    listing_lag = 0.0
    poll_interval = 0.02
    idle_poll_interval = 5.0

    options: LocalOptions

    def __init__(
        self, options: LocalOptions, labels: Mapping[str, LocalLabel], context: Context
    ) -> None:
        super().__init__(options, labels, context)
        self.machine = Machine(options.directory or context.state_dir, context)

    def alarms(self) -> Iterable[str]:
        unclean = self.machine.unclean.copy()
        alarms = [
            f"{record.name} keeps its cores until it is cleaned up: {unclean[record.name]}"
            for record, _ in (self.machine.nodes() if unclean else ())
            if record.name in unclean
        ]
        if leftovers := self.machine.leftovers():
            pattern = leftovers[0].with_stem("*")
            alarms.append(
                f"jobs left files that the server's user cannot remove; remove {pattern} as root"
            )
        return alarms

    @classmethod
    def estimate(cls, options: LocalOptions, labels: Mapping[str, LocalLabel]) -> Estimate:
        costs = {
            name: {"cores": each.cores, "memory": each.memory} for name, each in labels.items()
        }
        return Estimate(variants={name: [Variant(name=name, cost=costs[name])] for name in costs})

    def location(self) -> str:
        return str(self.options.directory or "")
