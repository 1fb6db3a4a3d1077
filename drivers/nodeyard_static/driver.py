"""The driver for existing machines. An instance is one slot of one machine, for one holder."""

import dataclasses
import difflib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from nodeyard.sdk import (
    SSH,
    Amounts,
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
)
from nodeyard_static.claims import Claim, Marker, Step
from nodeyard_static.fleet import Fleet
from nodeyard_static.machine import Machine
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
        return self.driver.fleet.claim(spec).name

    def list_instances(self) -> Iterable[Instance]:
        fleet, instances = self.driver.fleet, dict[str, Instance]()
        fleet.look_around()
        for machine, claims in fleet.occupancy().items():
            state = State.UNKNOWN if machine.known.trouble else State.RUNNING
            # Markers without a claim are another installation's, or leaks.
            for marker in machine.known.markers.values():
                instances.setdefault(marker.name, _instance(machine, marker, state, None))
            for claim in claims:
                instances[claim.name] = _instance(
                    machine, claim.marker, *self._state(machine, claim)
                )
        return instances.values()

    def probe(self, instance: Instance) -> bool:
        return instance.state is State.RUNNING  # taking the slot has logged in and checked health

    def execute(self, instance: Instance, command: Command) -> Process:
        machine, claim = self._find(instance)
        owner = Owner.of(claim.marker.tags)
        env = {"NODEYARD_NODE": owner.node if owner else "", **command.env}
        command = Command(argv=command.argv, env=env)
        return machine.remote.start(claim, command, self.context.remaining())

    def grant(self, instance: Instance, ssh_keys: Sequence[str]) -> None:
        machine, claim = self._find(instance)
        if not machine.known.reachable:
            raise DriverError(machine.obstacle())
        machine.remote.grant(claim, ssh_keys, self.context.remaining())

    def _find(self, instance: Instance) -> tuple[Machine, Claim]:
        if (claim := self.driver.fleet.claims.get(instance.id)) is None:
            raise NotFound(f"there is no static node {instance.id}")
        return self.driver.fleet.machine_at(claim.place), claim

    def _state(self, machine: Machine, claim: Claim) -> tuple[State, DriverError | None]:
        claims, known = self.driver.fleet.claims, machine.known
        if claims.has(claim, Step.RELEASED):
            return State.DELETING, None
        if error := known.failed.get(claim.name):
            return State.FAILED, error
        if not claims.has(claim, Step.TAKEN):
            return State.STARTING, None
        return State.UNKNOWN if known.trouble else State.RUNNING, None


class StaticDeleter(NodeDeleter):
    driver: "StaticDriver"

    def delete(self, instance: Instance) -> None:
        fleet = self.driver.fleet
        claim = fleet.claims.get(instance.id) or self._claim_a_leftover(instance)
        machine = fleet.machine_at(claim.place)
        fleet.claims.note(claim, Step.RELEASED)
        machine.poke(changed=True)
        if claim.name in machine.known.unclean:
            raise DriverError(machine.obstacle())

    def _claim_a_leftover(self, instance: Instance) -> Claim:
        fleet = self.driver.fleet
        for machine in fleet.occupancy():
            if marker := machine.known.markers.get(instance.id):
                claim = Claim(marker=marker, place=machine.place)
                fleet.claims.add(claim, Step.TAKEN, Step.RELEASED)
                return claim
        raise NotFound(f"there is no static node {instance.id}")


class StaticQuota(QuotaSupport):
    """Each label is a resource, `slots/LABEL`: the slots of the machines that serve it."""

    driver: "StaticDriver"
    max_age = 1.0  # nothing is asked of the machines

    def limits(self) -> Amounts:
        limits: Counter[str] = Counter(dict.fromkeys(map(_slots, self.driver.labels), 0))
        for machine, claims in self.driver.fleet.occupancy().items():
            limits.update({_slots(label): machine.slots for label in machine.labels})
            # A node's cost is fixed, so a machine that no longer serves a label still lends a slot.
            paid = (label for claim in claims for label in claim.paid_for)
            limits.update(_slots(label) for label in paid if label not in machine.labels)
        return limits

    def cost(self, label: str, options: Options) -> Amounts:
        return {_slots(other): 1 for other in self.driver.fleet.sharing(label)}

    def foreign_usage(self, listing: Listing) -> Amounts:
        """Count each slot that is not free and not paid for: dead machines' too."""
        usage: Counter[str] = Counter()
        ours = {instance.id for instance in listing.ours}
        for machine, claims in self.driver.fleet.occupancy().items():
            unfree = machine.slots - machine.free_slots(claims)
            for label in machine.labels:
                paid = sum(label in claim.paid_for for claim in claims if claim.name in ours)
                usage[_slots(label)] += max(unfree - paid, 0)
        return usage


def _slots(label: str) -> str:
    return f"slots/{label}"


class StaticInventory(HostInventory):
    driver: "StaticDriver"

    def list_hosts(self, listing: Listing) -> Iterable[Host]:
        foreign = {instance.id for instance in listing.foreign}
        for machine, claims in self.driver.fleet.occupancy().items():
            known, options = machine.known, self.driver.options.machines.get(machine.name)
            there = known.markers.keys() | {claim.name for claim in claims}
            # Until it has answered, all its slots may be others'.
            taken = len(there & foreign) + known.unreadable if known.surveyed else machine.slots
            yield Host(
                id=machine.id,
                name=machine.name,
                capacity={"slots": machine.slots},
                usage={"slots": taken},
                alive=known.reachable,
                cordoned=not machine.slots or bool(known.reachable and machine.obstacle()),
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
    # A listing reads only what is known here, so it is cheap and never behind.
    listing_lag = 0.0
    poll_interval = 0.05
    idle_poll_interval = 2.0

    def __init__(
        self, options: StaticOptions, labels: Mapping[str, Options], context: Context
    ) -> None:
        super().__init__(options, labels, context)
        self.fleet = Fleet(options, labels, context)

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
                cure = (
                    f"did you mean '{close[0]}'?" if close else "add it to the provider's `labels`"
                )
                raise ValueError(f"machine {name} names the unknown label {label!r}; {cure}")

    def alarms(self) -> Iterable[str]:
        return filter(None, (machine.obstacle() for machine in self.fleet.occupancy()))

    def close(self) -> None:
        self.fleet.close()
