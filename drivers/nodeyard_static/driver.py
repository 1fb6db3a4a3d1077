"""The driver for existing machines. An instance is one slot of one machine, for one holder."""

import dataclasses
import difflib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from nodeyard.sdk import (
    SSH,
    Amounts,
    AuthFailed,
    Command,
    Context,
    Driver,
    DriverError,
    Host,
    HostInventory,
    Instance,
    LaunchSpec,
    Listing,
    NodeDeleter,
    NodeLauncher,
    NotFound,
    Options,
    Owner,
    Process,
    QuotaSupport,
    State,
    WindowSize,
)
from nodeyard_static.claims import Claim, Marker, Step
from nodeyard_static.machine import Machine
from nodeyard_static.machine_pool import MachinePool
from nodeyard_static.options import StaticOptions


def _instance(
    machine: Machine, marker: Marker, state: State, error: DriverError | None
) -> Instance:
    link = machine.place.connection
    directory = f"{machine.place.directory}/nodes/{marker.name}/work"
    return Instance(
        id=marker.name,
        tags=marker.tags,
        state=state,
        error=error,
        host=machine.name,
        connection=dataclasses.replace(link, details={**link.details, "directory": directory}),
    )


class StaticLauncher(NodeLauncher):
    driver: "StaticDriver"

    def launch(self, spec: LaunchSpec) -> str:
        return self.driver.pool.claim(spec).name

    def list_instances(self) -> Iterable[Instance]:
        pool, instances = self.driver.pool, dict[str, Instance]()
        pool.refresh()
        for machine, claims in pool.occupancy().items():
            state = State.UNKNOWN if machine.status.problem else State.RUNNING
            # A marker without a claim is another installation's node, or a leaked one.
            for marker in machine.status.markers.values():
                instances.setdefault(marker.name, _instance(machine, marker, state, None))
            for claim in claims:
                instances[claim.name] = _instance(
                    machine, claim.marker, *self._state(machine, claim)
                )
        return instances.values()

    def probe(self, instance: Instance) -> bool:
        if instance.state is not State.RUNNING:
            return False
        # The machine may have hung since its last health check.
        try:
            process = self.ssh(instance).start(Command(argv=("true",)), self.context.remaining())
        except AuthFailed as error:  # the claim has logged in, so the refusal may pass
            raise DriverError(str(error)) from None
        return process.collect(self.context.remaining())[0] == 0

    def execute(self, instance: Instance, command: Command) -> Process:
        return self.ssh(instance).start(self._in_node(instance, command), self.context.remaining())

    def open_terminal(self, instance: Instance, command: Command, size: WindowSize) -> Process:
        command = self._in_node(instance, command)
        return self.ssh(instance).open_terminal(command, size, self.context.remaining())

    def spool_directories(self, instance: Instance) -> Sequence[str]:
        return ["../spool"]  # beside the working directory, and so removed with the node

    def ssh(self, instance: Instance) -> SSH:
        return self._find(instance)[0].remote.ssh

    def grant(self, instance: Instance, ssh_keys: Sequence[str]) -> None:
        machine, claim = self._find(instance)
        if not machine.status.reachable:
            raise DriverError(machine.block_reason())
        machine.remote.grant(claim, ssh_keys, self.context.remaining())

    def _in_node(self, instance: Instance, command: Command) -> Command:
        machine, claim = self._find(instance)
        owner = Owner.of(claim.marker.tags)
        env = {"NODEYARD_NODE": owner.node if owner else "", **command.env}
        return machine.remote.in_node(claim, Command(argv=command.argv, env=env))

    def _find(self, instance: Instance) -> tuple[Machine, Claim]:
        if (claim := self.driver.pool.find(instance.id)) is None:
            raise NotFound(f"there is no static node {instance.id}")
        return self.driver.pool.machine_at(claim.place), claim

    def _state(self, machine: Machine, claim: Claim) -> tuple[State, DriverError | None]:
        claims, status = self.driver.pool.claims, machine.status
        if claims.has(claim, Step.RELEASED):
            return State.DELETING, None
        if error := status.failed.get(claim.name):
            return State.FAILED, error
        if not claims.has(claim, Step.TAKEN):
            return State.STARTING, None
        return State.UNKNOWN if status.problem else State.RUNNING, None


