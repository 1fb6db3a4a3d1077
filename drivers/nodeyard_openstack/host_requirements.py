"""Works out what a flavor requires of a host, in the way that Nova asks Placement for it."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from nodeyard.sdk import Amounts
from nodeyard_openstack.api import Record
from nodeyard_openstack.flavors import GIB, MIB, cpus

_UNITS = {
    "VCPU": ("cores", 1),
    "PCPU": ("dedicated-cores", 1),
    "MEMORY_MB": ("memory", MIB),
    "DISK_GB": ("storage", GIB),
}
_OPERATORS = ("=", "!=", ">=", "<", "s=", "s!", "s>", "s<")


def as_amounts(theirs: Mapping[str, float], *, scaled: bool = True) -> dict[str, float]:
    """Convert amounts by resource class. Other classes are left to Nova's scheduler."""
    known = ((*_UNITS[key], amount) for key, amount in theirs.items() if key in _UNITS)
    return {name: amount * (unit if scaled else 1) for name, unit, amount in known if amount > 0}


@dataclass(frozen=True, slots=True)
class HostRequirements:
    amounts: Amounts
    traits: Mapping[str, str]
    """Maps each trait to `required` or `forbidden`."""
    metadata: Mapping[str, str]
    """The metadata that one of the host's aggregates must have."""

    @classmethod
    def of(cls, flavor: Record, *, boots_from_volume: bool) -> "HostRequirements":
        specs = flavor.get("extra_specs") or {}
        asked = {
            key: int(text) for key, text in _under("resources", specs).items() if text.isdecimal()
        }
        asked["VCPU"], asked["PCPU"] = cpus(flavor)
        disks = (
            0 if boots_from_volume else flavor["disk"],
            flavor.get("OS-FLV-EXT-DATA:ephemeral") or 0,
            math.ceil((flavor.get("swap") or 0) * MIB / GIB),
        )
        wanted = _under("aggregate_instance_extra_specs", specs).items()
        return cls(
            as_amounts({"MEMORY_MB": flavor["ram"], "DISK_GB": sum(disks)} | asked),
            _under("trait", specs),
            {key: value for key, value in wanted if not value.startswith(_OPERATORS)},
        )

    def are_met(
        self, largest: Amounts, traits: Collection[str], metadata: Mapping[str, Collection[str]]
    ) -> bool:
        """Say whether a host qualifies. `largest` is the most that it gives to any one server."""
        return (
            all(amount <= largest.get(name, 0) for name, amount in self.amounts.items())
            and all((name in traits) == (how == "required") for name, how in self.traits.items())
            and all(value in metadata.get(key, ()) for key, value in self.metadata.items())
        )


def _under(scope: str, specs: Mapping[str, str]) -> dict[str, str]:
    parts = ((*key.partition(":"), value) for key, value in specs.items())
    return {name: value for start, _, name, value in parts if start == scope}
