"""One machine, looked after in the background so that a dead one delays no call."""

import fcntl
import hashlib
import math
import threading
from dataclasses import dataclass, field, replace
from typing import Any

from nodeyard.sdk import Context, DriverError, NoCapacity
from nodeyard_static.claims import Claim, Claims, Marker, Place, Step
from nodeyard_static.options import StaticOptions
from nodeyard_static.remote import Remote, ScriptFailed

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
        self.slots = slots
        self.labels = labels
        self.remote = Remote(place, options)
        self.known = Knowledge()
        self._interval = options.check_interval
        self._claims = claims
        self._context = context
        self._lock = threading.Lock()
        self._busy = self._again = self._closed = False
        self._survey_at = -math.inf
        self._clean_at: dict[str, float] = {}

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
        known = self.known
        if not known.surveyed or self.obstacle():
            return 0
        taken = len(known.markers.keys() | {claim.name for claim in claims}) + known.unreadable
        return max(self.slots - taken, 0)

    def poke(self, *, changed: bool = False) -> None:
        """Start whatever is due, unless something is under way."""
        now = self._context.clock.monotonic()
        if not changed and now < min([self._survey_at, *list(self._clean_at.values())]):
            return
        with self._lock:
            self._again |= changed
            if self._busy:
                return
            self._busy = True
        self._context.spawn(self._work)

    def close(self) -> None:
        self._closed = True

    def _work(self) -> None:
        while True:
            self._again = False
            try:
                self._take_turn()
            except Exception as error:
                self._learn(surveyed=True, reachable=False, trouble=str(error))
                self._survey_at = self._context.clock.monotonic() + self._retry_interval()
                self._clean_at.clear()
            with self._lock:
                self._busy = self._again and not self._closed
                if not self._busy:
                    return

    def _take_turn(self) -> None:
        self._claims.directory.mkdir(0o700, parents=True, exist_ok=True)
        name = hashlib.sha256(repr(self.place.key).encode()).hexdigest()[:16]
        with (self._claims.directory / f"{name}.lock").open("w") as lock:
            # After a reload, the driver that this one replaces may still be at work.
            fcntl.flock(lock, fcntl.LOCK_EX)
            if self._context.clock.monotonic() >= self._survey_at:
                self._survey()
            for claim in self._own_claims():
                if self._closed:
                    return
                if self._claims.has(claim, Step.RELEASED):
                    self._clean(claim)
                elif (
                    not self._claims.has(claim, Step.TAKEN) and claim.name not in self.known.failed
                ):
                    self._take(claim)

    def _own_claims(self) -> list[Claim]:
        return [claim for claim in self._claims if claim.place.key == self.place.key]

    def _survey(self) -> None:
        try:
            found, trouble = self.remote.survey(self._context.remaining())
        except (DriverError, TimeoutError) as error:
            self._note_failure(error)
            return
        if not self.known.reachable:
            self._clean_at.clear()
        markers = {marker.name: marker for marker in found if marker}
        gone = {
            claim.name: DriverError("its directory is gone from the machine")
            for claim in self._own_claims()
            if self._claims.has(claim, Step.TAKEN) and claim.name not in markers and not trouble
        }
        self._learn(
            surveyed=True,
            reachable=True,
            trouble=trouble,
            markers=markers,
            unreadable=found.count(None),
            failed=self.known.failed | gone,
        )
        wait = self._retry_interval() if trouble else self._interval
        self._survey_at = self._context.clock.monotonic() + wait

    def _take(self, claim: Claim) -> None:
        try:
            if obstacle := self.obstacle():
                raise NoCapacity(obstacle)
            self.remote.claim(claim.marker, self.slots, self._context.remaining())
        except (DriverError, TimeoutError) as error:
            if not isinstance(error, NoCapacity):
                self._note_failure(error)
            cause = NoCapacity(self.obstacle() or str(error))
            self._learn(failed=self.known.failed | {claim.name: cause})
            return
        self._learn(markers=self.known.markers | {claim.name: claim.marker})
        self._claims.note(claim, Step.TAKEN)

    def _clean(self, claim: Claim) -> None:
        if self._context.clock.monotonic() < self._clean_at.get(claim.name, -math.inf):
            return
        # A marker of ours that this leaves behind keeps its slot, and is found again as a leak.
        can_be_left = not self.slots or not self._claims.has(claim, Step.TAKEN)
        try:
            if self._claims.has(claim, Step.TAKEN) or claim.name in self.known.markers:
                if not self.known.reachable:
                    raise DriverError(self.known.trouble)
                self.remote.clean(claim.marker)
        except (DriverError, TimeoutError) as error:
            if self.known.reachable and not isinstance(error, ScriptFailed):
                self._note_failure(error)
            if not can_be_left:
                self._learn(unclean=self.known.unclean | {claim.name: str(error)})
                self._clean_at[claim.name] = self._context.clock.monotonic() + self._interval
                return
            self._context.log.warning("%s was not cleaned: %s", self.place.machine, error)
        known = self.known
        self._clean_at.pop(claim.name, None)
        self._learn(
            **{
                name: {
                    key: value for key, value in getattr(known, name).items() if key != claim.name
                }
                for name in ("markers", "failed", "unclean")
            }
        )
        self._claims.remove(claim)

    def _note_failure(self, error: Exception) -> None:
        self._learn(surveyed=True, reachable=isinstance(error, ScriptFailed), trouble=str(error))
        self._survey_at = self._context.clock.monotonic() + self._retry_interval()

    def _retry_interval(self) -> float:
        return min(self._interval, _LONGEST_RETRY)

    def _learn(self, **changes: Any) -> None:
        self.known = replace(self.known, **changes)
