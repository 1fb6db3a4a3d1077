"""One machine. It is checked and cleaned in the background, so that a dead one delays no call."""

import hashlib
import math
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import TypeVar

from nodeyard.sdk import Context, DriverError, NoCapacity
from nodeyard_static.background_task import BackgroundTask
from nodeyard_static.claims import Claim, Claims, Marker, Place, Step
from nodeyard_static.options import StaticOptions
from nodeyard_static.remote import Remote, ScriptFailed

T = TypeVar("T")

_LONGEST_RETRY = 10.0


@dataclass(frozen=True, slots=True)
class MachineStatus:
    """What the machine last reported. It is replaced whole, so readers need no lock."""

    surveyed: bool = False
    has_reported: bool = False
    """Until it has listed its markers, it may have nodes that another replica claimed."""
    reachable: bool = True
    problem: str | None = None
    markers: dict[str, Marker] = field(default_factory=dict)
    unreadable: int = 0
    """How many slots are taken by a node whose marker cannot be read."""
    failed: dict[str, DriverError] = field(default_factory=dict)
    """The claims that were refused, or whose directory is missing."""
    unclean: dict[str, str] = field(default_factory=dict)
    """The claims whose clean-up failed, each with the cause."""
    leftovers: int = 0
    """How many nodes have left files that the user could not remove."""


