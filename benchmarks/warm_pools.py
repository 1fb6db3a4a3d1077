"""How much less a pool that sizes itself idles than a fixed pool with as many warm starts.

Run it with `make bench-warm-pools WORKLOAD=FILE`. docs/operating/warm-pools.md has the figures and
the method. It exits with 1 if the target is missed.
"""

import argparse
import itertools
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

from nodeyard.replay.results import figures
from nodeyard.replay.workload import Arrival, read_workload
from tests.support import workloads
from tests.support.workloads import DAY, HOUR

BOOT, SKIP = 180, 14 * DAY
LEAST_SHARE, MOST_RATIO = 0.88, 0.7
AUTO = {"target": "90%", "max": 50}

Point = tuple[float, float]
"""A share of warm starts, and the idle node-hours that it takes."""


def replay(scratch: Path, workload: Path, label: str, name: str, pool: dict) -> Point:
    config = scratch / "config.yaml"
    workloads.write_config(config, sections={"labels": {label: pool}}, labels={label: {}})
    began = time.monotonic()
    found = figures(workloads.replay(config, workload, BOOT, SKIP).total)
    mean = f"{found['launches'] / found['leases']:.3f} launches a lease"
    print(
        f"{name:<26} {found['warm_share']:6.1%} warm {found['idle_node_hours']:7,.0f} idle "
        f"node-hours, 95% wait {found['wait_p95']:g}s, {mean}, {time.monotonic() - began:.0f}s",
        flush=True,
    )
    return found["warm_share"], found["idle_node_hours"]


def worked_out(arrivals: list[Arrival], size: int, *, takes_booting: bool) -> Point:
    """A fixed pool with no limits is simple enough to follow without the engine."""
    since = arrivals[0].time + SKIP
    pool, warm, counted, idle = deque([arrivals[0].time] * size), 0, 0, 0.0
    for lease in arrivals:
        is_warm = True
        for _ in range(sum(lease.nodes.values())):
            is_ready = bool(pool) and pool[0] <= lease.time
            is_warm &= is_ready
            if is_ready or (pool and takes_booting):
                idle += max(lease.time - max(pool.popleft(), since), 0)
                pool.append(lease.time + BOOT)
        warm += is_warm and lease.time >= since
        counted += lease.time >= since
    return warm / counted, idle / HOUR


def idle_for(share: float, pool_of: Callable[[int], Point], size: int = 1) -> float:
    """Interpolate between the two sizes whose shares lie around `share`, searching from `size`."""
    while pool_of(size)[0] < share:
        size += 1
    while size > 1 and pool_of(size - 1)[0] >= share:
        size -= 1
    (low, less), (high, more) = pool_of(size - 1) if size > 1 else (0, 0), pool_of(size)
    return less + (more - less) * (share - low) / (high - low)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", type=Path, nargs="?", help="one label, and over two weeks")
    with tempfile.TemporaryDirectory() as directory:
        scratch, workload = Path(directory), parser.parse_args().workload
        if workload is None:
            print("No workload was given, so this one is made up: six weeks of office hours.")
            times = workloads.arrivals(42 * DAY, 100, workloads.office_hours)
            workload = workloads.write_workload(scratch / "workload.csv", times)
        arrivals = read_workload(workload).arrivals
        label, *others = {label for each in arrivals for label in each.nodes}
        if others or arrivals[-1].time < arrivals[0].time + SKIP:
            parser.error("the workload must have one label, and last more than two weeks")
        run = partial(replay, scratch, workload, label)
        fixed = cache(lambda size: run(f"min-ready: {size}", {"min-ready": size}))
        like_ours, like_auto = (
            cache(partial(worked_out, arrivals, takes_booting=each)) for each in (True, False)
        )
        share, idle = run("auto-ready", {"auto-ready": AUTO})
        guess = next(size for size in itertools.count(1) if like_ours(size)[0] >= share)
        ratios = idle / idle_for(share, fixed, guess), idle / idle_for(share, like_auto)
        taking = run("auto-ready, take-booting", {"auto-ready": AUTO | {"take-booting": True}})
        taking_ratio = taking[1] / idle_for(taking[0], fixed, guess)
    print(f"auto-ready idles {ratios[0]:.3f} of what min-ready needs for its share,")
    print(f"  and {ratios[1]:.3f} of a fixed pool whose cold leases launched their own nodes.")
    print(f"With take-booting, it idles {taking_ratio:.3f} of what min-ready needs.")
    is_met = share >= LEAST_SHARE and max(ratios) <= MOST_RATIO
    target = f"at least {LEAST_SHARE:.0%} warm, on at most {MOST_RATIO} of either fixed pool"
    print(f"The target is {target}: {'met' if is_met else 'MISSED'}.")
    sys.exit(not is_met)


if __name__ == "__main__":
    main()
