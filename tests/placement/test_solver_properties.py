"""The solver against brute force, and against problems that are built to have a plan."""

import os
import random
from dataclasses import replace

import numpy as np
import pytest

from nodeyard.placement.checker import check
from nodeyard.placement.problem import Problem, Status
from nodeyard.placement.solver import Budget, model, packing, planner, solve
from nodeyard.placement.solver.bounds import fewest_hosts
from nodeyard.placement.solver.model import Model, Source
from tests.support.problems import (
    Disks,
    group,
    host,
    hosts,
    member,
    opened,
    random_problem,
    tight_problem,
    valid_placements,
)

CASES = int(os.environ.get("SOLVER_CASES", "250"))
ROUNDING_SEED = 4504
"""Here rounding leaves a load on a full host that has no member to move."""


@pytest.fixture(scope="module")
def cases():
    """Small problems, each with all of its plans."""
    problems = [random_problem(random.Random(seed)) for seed in range(CASES)]
    return [(each, list(valid_placements(each))) for each in problems]


def test_the_cases_are_of_both_kinds(cases):
    assert 0.3 < sum(bool(plans) for _, plans in cases) / CASES < 0.7


@pytest.mark.parametrize(("spread", "pairs"), [(False, 200), (True, 200), (False, 0)])
def test_it_places_just_what_brute_force_can(cases, monkeypatch, spread, pairs):
    monkeypatch.setattr(model, "_MANY_PAIRS", pairs)
    for seed, (problem, plans) in enumerate(cases):
        plan = solve(replace(problem, spread=spread), Budget())
        assert plan.status == ("placed" if plans else "impossible"), seed
        assert not check(problem, plan), seed
        assert (plan.reason is None) == bool(plans), seed


def test_pack_takes_the_fewest_hosts_unless_a_quorum_is_safer_on_more(cases):
    for seed, (problem, plans) in enumerate(cases):
        if plans and all(each.rule != "quorum-diversity" for each in problem.groups):
            fewest = min(opened(problem, plan) for plan in plans)
            assert opened(problem, solve(problem, Budget()).placements) == fewest, seed


def test_no_plan_beats_the_lower_bound(cases):
    for seed, (problem, plans) in enumerate(cases):
        if plans:
            least = min(len(set(plan.values())) for plan in plans)
            source, given = Source(problem), np.zeros(len(problem.hosts), dtype=bool)
            assert fewest_hosts(Model(source, source.whole), given) <= least, seed


@pytest.mark.parametrize("steps", [0, 25])
def test_a_small_budget_gives_no_wrong_answer(cases, steps):
    for seed, (problem, plans) in enumerate(cases):
        plan = solve(problem, Budget(steps=steps))
        assert plan.status != ("impossible" if plans else "placed"), seed
        assert "checker" not in (plan.reason or ""), seed


def test_preferred_hosts_that_make_a_plan_are_all_kept(cases):
    for seed, (problem, plans) in enumerate(cases):
        if plans:
            wanted = random.Random(seed).choice(plans)
            people = [replace(each, prefer=wanted.get(each.name)) for each in problem.members]
            assert solve(replace(problem, members=people), Budget()).placements == wanted, seed


@pytest.mark.parametrize("whole", [1_500, 3], ids=["all hosts", "windows"])
def test_moves_and_swaps_alone_break_no_rule(monkeypatch, whole):
    monkeypatch.setattr(planner, "backtrack", lambda *_: Status.UNDECIDED)
    monkeypatch.setattr(packing, "_EXACT_ITEMS", 0)
    monkeypatch.setattr(packing, "_WHOLE_ITEMS", whole)
    monkeypatch.setattr(packing, "_WINDOW_ITEMS", min(whole + 3, 300))
    repaired, repair = [], packing.repair
    monkeypatch.setattr(packing, "repair", lambda *a: repaired.append(repair(*a)) or repaired[-1])
    for seed in (*range(CASES), ROUNDING_SEED):
        problem = random_problem(random.Random(seed), most_hosts=7, most_new=12)
        plan = solve(problem, Budget(steps=600))
        assert "checker" not in (plan.reason or ""), seed
    assert min(repaired.count(True), repaired.count(False)) >= 3


def test_no_tight_stack_is_refused():
    for seed in range(60):
        assert solve(tight_problem(random.Random(seed)), Budget()).status == "placed", seed


def test_moves_and_swaps_fill_hosts_that_a_greedy_pass_cannot(monkeypatch):
    monkeypatch.setattr(planner, "backtrack", lambda *_: Status.UNDECIDED)
    problem = replace(tight_problem(random.Random(0), count=20), hosts=hosts(20, 66, 264))
    assert solve(problem, Budget(steps=0)).status == "undecided"
    assert solve(problem, Budget()).status == "placed"
    roomy = replace(problem, hosts=hosts(40, 66, 264))
    assert opened(roomy, solve(roomy, Budget(polish=False)).placements) > 20
    assert opened(roomy, solve(roomy, Budget()).placements) == 20


def test_members_with_many_foes_are_packed_as_they_were_planted():
    dice = random.Random(0)
    people = [member(f"m{n}", cores=(2, 3, 5)[n % 3]) for n in range(90)]
    pairs = [(a, b) for a in range(90) for b in range(a) if a // 3 != b // 3]
    groups = [
        group(f"g{a}x{b}", "diversity", "host", [people[a], people[b]])
        for a, b in dice.sample(pairs, 1_800)
    ]
    problem = Problem(hosts=hosts(60, cores=10), members=people, groups=groups)
    assert opened(problem, solve(problem, Budget(polish=False)).placements) > 30
    assert opened(problem, solve(problem, Budget()).placements) == 30


def test_a_plugins_refusal_gives_no_false_impossible():
    for seed in range(50):
        dice = random.Random(seed)
        sizes = [[[dice.randint(1, 5) for _ in range(2)] for _ in range(2)] for _ in range(2)]
        machines = [
            host(f"h{n}", 99, pools={"disks": Disks(tuple(map(sum, disks)))})
            for n, disks in enumerate(sizes)
        ]
        wanted = [size for disks in sizes for disk in disks for size in disk]
        dice.shuffle(wanted)
        people = [member(f"m{n}", requests={"disks": {"size": s}}) for n, s in enumerate(wanted)]
        assert solve(Problem(hosts=machines, members=people), Budget()).status == "placed", seed
