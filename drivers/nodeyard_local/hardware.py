"""Reads this machine's cores, memory and NUMA layout, in the form that `cpumem` expects."""

import os
import re
from pathlib import Path
from typing import Any

SHARES = 100
"""The number of shares in a whole core."""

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
    """Return the NUMA layout, or {} unless there are several NUMA nodes that cover every core."""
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
