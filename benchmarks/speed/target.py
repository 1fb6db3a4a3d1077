"""A real `nodeyard serve`, and what the kernel says that it has used."""

import asyncio
import os
import re
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager, closing, contextmanager
from pathlib import Path
from typing import Any

import httpx

from benchmarks.speed.wire import Wire, connect
from tests.support.processes import Yard, eventually

TOKEN = "benchmark"

Stores = Callable[[], str]
"""Gives the `store` key of each new server."""


def sqlite() -> str:
    return "sqlite"


class Target:
    def __init__(self, yard: Yard) -> None:
        self.yard = yard

    def connect(self) -> AbstractAsyncContextManager[Wire]:
        return connect(self.yard.url, self.yard.token)

    def start(self) -> float:
        """Return the seconds until it serves."""
        began = time.monotonic()
        self.yard.start(env={"NODEYARD_TOKEN": TOKEN})

        def serves() -> bool:
            try:
                return self.yard.http.get("/v1/leases?limit=1").status_code == 200
            except httpx.TransportError:
                return False

        eventually(serves, patience=300)
        return time.monotonic() - began

    def cpu_seconds(self) -> float:
        return time.clock_gettime((~self.yard.server.pid << 3) | 2)  # Linux's clock of a process

    def peak_megabytes(self) -> float:
        return self._status("VmHWM") * 1024 / 1e6

    def threads(self) -> int:
        return self._status("Threads")

    def _status(self, field: str) -> int:
        status = Path(f"/proc/{self.yard.server.pid}/status").read_text()
        return int(re.findall(rf"{field}:\s+(\d+)", status)[0])


@contextmanager
def serving(
    stores: Stores, *, on_disk: bool, warm: int = 0, options: Any = None, **settings: Any
) -> Iterator[Target]:
    """Only the label `warm` has a pool. All else has its default."""
    provider = {
        "driver": "fake",
        "options": ({"directory": "cloud"} if on_disk else {}) | (options or {}),
        "labels": {"small": {}, "warm": {}, "scarce": {"limits": {"instances": 100}}},
    }
    provider |= {key.replace("_", "-"): value for key, value in settings.items()}
    with tempfile.TemporaryDirectory() as scratch, closing(Yard(Path(scratch))) as yard:
        yard.configure({"cloud": provider}, labels={"warm": {"min-ready": warm}}, store=stores())
        os.sync()
        (target := Target(yard)).start()
        eventually(lambda: yard.client.status().nodes["ready"] == warm)
        yield target


async def lease(wire: Wire, label: str, *, wait: bool = True) -> str:
    """Ask as our client does, with a key. Return the lease's id."""
    body = {"nodes": {label: 1}, "ttl": "2h", "key": uuid.uuid4().hex}
    answer = await wire.ask("POST", "/v1/leases?wait=600" if wait else "/v1/leases", body)
    if wait and answer["state"] != "active":
        raise RuntimeError(f"the lease is {answer['state']}: {answer['reason']}")
    return answer["id"]


async def release(wire: Wire, lease_id: str) -> None:
    await wire.send("DELETE", f"/v1/leases/{lease_id}")


async def until(target: Target, done: Callable[[Any], bool]) -> None:
    """Wait for the server's status to satisfy `done`."""
    async with target.connect() as wire:
        while not done(await wire.ask("GET", "/v1/status")):
            await asyncio.sleep(0.02)
