"""A provider's pool of machines, and the claiming of their slots."""

import secrets
import threading
from collections.abc import Collection

from nodeyard.sdk import Context, LaunchSpec, NoCapacity
from nodeyard_static.claims import LEAST_MARK, Claim, Claims, Marker, Place, Step
from nodeyard_static.machine import Machine
from nodeyard_static.options import StaticOptions

_FIRST_SURVEY_SECONDS = 3.0
_LABEL_TAG = "nodeyard-label"


class MachinePool:
    def __init__(self, options: StaticOptions, labels: Collection[str], context: Context) -> None:
        self.claims = Claims(context.state_dir / context.provider)
        self._options = options
        self._labels = labels
        self._context = context
        self._lock = threading.Lock()
        self._wait_until: float | None = None
        self._former: dict[object, Machine] = {}
        self._configured: dict[object, Machine] = {}
        for name, each in options.machines.items():
            place = options.place(name)
            served = frozenset(each.labels or labels)
            self._configured[place.key] = Machine(
                place, each.slots, served, options, self.claims, context
            )

    def serving(self, label: str) -> list[Machine]:
        return [machine for machine in self._configured.values() if label in machine.labels]

    def sharing(self, label: str) -> tuple[str, ...]:
        """Return the labels that lose a slot to a node of `label`, on whichever machine it runs."""
        own = set(self.serving(label))
        return tuple(other for other in self._labels if own <= set(self.serving(other)))

    def machine_at(self, place: Place) -> Machine:
        if machine := self._configured.get(place.key) or self._former.get(place.key):
            return machine
        machine = Machine(place, 0, frozenset(), self._options, self.claims, self._context)
        namesakes = (*self._configured.values(), *self._former.values())
        if any(each.name == machine.name for each in namesakes):
            machine.name += f".{machine.id[:8]}"
        return self._former.setdefault(place.key, machine)

    def occupancy(self) -> dict[Machine, list[Claim]]:
        """Return the claims on each machine that is in the config or still has claims."""
        found: dict[Machine, list[Claim]] = {machine: [] for machine in self._configured.values()}
        for claim in self.claims:
            found.setdefault(self.machine_at(claim.place), []).append(claim)
        return found

    def refresh(self) -> None:
        """Start the checks that are due. After start-up, wait briefly for machines to answer."""
        clock, machines = self._context.clock, self.occupancy()
        for machine in machines:
            machine.start_due_tasks()
        self._wait_until = self._wait_until or clock.monotonic() + _FIRST_SURVEY_SECONDS
        while clock.monotonic() < self._wait_until and not all(
            any(machine.free_slots(machines[machine]) for machine in self.serving(label))
            or all(machine.status.surveyed for machine in self.serving(label))
            for label in self._labels
        ):
            clock.sleep(min(0.02, self._context.remaining()))

    def claim(self, spec: LaunchSpec) -> Claim:
        """Claim a slot of `spec.host`. The machine confirms or refuses it in the background."""
        machine = next((each for each in self.serving(spec.label) if each.name == spec.host), None)
        if machine is None:
            raise NoCapacity(f"there is no machine {spec.host} that serves {spec.label}")
        with self._lock:
            if block_reason := machine.block_reason():
                raise NoCapacity(block_reason)
            if not machine.untaken(self.occupancy()[machine]):
                raise NoCapacity(f"machine {machine.name} has no free slot")
            mark = LEAST_MARK + secrets.randbelow(LEAST_MARK)
            marker = Marker(name=spec.name, tags=dict(spec.tags), mark=mark)
            claim = Claim(marker=marker, place=machine.place, paid_for=self.sharing(spec.label))
            self.claims.add(claim)
        machine.start_due_tasks(changed=True)
        return claim

    def find(self, name: str, *steps: Step) -> Claim | None:
        """Return a claim. If this server lacks it, as after a failover, make it from its marker."""
        if claim := self.claims.get(name):
            return claim
        with self._lock:
            for machine in self.occupancy():
                if marker := machine.status.markers.get(name):
                    label = marker.tags.get(_LABEL_TAG, "")
                    paid_for = self.sharing(label) if label in machine.labels else ()
                    claim = Claim(marker=marker, place=machine.place, paid_for=paid_for)
                    self.claims.add(claim, Step.TAKEN, *steps)
                    return claim
        return None

    def close(self) -> None:
        for machine in (*self._configured.values(), *self._former.values()):
            machine.close()
