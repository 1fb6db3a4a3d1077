"""Converts resources between the names and units of Mesos and those of Nodeyard."""

import math
from collections.abc import Mapping

from nodeyard.sdk import Amounts
from nodeyard_mesos.options import MesosLabel

_MIB = 1 << 20
_UNITS = {
    "cpus": ("cores", 1),
    "mem": ("memory", _MIB),
    "disk": ("disk", _MIB),
    "gpus": ("gpus", 1),
}

NAMES = tuple(name for name, _ in _UNITS.values())


def asked_by(label: MesosLabel) -> dict[str, float]:
    """Return the resources to ask Mesos for, rounded so that both sides count the same."""
    return {
        "cpus": round(label.cores, 3),
        "mem": math.ceil(label.memory / _MIB),
        "disk": math.ceil(label.disk / _MIB),
        "gpus": label.gpus,
    }


def as_amounts(theirs: Mapping[str, float]) -> Amounts:
    """Convert Mesos's amounts, leaving out those that no label can ask for."""
    return {name: theirs[key] * unit for key, (name, unit) in _UNITS.items() if key in theirs}


def cost(theirs: Mapping[str, float]) -> Amounts:
    """Convert Mesos's amounts, leaving out zeros too."""
    return {name: amount for name, amount in as_amounts(theirs).items() if amount}
