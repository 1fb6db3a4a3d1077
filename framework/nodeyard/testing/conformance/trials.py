"""Makes a driver call while its HTTP requests are watched or broken."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from nodeyard.sdk import DriverError, RateLimited
from nodeyard.testing.conformance.driver_calls import describe, place_of_thread
from nodeyard.testing.conformance.harness import Harness
from nodeyard.testing.conformance.outcomes import Breach, Skipped
from nodeyard.testing.relay.exchanges import Exchange, Fault
from nodeyard.testing.relay.traffic import Break, Step, Watch
from nodeyard.util.text import listed, plural

# A call in which a request hangs gets this long, on top of twice the time that it usually takes.
HANG_SECONDS = 0.5


@dataclass(frozen=True, slots=True)
class Recording:
    """The requests of a call that nothing disturbed."""

    exchanges: list[Exchange]
    seconds: float


@dataclass(slots=True)
class Outcome:
    watch: Watch
    result: Any = None
    error: DriverError | None = None
    place: str = ""
    """The driver's line that sent the broken request."""


class Finding(Breach):
    """A bug that a fault has brought out. Each `kind` is reported once."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(f"{kind}: {message}")
        self.kind = kind


def require_relay(harness: Harness) -> None:
    if harness.relay is None:
        raise Skipped("it needs --intercept")


def listing_requests(harness: Harness) -> list[Exchange]:
    """Return the requests of a new driver object's first listing. Skip the case if it has none."""
    with harness.restarted():
        exchanges = record(harness, harness.listing).exchanges
    if not exchanges and harness.relay:
        raise Breach(
            "no request of list_instances came through the relay: intercept the option that holds "
            "the URL to which the driver really sends its requests"
        )
    if not exchanges:
        raise Skipped("the kit sees no HTTP request; if the driver makes any, use --intercept")
    # If a listing is all that the kit can name, the name says nothing about other requests.
    harness.traffic.harmless |= {
        each.name for each in exchanges if each.action or each.path.strip("/")
    }
    return exchanges


def record(harness: Harness, work: Callable[[], object]) -> Recording:
    began = time.monotonic()
    with harness.traffic.watching(Watch()) as watch:
        work()
    return Recording(watch.exchanges, time.monotonic() - began)


def attempt(
    harness: Harness, what: str, work: Callable[[], object], watch: Watch, usual: float = 0.0
) -> Outcome:
    """Call the driver under a watch, and return what came of it. `usual` is the call's time."""
    outcome, threads = Outcome(watch), list[int]()
    hangs = watch.planned is not None and watch.planned.fault is Fault.HANG
    seconds = min(2 * usual + HANG_SECONDS, harness.policy.call_timeout) if hangs else None

    def note_place() -> None:
        outcome.place = place_of_thread(harness.driver, threads[-1])

    def unpaused() -> object:
        threads.append(threading.get_ident())
        try:
            return work()
        except Exception as error:
            typed = error if isinstance(error, DriverError) else harness.driver.classify(error)
            if not (isinstance(typed, RateLimited) and watch.broken):
                raise
            # Only the kit asked for this pause, so there is no need to wait for it.
            outcome.error = typed
            return None

    watch.on_break = lambda: note_place() if threads else None
    try:
        with harness.traffic.watching(watch):
            outcome.result = harness.call(what, unpaused, seconds=seconds)
    except DriverError as error:
        outcome.error = error
    except Breach as breach:
        raise Finding("no time-out", str(breach)) from None
    finally:
        for exchange in watch.exchanges:
            exchange.ended.wait(harness.policy.call_timeout)
    return outcome


def told(outcome: Outcome, what: str) -> str:
    """Say how a call ended, for a message."""
    ending = f"raised {type(outcome.error).__name__}" if outcome.error else "returned normally"
    return f"{what} {ending}"


def require_rate_limited(harness: Harness, outcome: Outcome, what: str) -> None:
    """A 429 must be reported as one, unless the call got over it or has changed something."""
    watch, error = outcome.watch, outcome.error
    if not any(each.fault is Fault.THROTTLE for each in watch.exchanges):
        return
    has_changed = harness.traffic.accepted_writes(watch.exchanges)
    if error and not isinstance(error, RateLimited) and not has_changed:
        raise Finding(
            "429 not reported",
            f"{told(outcome, what)}, so Nodeyard would not pause: raise RateLimited for the status "
            "429, whatever the reply's body is",
        )


def require_recovery(harness: Harness, call: Callable[[], object]) -> None:
    """Require that a call works again. A driver may hold back for a while after an error."""
    errors: list[DriverError] = []

    def works() -> bool:
        try:
            call()
        except DriverError as error:
            errors.append(error)
            return False
        return True

    if not harness.poll(works, harness.policy.call_timeout):
        cause = f"after the fault was over, {describe(errors[-1])}"
        raise Finding("no recovery", f"{cause}: cache no failure")


@dataclass
class Trials:
    """Runs one trial for each way to break each request, and collects what they find."""

    harness: Harness
    _findings: dict[str, str] = field(default_factory=dict)
    _tried: list[Break] = field(default_factory=list)
    _missed: list[Break] = field(default_factory=list)
    _outcome: Outcome | None = None

    def breaks(self, steps: Iterable[Step], delivered: Iterable[Fault] = ()) -> Iterator[Break]:
        """Yield the trials to run. With the `delivered` faults, a write still reaches the cloud."""
        faults = list(Fault) if self.harness.relay else [Fault.REFUSE]
        done = {each.step for each in self._tried}
        for step in steps:
            for fault in faults if step not in done else ():
                delivers = fault is Fault.LOSE_REPLY or (step.writes and fault in delivered)
                yield Break(step, fault, delivers)

    def attempt(
        self,
        what: str,
        work: Callable[[], object],
        planned: Break,
        usual: Recording,
        watch: Watch | None = None,
    ) -> Outcome:
        watch = watch or Watch(planned=planned)
        self._outcome = Outcome(watch)
        self._outcome = attempt(self.harness, what, work, watch, usual.seconds)
        return self._outcome

    @contextmanager
    def trying(self, planned: Break) -> Iterator[None]:
        """Surround one trial. If it finds a bug, the others still run."""
        self._outcome = None
        try:
            yield
        except Finding as finding:
            place = self._outcome.place if self._outcome else ""
            self._findings.setdefault(finding.kind, f"when {planned}{place}, {finding}")
        finally:
            was_hit = self._outcome and self._outcome.watch.broken
            (self._tried if was_hit else self._missed).append(planned)

    def skip(self, planned: Break) -> None:
        self._missed.append(planned)

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Surround all trials, and fail with their findings, even if something else goes wrong."""
        try:
            yield
        except (Breach, DriverError, Skipped) as error:
            if not self._findings:
                raise
            if not isinstance(error, Skipped):
                self._findings[""] = str(error) if isinstance(error, Breach) else describe(error)
        if self._findings:
            raise Breach("\n".join(self._findings.values()))

    def summary(self, what: str) -> str:
        """Say what was tried, and leave a note for the kit's summary of what was not."""
        if missed := [str(each) for each in self._missed if each not in self._tried]:
            self.harness.untried.append(f"What {what} does if {listed(dict.fromkeys(missed), 4)}.")
        if not self._tried:
            raise Skipped(f"the kit could break no request of {what}")
        steps = dict.fromkeys(str(each.step) for each in self._tried)
        return f"tried {plural(len(set(self._tried)), 'fault')} on {', '.join(steps)}"
