"""How long it takes to choose and book a host for one more node, as for a lease."""

import statistics
import subprocess
import time
from pathlib import Path

from nodeyard.placement.ledger import HostLedger
from nodeyard.placement.problem import Demand, Host

GIB = 1 << 30
SYSTEM_PYTHON = "/usr/bin/python3"


def ours(count: int) -> float:
    capacity = {"cores": 64, "memory": 256 * GIB}
    usages = ({"cores": n % 60, "memory": n % 60 * 4 * GIB} for n in range(count))
    ledger = HostLedger(
        [Host(name=f"h{n}", capacity=capacity, usage=u) for n, u in enumerate(usages)]
    )
    demand, seconds = Demand(amounts={"cores": 2, "memory": 4 * GIB}), []
    for number in range(2_000):
        began = time.perf_counter()
        ledger.add(str(number), ledger.draft().take(demand))
        seconds.append(time.perf_counter() - began)
    return statistics.median(seconds)


def novas(count: int) -> float | None:
    """Return None without Debian's python3-nova, which the OpenStack lab installs."""
    if subprocess.run(
        [SYSTEM_PYTHON, "-c", "import nova"], capture_output=True, check=False
    ).returncode:
        return None
    command = [SYSTEM_PYTHON, Path(__file__).with_name("nova_peer.py"), str(count)]
    return float(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def run() -> None:
    print("\nOne decision, median")
    for count in (1_000, 10_000):
        mine, peer = ours(count), novas(count)
        ratio = (
            f"Nova {peer * 1000:.0f} ms, {peer / mine:,.0f} times that" if peer else "no Nova here"
        )
        print(f"{count:6,} hosts: Nodeyard {mine * 1000:.3f} ms; {ratio}")
