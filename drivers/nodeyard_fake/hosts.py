"""The sums by which the fake cloud knows where a server fits."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from nodeyard.sdk import Amounts, add, shortfall, subtract
from nodeyard_fake.options import FakeHost
from nodeyard_fake.shelf import Thing

Allocation = Mapping[str, Mapping[str, Any]]


def load_of(cost: Amounts) -> Amounts:
    """Return what a server takes of its host."""
    return {name: amount for name, amount in cost.items() if name != "instances"}


def tenants(name: str, servers: Iterable[Thing]) -> Iterator[tuple[Amounts, Allocation]]:
    """Yield the load and allocation of each server that is on a host, or on its way there."""
    for server in servers:
        if not server.fault and server.host == name:
            yield load_of(server.cost), server.allocation
        if server.moving_to == name:
            yield load_of(server.cost), server.next_allocation


def plugin_usage(host: FakeHost, plugin: str, allocations: Iterable[Allocation]) -> dict[str, Any]:
    """Add allocations to a pool's usage, in each entry that is named as one of its capacity."""
    pool = host.resources.get(plugin, {})
    usage = dict(pool.get("usage", {}))
    for allocation in allocations:
        for key, taken in allocation.get(plugin, {}).items():
            if key in pool.get("capacity", {}) and isinstance(taken, Mapping):
                usage[key] = add(usage.get(key, {}), taken)
    return usage


def lacks(
    name: str, host: FakeHost, servers: Sequence[Thing], cost: Amounts, allocation: Allocation
) -> list[str]:
    """Name what a host has too little of for one more server."""
    there, load = list(tenants(name, servers)), load_of(cost)
    offer = {each: size * host.overcommit.get(each, 1) for each, size in host.capacity.items()}
    absent = dict.fromkeys(load.keys() - {"cores", "memory"}, 0.0)
    short = sorted(shortfall(load, subtract(absent | offer, host.usage, *(t[0] for t in there))))
    if wanted := allocation.get("cpumem", {}).get("cpu_map"):
        shares = host.resources.get("cpumem", {}).get("capacity", {}).get("cpu_map", {})
        used = plugin_usage(host, "cpumem", (t[1] for t in there)).get("cpu_map", {})
        free = subtract(dict.fromkeys(wanted, 0) | _numbers(shares), _numbers(used))
        short += [f"core {core}" for core in shortfall(wanted, free)]
    return short


def keeps(policy: str, name: str, members: Iterable[Thing]) -> bool:
    """Say whether one more member of a group may go on this host."""
    taken = {member.host for member in members}
    return taken <= {name} if policy == "affinity" else name not in taken


def _numbers(shares: Mapping[Any, Any]) -> dict[str, float]:
    return {str(core): float(amount) for core, amount in shares.items()}
