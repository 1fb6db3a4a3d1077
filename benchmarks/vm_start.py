"""Lease a VM that boots and one that resumes from a snapshot, in turn.

Run it with `make bench-vms`. docs/providers/qemu.md has the figures and the method.
"""

import argparse
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path

from tests.support.guests import guest_image
from tests.support.processes import Yard, eventually
from tests.support.qemu import GUEST, cut_power, provider


def seconds_until_ready(yard: Yard, label: str, expected: str) -> float:
    began = time.monotonic()
    with yard.client.lease(label) as lease:
        seconds = time.monotonic() - began
        details = lease.node.connection.details
    if details["started_from"] != expected:
        raise RuntimeError(f"{label} started from its {details['started_from']}")
    print(f"{label}, from its {expected}, with {details['accelerator']}: {seconds:.1f} s")
    eventually(lambda: not list(yard.client.nodes()))
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds, label = parser.parse_args().rounds, GUEST | {"image": str(guest_image())}
    with tempfile.TemporaryDirectory() as scratch, closing(Yard(Path(scratch))) as yard:
        labels = {"boots": label | {"snapshot": False}, "resumes": label}
        try:
            yard.configure({"here": provider(labels)}).start()
            seconds_until_ready(yard, "resumes", "image")
            boots, resumes = [], []
            for _ in range(rounds):
                boots.append(seconds_until_ready(yard, "boots", "image"))
                resumes.append(seconds_until_ready(yard, "resumes", "snapshot"))
        finally:
            cut_power(Path(scratch))
    print(f"ratio of the medians: {statistics.median(resumes) / statistics.median(boots):.3f}")


if __name__ == "__main__":
    main()