class Machine:
    def __init__(
        self,
        place: Place,
        slots: int,
        labels: frozenset[str],
        options: StaticOptions,
        claims: Claims,
        context: Context,
    ) -> None:
        """A machine with no slots was removed from the config, and is kept until its nodes end."""
        self.place = place
        self.id = hashlib.sha256(repr(place.key).encode()).hexdigest()[:16]
        self.name = place.machine
        """The machine's name in the host inventory."""
        self.slots = slots
        self.labels = labels
        self.remote = Remote(place, options)
        self.status = MachineStatus()
        self._interval = options.check_interval
        self._claims = claims
        self._context = context
        self._lock = threading.Lock()
        self._closed = False
        self._survey_at = -math.inf
        self._clean_at: dict[str, float] = {}
        # These are separate tasks, so that a long clean-up does not delay a claim on another slot.
        self._checking, self._cleaning = (
            BackgroundTask(
                work, self._note_failure, claims.directory / f"{self.id}.{name}.lock", context
            )
            for name, work in (("look", self._check), ("clean", self._clean_all))
        )

    def block_reason(self) -> str | None:
        """Return why the machine cannot take a new node, or None if it can."""
        status, name = self.status, self.place.machine
        if status.problem:
            return (
                f"machine {name} is {'unhealthy' if status.reachable else 'down'}: {status.problem}"
            )
        if status.unclean:
            return f"machine {name} is quarantined: {next(iter(status.unclean.values()))}"
        return None

    def alarms(self) -> Iterator[str]:
        if block_reason := self.block_reason():
            yield block_reason
        if self.status.leftovers:
            yield self._leftovers_message()

    def _leftovers_message(self) -> str:
        return (
            f"jobs on machine {self.place.machine} left files that their user cannot remove; "
            f"remove {self.place.directory}/leftovers there as root, and give the provider "
            "a `cleanup` command that removes $NODEYARD_NODE_DIRECTORY"
        )

    def free_slots(self, claims: list[Claim]) -> int:
        """Count the slots that can be claimed now, given this provider's `claims` here."""
        return self.untaken(claims) if self.status.surveyed and not self.block_reason() else 0

    def untaken(self, claims: list[Claim]) -> int:
        """Count the slots that are not known to be taken."""
        status = self.status
        taken = len(status.markers.keys() | {claim.name for claim in claims}) + status.unreadable
        return max(self.slots - taken, 0)

    def start_due_tasks(self, *, changed: bool = False) -> None:
        """Start whatever is due. `changed` says that there is a new claim, or a release."""
        now = self._context.clock.monotonic()
        if changed or now >= self._survey_at:
            self._checking.start(again=changed)
        if changed or any(now >= due for due in list(self._clean_at.values())):
            self._cleaning.start(again=changed)

    def close(self) -> None:
        self._closed = True
        self.remote.ssh.close()

    def _own_claims(self, *, taken: bool) -> list[Claim]:
        own = (claim for claim in self._claims if claim.place.key == self.place.key)
        return [claim for claim in own if self._claims.has(claim, Step.TAKEN) == taken]

    def _check(self) -> None:
        if self._context.clock.monotonic() >= self._survey_at and not self._closed:
            self._survey()
        for claim in self._own_claims(taken=False):
            if self._closed:
                return
            if not self._claims.has(claim, Step.RELEASED):
                if claim.name not in self.status.failed:
                    self._take(claim)
            elif claim.name in self.status.markers:
                self._claims.note(claim, Step.TAKEN)
            else:
                # If its marker appears later, the slot stays taken and is reported as a leak.
                self._drop(claim)
        self._cleaning.start(again=True)

    def _survey(self) -> None:
        taken = self._own_claims(taken=True)
        held = [claim.name for claim in taken if not self._claims.has(claim, Step.RELEASED)]
        try:
            report = self.remote.survey(held, self._context.remaining())
        except (DriverError, TimeoutError) as error:
            self._note_failure(error)
            return
        if not self.status.reachable:
            self._clean_at.clear()
        problem, own = report.problem, {claim.name for claim in taken}
        markers = {marker.name: marker for marker in report.markers.values() if marker}
        # Our own nodes are counted already. One loses its marker while `cleanup` removes it.
        unreadable = [name for name, marker in report.markers.items() if not marker]
        with self._lock:
            failed = dict(self.status.failed)
            for claim in taken:
                if self._claims.get(claim.name) is None:
                    markers.pop(claim.name, None)  # it was cleaned meanwhile
                elif claim.name in markers:
                    failed.pop(claim.name, None)
                elif not problem:
                    failed[claim.name] = DriverError("its directory is gone from the machine")
            self.status = MachineStatus(
                surveyed=True,
                has_reported=True,
                problem=problem,
                markers=markers,
                unreadable=len(set(unreadable) - own),
                failed=failed,
                unclean=self.status.unclean,
                leftovers=report.leftovers,
            )
        self._survey_in(_LONGEST_RETRY if problem else math.inf)

    def _take(self, claim: Claim) -> None:
        if not self.block_reason():
            try:
                self.remote.claim(claim, self.slots, self._context.remaining())
            except (DriverError, TimeoutError) as error:
                self._note_failure(error)
            else:
                with self._lock:
                    markers = self.status.markers | {claim.name: claim.marker}
                    self.status = replace(self.status, markers=markers)
                self._set_up(claim)
                return
        self._fail(claim, NoCapacity(self.block_reason() or ""))

    def _set_up(self, claim: Claim) -> None:
        """A claim whose setup fails is not taken, but its marker gets it cleaned all the same."""
        try:
            self.remote.set_up(claim)
        except (DriverError, TimeoutError) as error:
            self._fail(claim, DriverError(f"on machine {self.place.machine}, {error}"))
        else:
            self._claims.note(claim, Step.TAKEN)

    def _fail(self, claim: Claim, error: DriverError) -> None:
        with self._lock:
            self.status = replace(self.status, failed=self.status.failed | {claim.name: error})

    def _clean_all(self) -> None:
        for claim in self._own_claims(taken=True):
            due = self._context.clock.monotonic() >= self._clean_at.get(claim.name, -math.inf)
            if due and self._claims.has(claim, Step.RELEASED) and not self._closed:
                self._clean(claim)

    def _clean(self, claim: Claim) -> None:
        try:
            if not self.status.reachable:
                raise DriverError(self.status.problem)
            if self.remote.clean(claim):
                self._context.log.warning("%s", self._leftovers_message())
                self._survey_in(0)
        except (DriverError, TimeoutError) as error:
            if self.status.reachable and not isinstance(error, ScriptFailed):
                self._note_failure(error)
            if self.slots:
                with self._lock:
                    unclean = self.status.unclean | {claim.name: str(error)}
                    self.status = replace(self.status, unclean=unclean)
                self._clean_at[claim.name] = self._context.clock.monotonic() + self._interval
                return
            self._context.log.warning("%s was not cleaned: %s", self.place.machine, error)
        self._drop(claim)

    def _drop(self, claim: Claim) -> None:
        def without(facts: dict[str, T]) -> dict[str, T]:
            return {name: fact for name, fact in facts.items() if name != claim.name}

        self._clean_at.pop(claim.name, None)
        with self._lock:
            status = self.status
            self.status = replace(
                status,
                markers=without(status.markers),
                failed=without(status.failed),
                unclean=without(status.unclean),
            )
            self._claims.remove(claim)

    def _note_failure(self, error: Exception) -> None:
        with self._lock:
            reachable = isinstance(error, ScriptFailed)
            self.status = replace(
                self.status, surveyed=True, reachable=reachable, problem=str(error)
            )
        self._survey_in(_LONGEST_RETRY)

    def _survey_in(self, at_most: float) -> None:
        self._survey_at = self._context.clock.monotonic() + min(self._interval, at_most)
