"""The scenarios that Nodepool runs too, with the sizes and pauses of its patched runs."""

import asyncio
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

from benchmarks.speed.target import TOKEN, Stores, Target, lease, release, serving, until
from benchmarks.speed.wire import connect

REQUESTS, POOL, ROUNDS = 1_000, 20, 150
Figures = dict[str, float]


async def timed(work: Awaitable[object]) -> float:
    began = time.perf_counter()
    await work
    return (time.perf_counter() - began) * 1000


def pauses() -> Callable[[], Awaitable[None]]:
    """Random, so that a client cannot fall into step with a server's polling."""
    dice = random.Random(1)
    return lambda: asyncio.sleep(dice.uniform(0, 0.1))


@contextmanager
def floor() -> Iterator[str]:
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, "-m", "benchmarks.speed.floor", scratch, TOKEN]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                yield process.stdout.readline().strip()
            finally:
                process.kill()


async def one_at_a_time(target: Target, label: str, floor_url: str | None = None) -> Figures:
    """Return the median milliseconds of a lease, and of the floor, measured alternately."""
    times, pause = defaultdict(list), pauses()
    async with target.connect() as wire, connect(floor_url or target.yard.url, TOKEN) as other:
        for _ in range(ROUNDS):
            if floor_url:
                await pause()
                times["floor_ms"].append(await timed(other.send("POST", "/floor")))
            await pause()
            began = time.perf_counter()
            lease_id = await lease(wire, label)
            times["p50_ms"].append((time.perf_counter() - began) * 1000)
            await release(wire, lease_id)
    return {name: statistics.median(each) for name, each in times.items()}


def warm(stores: Stores) -> Figures:
    with floor() as url, serving(stores, on_disk=True, warm=POOL) as target:
        return asyncio.run(one_at_a_time(target, "warm", url))


def cold(stores: Stores) -> Figures:
    with serving(stores, on_disk=True) as target:
        return asyncio.run(one_at_a_time(target, "small"))


def burst(stores: Stores) -> Figures:
    async def one(target: Target) -> None:
        async with target.connect() as wire:
            await lease(wire, "small")

    with serving(stores, on_disk=True) as target:
        return _at_once(target, one, lambda status: True) | {"peak_mb": target.peak_megabytes()}


def churn(stores: Stores) -> Figures:
    async def one(target: Target) -> None:
        async with target.connect() as wire:
            await release(wire, await lease(wire, "small"))

    with serving(stores, on_disk=True, limits={"instances": 100}) as target:
        figures = _at_once(target, one, lambda status: not any(status["nodes"].values()))
    return {"cycles_per_s": REQUESTS / figures["wall_s"]}


def _at_once(
    target: Target, one: Callable[[Target], Awaitable[None]], done: Callable[[dict], bool]
) -> Figures:
    async def all_of_them() -> None:
        await asyncio.gather(*(one(target) for _ in range(REQUESTS)))
        await until(target, done)

    cpu = target.cpu_seconds()
    seconds = asyncio.run(timed(all_of_them())) / 1000
    return {"wall_s": seconds, "cpu_s": target.cpu_seconds() - cpu}
