"""Assigns a few volumes to devices. The search is exact: it finds a fit if there is one."""

from collections.abc import Collection, Mapping, Sequence


def fit(
    sizes: Sequence[int], free: Mapping[str, int], untouched: Collection[str]
) -> list[str] | None:
    """Return a device for each size, or None if the sizes cannot all fit."""
    if not sizes:
        return []
    if sum(sizes) > sum(free.values()) or max(sizes) > max(free.values()):
        return None
    return _tightest(sizes, dict(free), set(untouched)) or _any_way(sizes, free)


def _tightest(sizes: Sequence[int], free: dict[str, int], untouched: set[str]) -> list[str] | None:
    """Put each size on the fullest used device that fits, or else on an unused one."""
    chosen = [""] * len(sizes)
    for index in sorted(range(len(sizes)), key=lambda index: -sizes[index]):
        able = [device for device, left in free.items() if left >= sizes[index]]
        if not able:
            return None
        device = chosen[index] = min(able, key=lambda each: (each in untouched, free[each]))
        free[device] -= sizes[index]
        untouched.discard(device)
    return chosen


def _any_way(sizes: Sequence[int], free: Mapping[str, int]) -> list[str] | None:
    """Fill devices, largest first, keeping the most compact packing of each subset of sizes."""
    devices = sorted(free, key=lambda device: -free[device])
    left = [*(free[device] for device in devices), 0]
    # For each subset, as bits: the device reached, the bytes used on it, and the last size added.
    best = {0: (0, 0, -1)}
    for subset in range(1 << len(sizes)):
        if subset not in best:
            continue
        at, filled, _ = best[subset]
        for index, size in enumerate(sizes):
            larger = subset | 1 << index
            way = (at, filled + size, index) if filled + size <= left[at] else (at + 1, size, index)
            if larger != subset and way[1] <= left[way[0]]:
                best[larger] = min(way, best.get(larger, way))
    subset = (1 << len(sizes)) - 1
    if subset not in best:
        return None
    chosen = [""] * len(sizes)
    while subset:
        at, _, index = best[subset]
        chosen[index] = devices[at]
        subset ^= 1 << index
    return chosen
