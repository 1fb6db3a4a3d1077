"""Chooses a label's flavor, and counts the cores that a flavor takes."""

import re
from collections.abc import Iterable, Mapping

from nodeyard.sdk import Rejected
from nodeyard_openstack.api import Record
from nodeyard_openstack.options import OpenStackLabel

MIB, GIB = 1 << 20, 1 << 30

# Extra specs that ask for scarce hardware.
_SPECIAL = ("trait:", "resources", "pci_passthrough:", "accel:")
_CPU_CLASS = re.compile(r"resources[\w-]*:([VP]CPU)")
_MASK_RULE = re.compile(r"(\^?)\s*(\d+)(?:\s*-\s*(\d+))?")


def smallest(flavors: Iterable[Record], label: OpenStackLabel, images: Iterable[Record]) -> Record:
    """Return the least flavor that is large enough for the label and for each of the images."""
    # A flavor with no disk is for servers that boot from a volume.
    memory, root = label.memory or 0, GIB
    for image in images:
        memory = max(memory, (image.get("min_ram") or 0) * MIB)
        # Nova's API checks only `min_disk` and `size`. The hypervisor fails on `virtual_size`.
        sizes = (image.get("size") or 0, image.get("virtual_size") or 0)
        root = max(root, (image.get("min_disk") or 0) * GIB, *sizes)
    disk = max(label.disk or 0, 0 if label.boot_volume else root)
    fitting = [
        flavor
        for flavor in flavors
        if flavor["vcpus"] >= (label.cores or 1)
        and flavor["ram"] * MIB >= memory
        and flavor["disk"] * GIB >= disk
        and not flavor.get("OS-FLV-DISABLED:disabled")
    ]
    if not fitting:
        raise Rejected(
            "no flavor has as many cores and as much memory and disk as the label and its image "
            f"need: {label.cores or 1}, {-(-memory // MIB):,} MiB and {-(-disk // GIB):,} GiB"
        )
    return min(fitting, key=_size_order)


def cpus(flavor: Record) -> tuple[int, int]:
    """Return how many shared and how many dedicated CPUs Nova asks Placement for."""
    specs, total = flavor.get("extra_specs") or {}, flavor.get("vcpus", 0)
    asked: dict[str, int] = {}
    for key, text in specs.items():
        if (found := _CPU_CLASS.fullmatch(key)) and text.isdecimal():
            asked[found[1]] = asked.get(found[1], 0) + int(text)
    if asked:
        return asked.get("VCPU", 0), asked.get("PCPU", 0)
    pinned = _pinned(specs, total)
    has_emulator_cpu = pinned > 0 and specs.get("hw:emulator_threads_policy") == "isolate"
    return total - pinned, pinned + has_emulator_cpu


def _pinned(specs: Mapping[str, str], total: int) -> int:
    policy = specs.get("hw:cpu_policy")
    if policy != "mixed":
        return total if policy == "dedicated" else 0
    # A mask such as `0-3,^2` names CPUs. One that starts with an exclusion starts from all of them.
    mask = specs.get("hw:cpu_dedicated_mask") or specs.get("hw:cpu_realtime_mask") or ""
    named, excluded = set(range(total) if mask.strip().startswith("^") else ()), set[int]()
    for caret, first, last in _MASK_RULE.findall(mask):
        (excluded if caret else named).update(range(total)[int(first) : int(last or first) + 1])
    return len(named - excluded)


def _size_order(flavor: Record) -> tuple[bool, int, int, int, str]:
    specs = (flavor.get("extra_specs") or {}).items()
    special = any(key.startswith(_SPECIAL) and value != "forbidden" for key, value in specs)
    _, dedicated = cpus(flavor)
    return special or dedicated > 0, flavor["vcpus"], flavor["ram"], flavor["disk"], flavor["name"]
