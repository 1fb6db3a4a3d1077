"""The fixed seeds. `make soak` runs thousands."""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from nodeyard.engine.reconcile import instances
from tests.simulation.runner import run
from tests.simulation.world import FAULTS, FEATURES, THEMES, World

SEEDS = range(80)


@pytest.mark.parametrize(
    "seed", [pytest.param(each, marks=[pytest.mark.slow] * (each >= 15)) for each in SEEDS]
)
def test_the_promises_hold_and_all_settles(seed):
    outcome = run(seed)
    if outcome.broken:
        pytest.fail(outcome.report(), pytrace=False)


def test_each_theme_feature_and_fault_is_in_several_of_the_fixed_seeds():
    counts = Counter(name for world in map(World, SEEDS) for name in {world.theme, *world.on})
    assert [
        name
        for name in (*THEMES, *FEATURES, "jobs", "market", "runners", "sizing", *FAULTS)
        if counts[name] < 5
    ] == []


@pytest.mark.slow
def test_a_seed_replays_exactly_in_other_processes_whatever_their_hash_seeds():
    rich = {"stacks", "inventory", "cluster", "images", "jobs", "crashes", "failed-commits"}
    seed = next(seed for seed in range(10_000) if rich <= World(seed).on)
    here = run(seed).trace()
    assert len(here) > 500
    for hash_seed in ("1", "2"):
        there = subprocess.run(
            [sys.executable, "-m", "tests.simulation", "--replay", str(seed)],
            cwd=Path(__file__).parents[2],
            env=os.environ | {"PYTHONHASHSEED": hash_seed},
            capture_output=True,
            text=True,
            check=True,
        )
        assert there.stdout.splitlines()[2:-1] == here


@pytest.mark.slow
def test_skipping_steady_nodes_in_listings_changes_nothing(monkeypatch):
    # Steady nodes would fill slices, and so shift the moments at which the others are looked at.
    skipping = [run(seed, slices=False).trace() for seed in SEEDS[:6]]
    monkeypatch.setattr(instances, "_is_steady", lambda *_: False)
    for seed, trace in enumerate(skipping):
        assert run(seed, slices=False).trace() == trace, seed
