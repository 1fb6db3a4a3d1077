"""What this machine has, in the terms of the `cpumem` plugin."""

import os
import re
from pathlib import Path
from typing import Any

SHARES = 100
"""Of a whole core."""

NUMA_NODES = Path("/sys/devices/system/node")


def cpu_map() -> dict[str, int]:
    """Return the cores that the server may use."""
    return {str(core): SHARES for core in sorted(os.sched_getaffinity(os.getpid()))}


def physical_memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def capacity() -> dict[str, Any]:
    cores = cpu_map()
    return {"cpu_map": cores, "memory": physical_memory(), **_numa(cores)}


def _numa(cores: dict[str, int]) -> dict[str, Any]:
    """Return nothing, unless there are several NUMA nodes and they account for every core."""
    numa, memory = {}, {}
    try:
        for folder in NUMA_NODES.glob("node[0-9]*"):
            node = folder.name.removeprefix("node")
            there = {each.name.removeprefix("cpu") for each in folder.glob("cpu[0-9]*")}
            numa.update(dict.fromkeys(there & cores.keys(), node))
            total = re.search(r"MemTotal:\s*(\d+) kB", (folder / "meminfo").read_text())
            memory[node] = int(total[1]) * 1024 if total else 0
    except OSError:
        return {}
    known = len(memory) > 1 and numa.keys() == cores.keys()
    return {"numa": numa, "numa_memory": memory} if known else {}