class StaticDeleter(NodeDeleter):
    driver: "StaticDriver"

    def delete(self, instance: Instance) -> None:
        pool = self.driver.pool
        if (claim := pool.find(instance.id, Step.RELEASED)) is None:
            raise NotFound(f"there is no static node {instance.id}")
        machine = pool.machine_at(claim.place)
        pool.claims.note(claim, Step.RELEASED)
        machine.start_due_tasks(changed=True)
        if claim.name in machine.status.unclean:
            raise DriverError(machine.block_reason())


class StaticQuota(QuotaSupport):
    """Reports each label as a resource, `slots/LABEL`: the slots of the machines that serve it."""

    driver: "StaticDriver"
    max_age = 1.0  # short, since reading the quota makes no SSH call

    def limits(self) -> Amounts:
        limits: Counter[str] = Counter(dict.fromkeys(map(_slots, self.driver.labels), 0))
        for machine, claims in self.driver.pool.occupancy().items():
            limits.update({_slots(label): machine.slots for label in machine.labels})
            # A node's cost is fixed, so keep its slot in the limit of a label the machine dropped.
            paid = (label for claim in claims for label in claim.paid_for)
            limits.update(_slots(label) for label in paid if label not in machine.labels)
        return limits

    def cost(self, label: str, options: Options) -> Amounts:
        return {_slots(other): 1 for other in self.driver.pool.sharing(label)}

    def foreign_usage(self, listing: Listing) -> Amounts:
        """Count the unavailable slots that no node's cost covers, including on dead machines."""
        usage: Counter[str] = Counter()
        ours = {instance.id for instance in listing.ours}
        for machine, claims in self.driver.pool.occupancy().items():
            unavailable = machine.slots - machine.free_slots(claims)
            for label in machine.labels:
                paid = sum(label in claim.paid_for for claim in claims if claim.name in ours)
                usage[_slots(label)] += max(unavailable - paid, 0)
        return usage


def _slots(label: str) -> str:
    return f"slots/{label}"


class StaticInventory(HostInventory):
    driver: "StaticDriver"

    def list_hosts(self, listing: Listing) -> Iterable[Host]:
        foreign = {instance.id for instance in listing.foreign}
        claimed = {claim.name for claim in self.driver.pool.claims}
        for name in {instance.id for instance in listing.ours} - claimed:
            self.driver.pool.find(name)  # so that its slot is counted once, as this provider's
        for machine, claims in self.driver.pool.occupancy().items():
            status, options = machine.status, self.driver.options.machines.get(machine.name)
            there = status.markers.keys() | {claim.name for claim in claims}
            # Until a machine has answered, assume that other installations use all its slots.
            taken = len(there & foreign) + status.unreadable if status.surveyed else machine.slots
            yield Host(
                id=machine.id,
                name=machine.name,
                capacity={"slots": machine.slots},
                usage={"slots": taken},
                alive=status.reachable,
                instances_listed=status.has_reported,
                cordoned=not machine.slots or bool(status.reachable and machine.block_reason()),
                labels=machine.labels,
                rack=options.rack if options else None,
                zone=options.zone if options else None,
                attributes=options.attributes if options else {},
            )

    def demand(self, label: str, options: Options) -> Amounts:
        return {"slots": 1}


class StaticDriver(Driver):
    """Existing machines, reached over SSH and cleaned between holders."""

    api_version = 1
    provider_options = StaticOptions
    launcher = StaticLauncher
    deleter = StaticDeleter
    quota = StaticQuota
    inventory = StaticInventory
    # A listing reads only the driver's own records, so it is cheap and has no lag.
    listing_lag = 0.0
    poll_interval = 0.05
    idle_poll_interval = 2.0

    def __init__(
        self, options: StaticOptions, labels: Mapping[str, Options], context: Context
    ) -> None:
        super().__init__(options, labels, context)
        self.pool = MachinePool(options, labels, context)

    @classmethod
    def check_options(cls, options: StaticOptions, labels: Mapping[str, Options]) -> None:
        places: dict[object, str] = {}
        for name, machine in options.machines.items():
            place = options.place(name)
            SSH(link := place.connection)
            if (twin := places.setdefault((link.address, link.port, link.user), name)) != name:
                raise ValueError(f"machines {twin} and {name} are the same; give one more `slots`")
            for label in set(machine.labels or ()) - labels.keys():
                close = difflib.get_close_matches(label, labels, n=1)
                hint = (
                    f"did you mean '{close[0]}'?" if close else "add it to the provider's `labels`"
                )
                raise ValueError(f"machine {name} names the unknown label {label!r}; {hint}")

    def alarms(self) -> Iterable[str]:
        return (alarm for machine in self.pool.occupancy() for alarm in machine.alarms())

    def close(self) -> None:
        self.pool.close()
