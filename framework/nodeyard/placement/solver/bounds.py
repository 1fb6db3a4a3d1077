"""How few hosts could do."""

import numpy as np

from nodeyard.placement.solver.hostsets import Flags, Floats
from nodeyard.placement.solver.model import Model

# How many sizes of item are tried for each resource, in `slots`.
_SIZES = 12


def fewest_hosts(model: Model, given: Flags) -> int:
    """Return a lower bound on the hosts that are needed besides the given ones.

    No item may have a host yet.
    """
    site, fewest = model.site, 0
    for needs, room in zip(model.needs.T, site.room, strict=True):
        fewest = max(fewest, _to_cover(float(needs.sum()), room, given))
        for _, wanted, offered in slots(needs, room):
            fewest = max(fewest, _to_cover(wanted, offered, given))
    free_of_charge = int(given.sum())
    for tally in model.aparts:
        units = {unit for item in model.takers[tally] for unit in model.items[item].roles[tally]}
        # Units that stay may share a domain beyond the limit, and their new members join them.
        units = units.difference(*tally.inside.values())
        fewest = max(fewest, -(-len(units) // tally.most) - free_of_charge)
    return max(fewest, int(bool(model.items) and not free_of_charge))


def slots(needs: Floats, room: Floats) -> list[tuple[float, float, Floats]]:
    """Count one resource in whole slots, which shows the room that is too small to use.

    Return a slot's size, how many the items fill, and how many each host has.
    """
    sizes = np.unique(needs[needs > 0])
    if len(sizes) > _SIZES:
        sizes = sizes[np.linspace(0, len(sizes) - 1, _SIZES).astype(int)]
    return [
        (size, float(np.floor(needs / size).sum()), np.floor(room / size * (1 + 1e-12)))
        for size in sizes.tolist()
    ]


def _to_cover(wanted: float, offered: Floats, given: Flags) -> int:
    missing = wanted * (1 - 1e-12) - offered[given].sum()
    if missing <= 0:
        return 0
    return int(np.searchsorted(np.sort(offered[~given])[::-1].cumsum(), missing)) + 1
