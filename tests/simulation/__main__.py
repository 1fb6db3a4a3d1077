"""Run a range of seeds, or replay one."""

import argparse
import gc
import logging
import multiprocessing
import sys
import time
from collections import Counter

from tests.simulation.runner import run

_FULL_REPORTS = 3


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--seeds", type=int, default=10_000, help="how many seeds")
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--replay", type=int, metavar="SEED", help="print one seed's whole trace")
    given = parser.parse_args()
    logging.disable()
    if given.replay is not None:
        outcome = run(given.replay)
        print(outcome.world.describe(), *outcome.trace(), outcome.message, sep="\n")
        return bool(outcome.broken)
    if given.seeds < 1 or given.processes < 1:
        parser.error("--seeds and --processes must be at least 1")
    gc.freeze()  # or each collection walks all that was imported
    gc.set_threshold(20_000)
    seeds = range(given.first, given.first + given.seeds)
    if given.processes == 1:
        return _sum_up(seeds, map(_one, seeds))
    # Each seed leaves about a megabyte in its process, so the processes are replaced.
    with multiprocessing.Pool(given.processes, maxtasksperchild=20) as pool:
        return _sum_up(seeds, pool.imap(_one, seeds, chunksize=10))


def _one(seed):
    began = time.process_time()
    outcome = run(seed)
    outcome.figures["CPU seconds"] = time.process_time() - began
    return outcome.figures, outcome.broken and outcome.report()


def _sum_up(seeds, results):
    totals, failed = Counter(), []
    for done, (seed, (figures, report)) in enumerate(zip(seeds, results, strict=True), 1):
        totals.update(figures)
        if report:
            failed.append(seed)
            print(report if len(failed) <= _FULL_REPORTS else report.splitlines()[0], flush=True)
        if done % 500 == 0 or done == len(seeds):
            sums = ", ".join(f"{amount:,.0f} {name}" for name, amount in totals.items())
            print(f"seeds {seeds[0]} to {seed}: {len(failed)} failed; {sums}", flush=True)
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
