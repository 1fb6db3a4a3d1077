"""Lists the conformance cases in order, and runs them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from nodeyard.sdk import DriverError, NoCapacity
from nodeyard.testing.conformance import (
    capabilities,
    clusters,
    commands,
    delete_faults,
    hosts,
    images,
    launch_faults,
    listing_faults,
    paging,
    sequences,
    single_calls,
)
from nodeyard.testing.conformance.driver_calls import describe
from nodeyard.testing.conformance.harness import Harness
from nodeyard.testing.conformance.outcomes import Breach, Skipped, require
from nodeyard.util.text import printable

Case = Callable[[Harness], str | None]
"""A case that passes may return a note of how much it tried."""


def nothing_is_left(harness: Harness) -> None:
    """Nothing that the kit knows it made is left at the provider."""
    cleanup = harness.cleanup
    harness.settle()
    cleanup.is_needed = True
    try:
        harness.clean_up()
    except (Breach, DriverError) as error:
        if not cleanup.left:
            raise Breach(
                f"{error if isinstance(error, Breach) else describe(error)}; whatever is tagged "
                f"or named with {harness.installation} may be left"
            ) from None
    require(not cleanup.left, cleanup.report(cleanup.left))
    if harness.halted:
        raise Skipped(f"none is listed, but that proves nothing, since {harness.halted}")


HTTP_CASES: tuple[Case, ...] = (
    launch_faults.creations_are_tagged,
    launch_faults.requests_are_throttled,
    listing_faults.stopped_is_listed,
    paging.pages_are_followed,
    listing_faults.listing_survives_faults,
    launch_faults.launch_survives_faults,
    delete_faults.delete_survives_faults,
)

CASES: tuple[Case, ...] = (
    *single_calls.ESSENTIAL,
    HTTP_CASES[0],  # it comes early, since every later launch would leak what it finds
    *single_calls.CASES,
    *capabilities.CASES,
    *commands.CASES,
    *hosts.CASES,
    *clusters.CASES,
    *images.CASES,
    *sequences.CASES,
    *HTTP_CASES[1:],
    nothing_is_left,
)


@dataclass(frozen=True, slots=True)
class Result:
    name: str
    sentence: str
    outcome: Literal["passed", "failed", "skipped"]
    detail: str | None = None


def run_all(harness: Harness) -> Iterator[Result]:
    return (run_case(harness, case) for case in CASES)


def run_case(harness: Harness, case: Case) -> Result:
    """Run one case, and remove what it made."""
    name, sentence = case.__name__, case.__doc__ or case.__name__
    if harness.halted and case is not nothing_is_left:
        return Result(name, sentence, "skipped", f"it is not safe to go on: {harness.halted}")
    outcome = _outcome_of(harness, case)
    if isinstance(outcome, Breach) and case in single_calls.ESSENTIAL:
        harness.halted = f"the case {name} failed"
    if case is not nothing_is_left:
        if cleanup_failure := _outcome_of(harness, Harness.clean_up):
            outcome = outcome if isinstance(outcome, Breach) else cleanup_failure
        if cleanup_failure or harness.cleanup.left:
            harness.halted = harness.halted or f"what the case {name} made could not be removed"
    if not isinstance(outcome, Exception):
        return Result(name, sentence, "passed", outcome and _shown(harness, outcome))
    if isinstance(outcome, Skipped):
        return Result(name, sentence, "skipped", _shown(harness, str(outcome)))
    trouble, harness.traffic.trouble = harness.traffic.trouble, None
    return Result(name, sentence, "failed", _shown(harness, f"{outcome}\n{trouble or ''}"))


def _outcome_of(harness: Harness, step: Case) -> Breach | Skipped | str | None:
    """Run a step. If a zone turns out to be full, run it again in the room that is left."""
    try:
        while True:
            try:
                return step(harness)
            except NoCapacity as error:
                spec = harness.refused
                if harness.inventory or not spec:
                    raise
                zones = harness.zones_for(spec.label)
                is_news = zones.mark_full(spec.zone)
                if not is_news or (not zones.room and spec.label == harness.chosen_label):
                    harness.halted = f"no zone has capacity for {spec.label}"
                    raise Breach(f"{harness.halted}: {describe(error)}") from None
                harness.clean_up()
    except (Breach, Skipped) as outcome:
        return outcome
    except Exception as error:
        return Breach(describe(error, harness.driver))


def _shown(harness: Harness, text: str) -> str:
    lines = harness.factory.redact(text).splitlines()
    return "\n".join(printable(" ".join(line.split())) for line in lines if line.strip())
