"""Days of leases on the virtual clock, with the real limits on what is kept, and real SQLite.

Only `make soak` runs it.
"""

import gc
import os
from contextlib import closing

import pytest

from nodeyard.store.sqlite import SQLiteStore
from tests.support.processes import memory_of

DAYS, LEASES_A_DAY = 6, 2880


@pytest.mark.timeout(3600)
def test_memory_and_the_store_file_stop_growing(simulate, tmp_path):
    # The details of usage reach this bound on the second day.
    sections = {"usage": {"max-size": "128KiB"}}
    sim, sizes = simulate(start=False, idle_poll_interval="10m", sections=sections), []
    sim.checks.clear()
    with closing(SQLiteStore(tmp_path / "nodeyard.db")) as sim.store:
        sim.start()
        for day in range(DAYS):
            for number in range(LEASES_A_DAY):
                began = sim.now
                sim.release(sim.active(key=f"job-{day}-{number}"))
                sim.run(began + 86_400 / LEASES_A_DAY - sim.now)
                for log in (sim.events, sim.cloud.calls):
                    log.clear()
            gc.collect()
            on_disk = sum(path.stat().st_size for path in tmp_path.glob("nodeyard.db*"))
            sizes.append((memory_of(os.getpid()), on_disk))
    print("MiB of memory and of store, by day:", [[round(n / 2**20, 1) for n in s] for s in sizes])
    for second_day, last_day in zip(sizes[1], sizes[-1], strict=True):
        assert last_day < 1.05 * second_day
