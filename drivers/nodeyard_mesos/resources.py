"""Resources by Mesos's names and units, and by ours."""

import math
from collections.abc import Mapping

from nodeyard.sdk import Amounts
from nodeyard_mesos.options import MesosLabel

_MIB = 1 << 20
_OURS = {"cpus": ("cores", 1), "mem": ("memory", _MIB), "disk": ("disk", _MIB), "gpus": ("gpus", 1)}

NAMES = tuple(name for name, _ in _OURS.values())


def asked_by(label: MesosLabel) -> dict[str, float]:
    """Return what to ask Mesos for, rounded so that it counts just what we do."""
    return {
        "cpus": round(label.cores, 3),
        "mem": math.ceil(label.memory / _MIB),
        "disk": math.ceil(label.disk / _MIB),
        "gpus": label.gpus,
    }


def in_our_terms(theirs: Mapping[str, float]) -> Amounts:
    """Convert Mesos's amounts, leaving out those that no label can ask for."""
    return {name: theirs[key] * unit for key, (name, unit) in _OURS.items() if key in theirs}


def cost(theirs: Mapping[str, float]) -> Amounts:
    """Convert Mesos's amounts, leaving out zeros too."""
    return {name: amount for name, amount in in_our_terms(theirs).items() if amount}
