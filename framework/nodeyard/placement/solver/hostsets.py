"""Sets of hosts as integers with one bit per host, which makes set operations very fast."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

HostSet = int
Flags = NDArray[np.bool_]
Floats = NDArray[np.float64]
Indexes = NDArray[np.intp]


def from_flags(flags: Flags) -> HostSet:
    return int.from_bytes(np.packbits(flags, bitorder="little").tobytes(), "little")


def to_flags(hosts: HostSet, size: int) -> Flags:
    packed = np.frombuffer(hosts.to_bytes((size + 7) // 8, "little"), np.uint8)
    return np.unpackbits(packed, count=size, bitorder="little").view(np.bool_)


def each(hosts: HostSet) -> Iterator[int]:
    while hosts:
        lowest = hosts & -hosts
        yield lowest.bit_length() - 1
        hosts ^= lowest
