"""One machine, looked after in the background so that a dead one delays no call."""

import hashlib
import math
import threading
from dataclasses import dataclass, field, replace
from typing import TypeVar

from nodeyard.sdk import Context, DriverError, NoCapacity
from nodeyard_static.chore import Chore
from nodeyard_static.claims import Claim, Claims, Marker, Place, Step
from nodeyard_static.options import StaticOptions
from nodeyard_static.remote import Remote, ScriptFailed

T = TypeVar("T")

_LONGEST_RETRY = 10.0


@dataclass(frozen=True, slots=True)
class Knowledge:
    """What the machine last told us. It is replaced whole, so readers need no lock."""

    surveyed: bool = False
    reachable: bool = True
    trouble: str | None = None
    markers: dict[str, Marker] = field(default_factory=dict)
    unreadable: int = 0
    """How many slots are taken by something that we cannot read."""
    failed: dict[str, DriverError] = field(default_factory=dict)
    """The claims that will never serve."""
    unclean: dict[str, str] = field(default_factory=dict)
    """The claims whose clean-up failed, each with the cause."""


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
        """A machine with no slots has left the config, and only has its nodes seen out."""
        self.place = place
        self.id = hashlib.sha256(repr(place.key).encode()).hexdigest()[:16]
        self.name = place.machine
        """As a host."""
        self.slots = slots
        self.labels = labels
        self.remote = Remote(place, options)
        self.known = Knowledge()
        self._interval = options.check_interval
        self._claims = claims
        self._context = context
        self._lock = threading.Lock()
        self._closed = False
        self._survey_at = -math.inf
        self._clean_at: dict[str, float] = {}
        # Apart, so that one holder's long clean-up keeps nobody from another slot.
        self._looking, self._cleaning = (
            Chore(work, self._note_failure, claims.directory / f"{self.id}.{name}.lock", context)
            for name, work in (("look", self._look), ("clean", self._clean_all))
        )

    def obstacle(self) -> str | None:
        """Say why the machine gets no new node."""
        known, name = self.known, self.place.machine
        if known.trouble:
            return (
                f"machine {name} is {'unhealthy' if known.reachable else 'down'}: {known.trouble}"
            )
        if known.unclean:
            return f"machine {name} is quarantined: {next(iter(known.unclean.values()))}"
        return None

    def free_slots(self, claims: list[Claim]) -> int:
        """`claims` are ours on this machine."""
        return self.untaken(claims) if self.known.surveyed and not self.obstacle() else 0

    def untaken(self, claims: list[Claim]) -> int:
        """Count the slots that are not known to be taken."""
        known = self.known
        taken = len(known.markers.keys() | {claim.name for claim in claims}) + known.unreadable
        return max(self.slots - taken, 0)

    def poke(self, *, changed: bool = False) -> None:
        """Start whatever is due. `changed` says that there is a new claim, or a release."""
        now = self._context.clock.monotonic()
        if changed or now >= self._survey_at:
            self._looking.start(again=changed)
        if changed or any(now >= due for due in list(self._clean_at.values())):
            self._cleaning.start(again=changed)

    def close(self) -> None:
        self._closed = True

    def _own_claims(self, *, taken: bool) -> list[Claim]:
        own = (claim for claim in self._claims if claim.place.key == self.place.key)
        return [claim for claim in own if self._claims.has(claim, Step.TAKEN) == taken]

    def _look(self) -> None:
        if self._context.clock.monotonic() >= self._survey_at and not self._closed:
            self._survey()
        for claim in self._own_claims(taken=False):
            if self._closed:
                return
            if not self._claims.has(claim, Step.RELEASED):
                if claim.name not in self.known.failed:
                    self._take(claim)
            elif claim.name in self.known.markers:
                self._claims.note(claim, Step.TAKEN)
            else:
                # Should its marker turn up after all, that keeps the slot, and is found as a leak.
                self._drop(claim)
        self._cleaning.start(again=True)

    def _survey(self) -> None:
        taken = self._own_claims(taken=True)
        try:
            found, trouble = self.remote.survey(self._context.remaining())
        except (DriverError, TimeoutError) as error:
            self._note_failure(error)
            return
        if not self.known.reachable:
            self._clean_at.clear()
        markers = {marker.name: marker for marker in found if marker}
        with self._lock:
            failed = dict(self.known.failed)
            for claim in taken:
                if self._claims.get(claim.name) is None:
                    markers.pop(claim.name, None)  # it was cleaned meanwhile
                elif claim.name not in markers and not trouble:
                    failed[claim.name] = DriverError("its directory is gone from the machine")
            self.known = Knowledge(
                surveyed=True,
                trouble=trouble,
                markers=markers,
                unreadable=found.count(None),
                failed=failed,
                unclean=self.known.unclean,
            )
        self._survey_in(_LONGEST_RETRY if trouble else math.inf)

    def _take(self, claim: Claim) -> None:
        if not self.obstacle():
            try:
                self.remote.claim(claim, self.slots, self._context.remaining())
            except (DriverError, TimeoutError) as error:
                self._note_failure(error)
            else:
                with self._lock:
                    markers = self.known.markers | {claim.name: claim.marker}
                    self.known = replace(self.known, markers=markers)
                self._claims.note(claim, Step.TAKEN)
                return
        with self._lock:
            failed = self.known.failed | {claim.name: NoCapacity(self.obstacle() or "")}
            self.known = replace(self.known, failed=failed)

    def _clean_all(self) -> None:
        for claim in self._own_claims(taken=True):
            due = self._context.clock.monotonic() >= self._clean_at.get(claim.name, -math.inf)
            if due and self._claims.has(claim, Step.RELEASED) and not self._closed:
                self._clean(claim)

    def _clean(self, claim: Claim) -> None:
        try:
            if not self.known.reachable:
                raise DriverError(self.known.trouble)
            self.remote.clean(claim)
        except (DriverError, TimeoutError) as error:
            if self.known.reachable and not isinstance(error, ScriptFailed):
                self._note_failure(error)
            if self.slots:
                with self._lock:
                    unclean = self.known.unclean | {claim.name: str(error)}
                    self.known = replace(self.known, unclean=unclean)
                self._clean_at[claim.name] = self._context.clock.monotonic() + self._interval
                return
            self._context.log.warning("%s was not cleaned: %s", self.place.machine, error)
        self._drop(claim)

    def _drop(self, claim: Claim) -> None:
        def without(facts: dict[str, T]) -> dict[str, T]:
            return {name: fact for name, fact in facts.items() if name != claim.name}

        self._clean_at.pop(claim.name, None)
        with self._lock:
            known = self.known
            self.known = replace(
                known,
                markers=without(known.markers),
                failed=without(known.failed),
                unclean=without(known.unclean),
            )
            self._claims.remove(claim)

    def _note_failure(self, error: Exception) -> None:
        with self._lock:
            reachable = isinstance(error, ScriptFailed)
            self.known = replace(self.known, surveyed=True, reachable=reachable, trouble=str(error))
        self._survey_in(_LONGEST_RETRY)

    def _survey_in(self, at_most: float) -> None:
        self._survey_at = self._context.clock.monotonic() + min(self._interval, at_most)
