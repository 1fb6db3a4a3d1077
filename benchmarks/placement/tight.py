"""How many stacks are refused that fit, with nothing to spare."""

import random
import time

from benchmarks.placement.packing import SECONDS, hosts_taken, nodeyard
from benchmarks.placement.peers import valet
from tests.support.problems import tight_problem

STACKS = 300


def run() -> None:
    problems = [tight_problem(random.Random(seed)) for seed in range(STACKS)]
    print(f"\n{STACKS} stacks of up to {max(len(each.members) for each in problems)} members")
    for name, way in {"Valet's rule": valet, "Nodeyard": nodeyard(SECONDS)}.items():
        refused, longest = 0, 0.0
        for problem in problems:
            began = time.monotonic()
            placements = way(problem)
            longest = max(longest, time.monotonic() - began)
            refused += not (placements and hosts_taken(problem, placements))
        print(f"{name:14}{refused:4} refused; the longest took {longest * 1000:.0f} ms")
