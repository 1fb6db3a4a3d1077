"""How many hosts the solver and its peers take, on instances that are read from a folder."""

import resource
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from benchmarks.placement.instances import Instance, read
from benchmarks.placement.peers import Placements, first_fit, valet
from nodeyard.placement.checker import check
from nodeyard.placement.problem import Plan, Problem, Status
from nodeyard.placement.solver import Budget, solve

SECONDS, SECONDS_AT_SCALE = 5, 50


def nodeyard(seconds: float) -> Callable[[Problem], Placements | None]:
    def place(problem: Problem) -> Placements | None:
        plan = solve(problem, Budget(seconds=seconds, clock=time.monotonic))
        return dict(plan.placements) if plan.status is Status.PLACED else None

    return place


def hosts_taken(problem: Problem, placements: Placements | None) -> int:
    plan = Plan(status=Status.PLACED, placements=placements or {})
    if faults := check(problem, plan):
        raise RuntimeError(faults[0])
    return len(set(plan.placements.values()))


def run(folder: Path) -> None:
    instances = [read(path) for path in sorted(folder.glob("*.json"))]
    if not instances:
        raise SystemExit(f"{folder} has no instances")
    if known := [each for each in instances if each.best_known]:
        _against_best_known(known)
    for instance in instances:
        if not instance.best_known:
            _against_the_bound(instance)


def _against_best_known(instances: Sequence[Instance]) -> None:
    ways = {"first fit": first_fit, "Valet's rule": valet, "Nodeyard": nodeyard(SECONDS)}
    print(
        f"\n{f'Hosts, with {SECONDS} s':36}{'best known':>14}" + "".join(f"{w:>14}" for w in ways)
    )
    rows = []
    for each in instances:
        taken = [hosts_taken(each.problem, way(each.problem)) for way in ways.values()]
        rows.append([count / each.best_known - 1 for count in taken])
        print(f"{each.name:36}" + "".join(f"{n:14}" for n in (each.best_known, *taken)), flush=True)
    means = map(statistics.mean, zip(*rows, strict=True))
    print(f"{'mean above best known':50}" + "".join(f"{mean:14.2%}" for mean in means))


def _against_the_bound(instance: Instance) -> None:
    problem, bound = instance.problem, instance.lower_bound
    print(
        f"\n{instance.name}: {len(problem.members):,} members; the lower bound is {bound:,} hosts"
    )
    for name, way in {"first fit": first_fit, "Nodeyard": nodeyard(SECONDS_AT_SCALE)}.items():
        began = time.monotonic()
        placements = way(problem)
        seconds, taken = time.monotonic() - began, hosts_taken(problem, placements)
        print(f"{name:12}{taken:8,} hosts, {taken / bound - 1:6.2%} above it, in {seconds:.0f} s")
    print(f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:8.0f} MiB")
