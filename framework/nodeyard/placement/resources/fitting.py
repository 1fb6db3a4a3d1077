"""Fitting a few sizes into devices. It misses no way that there is."""

from collections.abc import Collection, Mapping, Sequence


def fit(
    sizes: Sequence[int], room: Mapping[str, int], untouched: Collection[str]
) -> list[str] | None:
    """Return a device for each size, or None if there is no way."""
    if not sizes:
        return []
    if sum(sizes) > sum(room.values()) or max(sizes) > max(room.values()):
        return None
    return _tightest(sizes, dict(room), set(untouched)) or _any_way(sizes, room)


def _tightest(sizes: Sequence[int], room: dict[str, int], untouched: set[str]) -> list[str] | None:
    """Take the used device with the least room, and open another only when none will do."""
    chosen = [""] * len(sizes)
    for index in sorted(range(len(sizes)), key=lambda index: -sizes[index]):
        able = [device for device, free in room.items() if free >= sizes[index]]
        if not able:
            return None
        device = chosen[index] = min(able, key=lambda each: (each in untouched, room[each]))
        room[device] -= sizes[index]
        untouched.discard(device)
    return chosen


def _any_way(sizes: Sequence[int], room: Mapping[str, int]) -> list[str] | None:
    """Fill devices from the roomiest down, keeping for each subset the way that got least far."""
    devices = sorted(room, key=lambda device: -room[device])
    free = [*(room[device] for device in devices), 0]
    # By subset, as bits: the device reached, how much of it is filled, and the size put in last.
    best = {0: (0, 0, -1)}
    for subset in range(1 << len(sizes)):
        if subset not in best:
            continue
        at, filled, _ = best[subset]
        for index, size in enumerate(sizes):
            larger = subset | 1 << index
            way = (at, filled + size, index) if filled + size <= free[at] else (at + 1, size, index)
            if larger != subset and way[1] <= free[way[0]]:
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
