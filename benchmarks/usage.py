"""What a long usage history costs a server, beside the same server with none.

Run it with `make bench-usage`. docs/operating/usage.md has the figures and the method.
"""

import argparse
import random
import statistics
import tempfile
import time
from contextlib import closing
from functools import partial
from pathlib import Path

from nodeyard.config.loading import load_config
from nodeyard.engine.state import State
from nodeyard.engine.usage import history
from nodeyard.model.usage_records import LeasePart, LeaseUse, NodeUse, Payer, Phase
from nodeyard.runtime.coordinator import Coordinator
from nodeyard.runtime.drivers.factory import DriverFactory
from nodeyard.sdk import SystemClock
from nodeyard.store.sqlite import SQLiteStore
from nodeyard.util import state_files
from tests.support.processes import Yard, memory_of

DAYS, TENANTS, STARTS = 400, 10, 5


def add_day(day: int, leases: int, state: State) -> None:
    """Each lease takes a warm node, which makes three uses."""
    rng = random.Random(day)
    for number in range(leases):
        asked = round(state.journal.wall - (day + 1 - number / leases) * 86_400 - 3600, 3)
        boot, idle, busy = (round(rng.expovariate(1 / mean), 3) for mean in (60, 200, 300))
        tenant, label = f"team-{rng.randrange(TENANTS)}", rng.choice(["small", "large"])
        metadata = {"repo": f"repo-{rng.randrange(50)}", "build": str(rng.randrange(10**8))}
        payer = Payer(tenant=tenant, token=f"{tenant}-ci", metadata=metadata)
        part = LeasePart(
            label=label, count=1, provider="sandbox", cost={"cores": 2}, price=0.1, boot_time=boot
        )
        node = partial(NodeUse, label=label, provider="sandbox", cores=2, price=0.1)
        lease = partial(LeaseUse, id=state.issue_id("l"), parts=(part,), priority=100)
        for use in (
            node(
                time=asked - boot - idle,
                seconds={Phase.BOOTING: boot, Phase.IDLE: idle},
                payer=Payer(),
            ),
            node(time=asked, seconds={Phase.BUSY: busy, Phase.DELETING: 5.0}, payer=payer),
            lease(
                time=asked,
                wait=round(rng.expovariate(1), 3),
                is_warm=True,
                duration=busy,
                payer=payer,
            ),
        ):
            history.add(state, use)


def fill(yard: Yard, leases: int) -> None:
    """Write the history through the engine, without launching anything."""
    yard.state_dir.mkdir()
    with closing(SQLiteStore(yard.state_dir / state_files.STORE_FILE)) as store:
        coordinator = Coordinator(load_config(yard.config), store, DriverFactory(SystemClock()))
        for day in reversed(range(DAYS)):
            coordinator.run_batch(partial(add_day, day, leases // DAYS))
        coordinator.close()


def start(yard: Yard) -> tuple[float, int]:
    if yard.server:
        yard.kill()
    began = time.monotonic()
    yard.start().client.status()
    return time.monotonic() - began, memory_of(yard.server.pid)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--leases", type=int, default=1_000_000)
    leases = parser.parse_args().leases
    with (
        tempfile.TemporaryDirectory() as one,
        tempfile.TemporaryDirectory() as other,
        closing(Yard(Path(one)).fake()) as empty,
        closing(Yard(Path(other)).fake()) as full,
    ):
        fill(empty, 0)
        fill(full, leases)
        size = (full.state_dir / state_files.STORE_FILE).stat().st_size
        print(f"{leases:,} leases take {size / 1e6:.0f} MB of the store")
        rounds = [(*start(empty), *start(full)) for _ in range(STARTS)]
        quick, small, slow, large = map(statistics.median, zip(*rounds, strict=True))
        print(f"a start takes {slow:.2f}s, which is {slow / quick:.2f} of an empty server's")
        print(f"its memory is {(large - small) / 1e6:.1f} MB above an empty server's")
        for since, by in (
            ("30d", "tenant"),
            ("402d", "tenant"),
            ("30d", "metadata.repo"),
            ("402d", "metadata.repo"),
        ):
            began = time.monotonic()
            counted = full.client.usage(since=since, by=by).total.leases
            took, grown = time.monotonic() - began, (memory_of(full.server.pid) - small) / 1e6
            print(f"{since} by {by}: {counted:,} leases in {took:.2f}s, then {grown:.1f} MB above")


if __name__ == "__main__":
    main()
