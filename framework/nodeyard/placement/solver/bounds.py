"""Lower bounds on the number of hosts that a plan needs."""

import numpy as np

from nodeyard.placement.solver.hostsets import Flags, Floats
from nodeyard.placement.solver.model import Model

# How many item sizes `slots` tries for each resource.
_SIZES = 12


def fewest_hosts(model: Model, given: Flags) -> int:
    """Return a lower bound on the hosts needed besides `given`. Call it before placing any item."""
    table, fewest = model.table, 0
    for needs, free in zip(model.needs.T, table.free, strict=True):
        fewest = max(fewest, _to_cover(float(needs.sum()), free, given))
        for _, wanted, offered in slots(needs, free):
            fewest = max(fewest, _to_cover(wanted, offered, given))
    given_count = int(given.sum())
    for tally in model.aparts:
        fewest = max(fewest, -(-len(model.new_units(tally)) // tally.most) - given_count)
    return max(fewest, int(bool(model.items) and not given_count))


def slots(needs: Floats, free: Floats) -> list[tuple[float, float, Floats]]:
    """Count one resource in whole slots, which exposes capacity that is too small to use.

    For each slot size, return the size, the slots that the items need, and the slots on each host.
    """
    sizes = np.unique(needs[needs > 0])
    if len(sizes) > _SIZES:
        sizes = sizes[np.linspace(0, len(sizes) - 1, _SIZES).astype(int)]
    return [
        (size, float(np.floor(needs / size).sum()), np.floor(free / size * (1 + 1e-12)))
        for size in sizes.tolist()
    ]


def _to_cover(wanted: float, offered: Floats, given: Flags) -> int:
    missing = wanted * (1 - 1e-12) - offered[given].sum()
    if missing <= 0:
        return 0
    return int(np.searchsorted(np.sort(offered[~given])[::-1].cumsum(), missing)) + 1
