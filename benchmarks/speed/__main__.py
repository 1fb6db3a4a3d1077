"""Measure the server beside the floor and Nodepool. See docs/operating/performance.md."""

import argparse
import json
import resource
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.speed import growth, others, peer, report, scenarios
from benchmarks.speed.scenarios import Figures
from benchmarks.speed.target import Stores, sqlite
from tests.support.etcd import Etcd

SHARED = ("warm", "cold", "burst", "churn")


def plan(stores: Stores) -> dict[str, Callable[[], Figures]]:
    return {
        **{name: partial(getattr(scenarios, name), stores) for name in SHARED},
        **{f"queue {size}": partial(growth.queue, stores, size) for size in (200, 10_000)},
        "idle": partial(growth.idle, stores),
        **{f"fleet {size}": partial(growth.fleet, stores, size) for size in report.SIZES},
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument("--peer", type=Path, help="the program that runs Nodepool's scenarios")
    parser.add_argument("--no-etcd", action="store_true")
    parser.add_argument("--plot", type=Path, help="where to draw the growth")
    parser.add_argument("only", nargs="*", help="the starts of scenarios' names, such as `fleet`")
    given, results = parser.parse_args(), defaultdict(dict)
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)

    def measure(who: str, name: str, scenario: Callable[[], Figures]) -> None:
        if name.startswith(tuple(given.only or [""])):
            results[who][name] = figures = scenario()
            print(json.dumps([who, name, figures]), file=sys.stderr, flush=True)

    extra = {"starts": others.starts, "slow cloud": others.slow_cloud}
    for name, scenario in (plan(sqlite) | extra).items():
        measure("SQLite", name, scenario)
        # Side by side in time too, since a machine's speed drifts.
        for variant in peer.SIZES if given.peer and name in SHARED else ():
            measure(variant, name, partial(peer.run, given.peer, variant, name))
    for name in () if given.no_etcd else plan(sqlite):
        measure("etcd", name, partial(_on_etcd, name))
    report.show(results)
    if given.plot:
        report.plot(results, given.plot)


def _on_etcd(name: str) -> Figures:
    with tempfile.TemporaryDirectory() as scratch, Etcd(Path(scratch), size=3) as etcd:
        return plan(partial(etcd.url, "benchmark"))[name]()


main()
