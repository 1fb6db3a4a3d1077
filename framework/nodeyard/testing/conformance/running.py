"""The cases in their order, and the running of them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from nodeyard.testing.conformance import (
    capabilities,
    clusters,
    hosts,
    images,
    sequences,
    single_calls,
)
from nodeyard.testing.conformance.bench import Bench
from nodeyard.testing.conformance.calling import describe
from nodeyard.testing.conformance.verdicts import Breach, Skipped, require
from nodeyard.text import listed

Case = Callable[[Bench], None]


def nothing_is_left(bench: Bench) -> None:
    """Nothing that these cases made is left at the provider."""
    bench.settle()
    bench.proven_clean = False
    bench.tidy()
    require(
        not bench.unseen,
        f"launch returned {listed(sorted(bench.unseen))}, which no listing showed with the kit's "
        "tags, so the kit left that alone: look at the provider, and delete it if it is ours",
    )
    if bench.halted:
        raise Skipped(f"none is listed, but that proves nothing, since {bench.halted}")


CASES: tuple[Case, ...] = (
    *single_calls.CASES,
    *capabilities.CASES,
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


def run_all(bench: Bench) -> Iterator[Result]:
    return (run_case(bench, case) for case in CASES)


def run_case(bench: Bench, case: Case) -> Result:
    """Run one case, and remove what it made."""
    name, sentence = case.__name__, case.__doc__ or case.__name__
    if bench.halted and case is not nothing_is_left:
        return Result(name, sentence, "skipped", f"it is not safe to go on: {bench.halted}")
    failure = _failure_of(bench, case)
    if isinstance(failure, Breach) and case in single_calls.ESSENTIAL:
        bench.halted = f"the case {name} failed"
    if case is not nothing_is_left and (untidy := _failure_of(bench, Bench.tidy)):
        bench.halted = f"what the case {name} made could not be removed"
        failure = failure if isinstance(failure, Breach) else untidy
    if failure is None:
        return Result(name, sentence, "passed")
    detail = bench.assembler.redact(" ".join(str(failure).split()))
    return Result(name, sentence, "failed" if isinstance(failure, Breach) else "skipped", detail)


def _failure_of(bench: Bench, step: Case) -> Breach | Skipped | None:
    try:
        step(bench)
    except (Breach, Skipped) as verdict:
        return verdict
    except Exception as error:
        return Breach(describe(error))
    return None
