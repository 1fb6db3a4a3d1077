"""How costs grow with the fleet and the queue. The fake is in memory, so it is the server's too."""

import asyncio
import statistics
import time

from benchmarks.speed.scenarios import POOL, Figures, timed
from benchmarks.speed.target import Stores, Target, lease, release, serving, until

CONNECTIONS = 32
PACE, PACED_SECONDS, IDLE_SECONDS = 40, 25, 30


def fleet(stores: Stores, size: int) -> Figures:
    """Lease `size` nodes, one to a lease; then lease warm ones beside them, and restart."""
    with serving(stores, on_disk=False, warm=POOL) as target:
        figures, cpu = {}, target.cpu_seconds()
        if size:
            seconds = asyncio.run(timed(_fill(target, size))) / 1000
            figures["burst_ms"] = seconds * 1000 / size
            figures["burst_cpu_ms"] = (target.cpu_seconds() - cpu) * 1000 / size
        times = asyncio.run(_paced(target))
        figures |= {
            "p50_ms": statistics.median(times),
            "p99_ms": statistics.quantiles(times, n=100)[-1],
            "peak_mb": target.peak_megabytes(),
            "threads": target.threads(),
        }
        target.yard.kill()
        return figures | {"restart_s": target.start()}


def queue(stores: Stores, waiting: int) -> Figures:
    """Time releases of a label that is at its limit, and leases of another."""

    async def measure(target: Target) -> Figures:
        releases, others = [], []
        async with target.connect() as wire:
            held = [await lease(wire, "scarce") for _ in range(100)]
            await _ask(target, "scarce", waiting)
            for each in held:
                await asyncio.sleep(0.05)
                releases.append(await timed(release(wire, each)))
                await asyncio.sleep(0.05)
                others.append(await timed(lease(wire, "small")))
        return {"release_ms": statistics.median(releases), "other_ms": statistics.median(others)}

    with serving(stores, on_disk=False) as target:
        return asyncio.run(measure(target))


def idle(stores: Stores, size: int = 1_000) -> Figures:
    with serving(stores, on_disk=False) as target:
        asyncio.run(_fill(target, size))
        time.sleep(5)
        cpu = target.cpu_seconds()
        time.sleep(IDLE_SECONDS)
        return {"cpu_pct": 100 * (target.cpu_seconds() - cpu) / IDLE_SECONDS}


async def _ask(target: Target, label: str, count: int) -> None:
    left = iter(range(count))

    async def keep_asking() -> None:
        async with target.connect() as wire:
            for _ in left:
                await lease(wire, label, wait=False)

    await asyncio.gather(*(keep_asking() for _ in range(CONNECTIONS)))


async def _fill(target: Target, size: int) -> None:
    await _ask(target, "small", size)
    await until(target, lambda status: status["leases"]["active"] == size)


async def _paced(target: Target) -> list[float]:
    """Each lease has its own time and connection, so a stall counts against all that it delays."""

    async def one(delay: float) -> float:
        await asyncio.sleep(delay)
        async with target.connect() as wire:
            taken = await timed(taking := asyncio.ensure_future(lease(wire, "warm")))
            await release(wire, taking.result())
            return taken

    async def scrape() -> None:
        async with target.connect() as wire:
            for _ in range(PACED_SECONDS):
                await wire.send("GET", "/metrics")
                await asyncio.sleep(1)

    leases = asyncio.gather(*(one(number / PACE) for number in range(PACE * PACED_SECONDS)))
    await scrape()
    return await leases
