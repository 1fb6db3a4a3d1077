"""A quiet tenant's wait for a warm node, alone and beside each kind of flood from another tenant.

Run it with `make bench-tenants`. docs/operating/performance.md has the figures and the method.
"""

import argparse
import asyncio
import itertools
import multiprocessing
import resource
import statistics
import tempfile
import time
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from multiprocessing.synchronize import Event
from pathlib import Path

from benchmarks.speed.scenarios import pauses
from benchmarks.speed.target import Target, lease, release
from benchmarks.speed.wire import Throttled, Wire, connect
from nodeyard.util import limits
from tests.support.processes import Yard, eventually, memory_of
from tests.support.stacks import hosts

CONNECTIONS, ROUNDS, WAITS = 32, 100, 5_000
FULL_METADATA = {f"{n}": "x" * limits.METADATA_LENGTH for n in range(limits.METADATA_ITEMS)}
HOLD = {"ttl": "2h", "nodes": {"a": 600}}
# Sizes that nearly fill the hosts, so that a search uses its whole budget.
SIZES = {f"size{cores}": {"cores": cores} for cores in range(21, 50)}
HARD_STACK = {
    "name": "hard",
    "nodes": {label: {"label": label, "count": 3} for label in SIZES},
}


class Flood:
    """Each flood prepares, says that it is under way, and goes on until its process is ended."""

    def __init__(self, url: str, token: str, under_way: Event) -> None:
        self._url, self._token, self._under_way = url, token, under_way

    async def _repeat(
        self, step: Callable[[Wire, int], Awaitable[object]], times: int | None, width: int
    ) -> None:
        """A refusal is ignored, and the next request follows at once."""
        numbers = itertools.islice(itertools.count(), times)

        async def one_connection() -> None:
            async with connect(self._url, self._token) as wire:
                for number in numbers:
                    with suppress(Throttled):
                        await step(wire, number)

        await asyncio.gather(*(one_connection() for _ in range(width)))

    async def _forever(
        self, step: Callable[[Wire, int], Awaitable[object]], width: int = CONNECTIONS
    ) -> None:
        # The first seconds use up the burst that the tenant is allowed.
        asyncio.get_running_loop().call_later(5, self._under_way.set)
        await self._repeat(step, None, width)

    async def _at_its_limit(self) -> str:
        async with connect(self._url, self._token) as wire:
            return (await wire.ask("POST", "/v1/leases?wait=600", HOLD))["id"]

    async def idle(self) -> None:
        await self._at_its_limit()
        self._under_way.set()

    async def shapes(self) -> None:
        await self._at_its_limit()
        wishes = [{"nodes": {"a": 1 + n % 25, "b": 1 + n // 25}} for n in range(500)]
        await self._repeat(lambda wire, n: wire.send("POST", "/v1/leases", wishes[n]), 500, 8)
        self._under_way.set()

    async def queue(self) -> None:
        await self._at_its_limit()
        await self._forever(lambda wire, _: lease(wire, "a", wait=False))

    async def _cancel(self, wire: Wire, metadata: dict[str, str]) -> None:
        made = await wire.ask("POST", "/v1/leases", {"nodes": {"a": 1}, "metadata": metadata})
        await release(wire, made["id"])

    async def cancels(self) -> None:
        await self._forever(lambda wire, _: self._cancel(wire, {}))

    async def metadata(self) -> None:
        await self._repeat(lambda wire, _: self._cancel(wire, FULL_METADATA), 3_000, 8)
        await self._forever(lambda wire, _: self._cancel(wire, FULL_METADATA))

    async def renewals(self) -> None:
        held = await self._at_its_limit()
        await self._forever(lambda wire, _: wire.send("POST", f"/v1/leases/{held}/renew"))

    async def lists(self) -> None:
        await self._at_its_limit()
        await self._forever(lambda wire, _: wire.send("GET", "/v1/nodes?limit=1000"))

    async def requests(self) -> None:
        await self._forever(lambda wire, _: wire.send("GET", "/v1/whoami"), width=500)

    async def waits(self) -> None:
        await self._at_its_limit()
        async with connect(self._url, self._token) as wire:
            path = f"/v1/leases/{await lease(wire, 'a', wait=False)}?wait=3600"
        await self._forever(lambda wire, _: wire.send("GET", path), width=WAITS)

    async def searches(self) -> None:
        async def search(wire: Wire, _: int) -> None:
            with suppress(RuntimeError):  # the stack is not placed
                body = {"stack": HARD_STACK, "budget": "5m", "dry_run": True}
                await wire.send("POST", "/v1/stacks", body)

        await self._forever(search)


FLOODS = {
    "idle": "Holds the 600 nodes that it may have, and does nothing",
    "shapes": "The same, with 500 different leases waiting",
    "queue": "Adds waiting leases",
    "cancels": "Makes and cancels leases",
    "metadata": "The same with full metadata, after 3,000 such leases",
    "renewals": "Renews a lease of 600 nodes",
    "lists": "Lists its 600 nodes",
    "requests": "Sends small requests over 500 connections",
    "waits": f"Waits for a lease on {WAITS:,} connections",
    "searches": "Searches for a hard placement",
}


def flood(name: str, url: str, token: str, under_way: Event) -> None:
    asyncio.run(getattr(Flood(url, token, under_way), name)())


async def quiet_leases(target: Target, token: str) -> tuple[float, float, float]:
    """Return the median and the 95th percentile of the wait, and the server's CPU time, in ms."""
    times, pause, cpu = [], pauses(), target.cpu_seconds()
    async with connect(target.yard.url, token) as wire:
        for _ in range(ROUNDS):
            await pause()
            began = time.perf_counter()
            lease_id = await lease(wire, "warm")
            times.append((time.perf_counter() - began) * 1000)
            await release(wire, lease_id)
    cpu = (target.cpu_seconds() - cpu) * 1000 / ROUNDS
    return statistics.median(times), statistics.quantiles(times, n=20)[-1], cpu


def measure(name: str, yard: Yard) -> str:
    providers = {
        "cloud": {"driver": "fake", "labels": {"warm": {}, "a": {}, "b": {}}},
        "lab": {"driver": "fake", "labels": SIZES, "options": {"hosts": hosts(31, cores=99)}},
    }
    tenants = {"quiet": {}, "noisy": {"limits": {"instances": 600}}}
    yard.configure(providers, labels={"warm": {"min-ready": 20}}, tenants=tenants)
    (target := Target(yard)).start()
    eventually(lambda: yard.client.status().nodes["ready"] == 20)
    quiet, noisy = (yard.new_token(tenant, tenant=tenant) for tenant in tenants)
    alone, memory = asyncio.run(quiet_leases(target, quiet)), memory_of(yard.server.pid)
    under_way = multiprocessing.Event()
    process = multiprocessing.Process(target=flood, args=(name, yard.url, noisy, under_way))
    process.start()
    try:
        if not under_way.wait(300):
            raise RuntimeError(f"the flood {name} did not start")
        beside = asyncio.run(quiet_leases(target, quiet))
        if process.exitcode:
            raise RuntimeError(f"the flood {name} failed")
        grown = (memory_of(yard.server.pid) - memory) / 2**20
    finally:
        process.kill()
        process.join()
    cells = [f"{b:.0f} ms ({b / a:.1f}x)" for a, b in zip(alone, beside, strict=True)]
    return f"| {FLOODS[name]} | {' | '.join(cells)} | {grown:.0f} MiB |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("floods", nargs="*", help=f"any of {', '.join(FLOODS)}; by default all")
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    print("| The other tenant | Median | 95th percentile | Server's CPU time | Server's growth |")
    print("| --- | --- | --- | --- | --- |")
    for name in parser.parse_args().floods or FLOODS:
        with tempfile.TemporaryDirectory() as scratch, closing(Yard(Path(scratch))) as yard:
            print(measure(name, yard), flush=True)


if __name__ == "__main__":
    main()
