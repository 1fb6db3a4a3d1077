"""Lists the conformance cases in order, and runs them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from nodeyard.testing.conformance import (
    capabilities,
    clusters,
    commands,
    hosts,
    images,
    sequences,
    single_calls,
)
from nodeyard.testing.conformance.driver_calls import describe
from nodeyard.testing.conformance.harness import Harness
from nodeyard.testing.conformance.outcomes import Breach, Skipped, require
from nodeyard.util.text import listed

Case = Callable[[Harness], None]


def nothing_is_left(harness: Harness) -> None:
    """Nothing that these cases made is left at the provider."""
    harness.settle()
    harness.proven_clean = False
    harness.clean_up()
    require(
        not harness.unseen,
        f"launch returned {listed(sorted(harness.unseen))}, which no listing showed with the kit's "
        "tags, so it was not deleted: check at the provider, and delete it if the kit created it",
    )
    if harness.halted:
        raise Skipped(f"none is listed, but that proves nothing, since {harness.halted}")


CASES: tuple[Case, ...] = (
    *single_calls.CASES,
    *capabilities.CASES,
    *commands.CASES,
    *hosts.CASES,
    *clusters.CASES,
    *images.CASES,
    *sequences.CASES,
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
    failure = _failure_of(harness, case)
    if isinstance(failure, Breach) and case in single_calls.ESSENTIAL:
        harness.halted = f"the case {name} failed"
    if case is not nothing_is_left and (cleanup_failure := _failure_of(harness, Harness.clean_up)):
        harness.halted = f"what the case {name} made could not be removed"
        failure = failure if isinstance(failure, Breach) else cleanup_failure
    if failure is None:
        return Result(name, sentence, "passed")
    detail = harness.factory.redact(" ".join(str(failure).split()))
    return Result(name, sentence, "failed" if isinstance(failure, Breach) else "skipped", detail)


def _failure_of(harness: Harness, step: Case) -> Breach | Skipped | None:
    try:
        step(harness)
    except (Breach, Skipped) as outcome:
        return outcome
    except Exception as error:
        return Breach(describe(error))
    return None
