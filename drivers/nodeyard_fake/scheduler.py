"""The fake cloud's scheduler, which decides on which of its hosts a server fits."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter

from nodeyard.sdk import Amounts, Size, add, shortfall, subtract
from nodeyard_fake.options import FakeHost
from nodeyard_fake.storage import Thing

Allocation = Mapping[str, Mapping[str, Any]]

_PARTS = ("capacity", "usage")
_SIZES = TypeAdapter(dict[str, Size])


def load_of(cost: Amounts) -> Amounts:
    """Return what a server takes of its host."""
    return {name: amount for name, amount in cost.items() if name != "instances"}


def occupants(name: str, servers: Iterable[Thing]) -> Iterator[tuple[Amounts, Allocation]]:
    """Yield the load and allocation of each server that is on a host, or on its way there."""
    for server in servers:
        if not server.fault and server.host == name:
            yield load_of(server.cost), server.allocation
        if server.moving_to == name:
            yield load_of(server.cost), server.next_allocation


def pools(host: FakeHost, allocations: Sequence[Allocation]) -> dict[str, dict[str, Any]]:
    """Return a host's resource plugin records, with `allocations` added to their usage."""
    pinned = [each.get("cpumem", {}).get("cpu_map", {}) for each in allocations]
    plans = [each.get("volume", {}).get("volume_plan_request", {}) for each in allocations]
    volumes = [parts for plan in plans for parts in plan.values()]
    found: dict[str, dict[str, Any]] = {
        plugin: {part: _with_underscores(record) for part, record in pool.items()}
        for plugin, pool in host.resources.items()
    }
    for plugin, key, taken in (("cpumem", "cpu_map", pinned), ("volume", "volumes", volumes)):
        if plugin in found and any(taken):
            usage = found[plugin].setdefault("usage", {})
            usage[key] = add(_numbers(usage.get(key, {})), *taken)
    return found


@dataclass(frozen=True, slots=True)
class Scheduler:
    hosts: Mapping[str, FakeHost]
    servers: Sequence[Thing]
    is_dead: Callable[[str], bool]

    def refusal(self, name: str, cost: Amounts, allocation: Allocation) -> str | None:
        """Return why a host cannot take one more server, or None if it can."""
        if (host := self.hosts.get(name)) is None:
            return f"there is no host {name}"
        if self.is_dead(name) or host.cordoned:
            return f"host {name} is {'cordoned' if host.cordoned else 'down'}"
        there, load = list(occupants(name, self.servers)), load_of(cost)
        free = dict.fromkeys(load.keys() - {"cores", "memory"}, 0.0)
        free |= {each: size * host.overcommit.get(each, 1) for each, size in host.capacity.items()}
        short = sorted(shortfall(load, subtract(free, host.usage, *(each for each, _ in there))))
        pool = pools(host, [given for _, given in there]).get("cpumem", {})
        shares, used = (_numbers(pool.get(part, {}).get("cpu_map", {})) for part in _PARTS)
        wanted = allocation.get("cpumem", {}).get("cpu_map", {})
        short += [f"core {core}" for core in shortfall(wanted, subtract(shares, used))]
        return f"host {name} is short of {', '.join(short)}" if short else None

    def with_capacity(self, cost: Amounts, zone: str | None) -> list[str]:
        return [
            name
            for name, host in self.hosts.items()
            if (not zone or host.zone in (zone, None)) and not self.refusal(name, cost, {})
        ]

    def satisfying(self, group: Thing, choices: list[str], server_name: str) -> list[str]:
        """Return the hosts that satisfy a group's policy. With no hosts configured, invent one."""
        members = (each for each in self.servers if each.group == group.name and not each.fault)
        taken = {each.host for each in members if each.host}
        if not self.hosts:
            choices = [*taken, f"host-of-{server_name}"]
        if group.policy == "affinity":
            return [name for name in choices if taken <= {name}]
        return [name for name in choices if name not in taken]


def _with_underscores(record: Mapping[str, Any]) -> dict[str, Any]:
    return {key.replace("-", "_"): value for key, value in record.items()}


def _numbers(amounts: Mapping[Any, Any]) -> Amounts:
    """Parse core shares or sizes, which a config may write as numbers or with units."""
    return _SIZES.validate_python(
        {str(name): int(each) if str(each).isdecimal() else each for name, each in amounts.items()}
    )
