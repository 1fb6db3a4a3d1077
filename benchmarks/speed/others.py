"""The command line's start, and a cloud that is slow."""

import asyncio
import statistics
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.speed.scenarios import Figures, timed
from benchmarks.speed.target import Target, lease, serving, sqlite

CALL_SECONDS, WORKERS, RATE, LEASES = 0.2, 8, 20, 400


def starts() -> Figures:
    def milliseconds(*command: object) -> float:
        times = []
        for _ in range(15):
            began = time.perf_counter()
            subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)
            times.append((time.perf_counter() - began) * 1000)
        return statistics.median(times)

    program = Path(sys.executable).with_name("nodeyard")
    with serving(sqlite, on_disk=False) as target:
        server = ("--url", target.yard.url, "--token", target.yard.token)
        return {
            "python_ms": milliseconds(sys.executable, "-c", "pass"),
            "help_ms": milliseconds(program, "--help"),
            "list_ms": milliseconds(program, *server, "lease", "list"),
        }


def slow_cloud() -> Figures:
    """Return the share of the workers' time, and of the rate limit, that went to launches."""

    async def burst(target: Target) -> None:
        async def one() -> None:
            async with target.connect() as wire:
                await lease(wire, "small")

        await asyncio.gather(*(one() for _ in range(LEASES)))

    def seconds(**settings: object) -> float:
        options = {"call-time": f"{CALL_SECONDS}s"}
        with serving(sqlite, on_disk=True, options=options, workers=WORKERS, **settings) as target:
            return asyncio.run(timed(burst(target))) / 1000

    return {
        "workers_pct": 100 * LEASES * CALL_SECONDS / WORKERS / seconds(),
        "rate_pct": 100 * LEASES / RATE / seconds(rate=f"{RATE}/s"),
    }
