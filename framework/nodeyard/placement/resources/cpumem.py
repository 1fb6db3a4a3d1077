"""Cores by their shares, and memory by NUMA node.

A host's total cores and memory are plain counters, so that overcommit and standby apply to them.
"""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from nodeyard import limits
from nodeyard.placement import values
from nodeyard.placement.errors import Malformed, Place
from nodeyard.placement.problem import SLACK, Allocation, Pool
from nodeyard.placement.resources.plugin import Request, ResourcePlugin, Stock
from nodeyard.placement.resources.records import differs, keyed, settle
from nodeyard.sdk import Amounts
from nodeyard.text import listed, plural, quote

SHAREBASE = 100

_FIGURES = ("cpu_request", "cpu_limit", "memory_request", "memory_limit")
_BIND = ("bind", "cpu-bind")
_REQUEST_KEYS = (*_BIND, "cpu", "memory", *(key.replace("_", "-") for key in _FIGURES))
_USAGE_KEYS = ("cpu", "cpu-map", "memory", "numa", "numa-memory")
_CAPACITY_KEYS = (*_USAGE_KEYS, "sharebase", "maxshare")


@dataclass(frozen=True, kw_only=True, slots=True)
class CorePool(Pool):
    cores: tuple[str, ...]
    free: tuple[int, ...]
    """The shares left on each of `cores`."""
    split: frozenset[str] = frozenset()
    """The cores that hold a fraction. One stays so when it fills up."""
    numa: tuple[str, ...] = ()
    """The NUMA node of each of `cores`, if any has one."""
    numa_free: tuple[tuple[str, int], ...] = ()
    sharebase: int = SHAREBASE
    maxshare: int | None = None

    def allocate(self, request: Mapping[str, Any]) -> Allocation | None:
        if request["cpu_request"] > len(self.cores):
            return None
        if not request["bind"]:
            return _allocation(request, {}, "")
        plans = [
            (self._opens(found), memory, node, found)
            for node, memory in self.numa_free
            if memory >= request["memory_request"] and (found := self._pin(request, node))
        ]
        if plans:
            *_, node, found = min(plans, key=lambda plan: plan[:2])
            return _allocation(request, found, node)
        found = self._pin(request, None)
        return _allocation(request, found, "") if found else None

    def take(self, allocation: Allocation) -> "CorePool":
        taken, node = allocation.get("cpu_map"), allocation.get("numa_node")
        if not taken:
            return self
        memory = allocation.get("memory_request") or 0
        return replace(
            self,
            free=tuple(
                free - taken.get(core, 0) for core, free in zip(self.cores, self.free, strict=True)
            ),
            split=self.split | (self._fractions(taken) & {*self.cores}),
            numa_free=tuple(
                (each, free - memory * (each == node)) for each, free in self.numa_free
            ),
        )

    def why_not(self, request: Mapping[str, Any], allocation: Allocation) -> str | None:
        taken, node = allocation.get("cpu_map"), allocation.get("numa_node")
        if not isinstance(taken, dict) or not isinstance(node, str):
            return "it lacks its cpu_map or its numa_node"
        if fault := differs(allocation, _allocation(request, taken, node)):
            return fault
        if request["cpu_request"] > len(self.cores):
            return f"the host has only {plural(len(self.cores), 'core')}"
        if not request["bind"]:
            return "it is pinned, and did not ask to be" if taken or node else None
        whole, fraction = self._shares(request)
        wanted = [fraction] * bool(fraction) + [self.sharebase] * whole
        if (
            any(type(each) is not int for each in taken.values())
            or sorted(taken.values()) != wanted
        ):
            return f"its shares are not those of {request['cpu_request']:g} cores"
        free = dict(zip(self.cores, self.free, strict=True))
        for core, shares in taken.items():
            if free.get(core, 0) < shares:
                return f"core {core} does not have {shares} shares free"
        if not all(map(self._may_split, self._fractions(taken))):
            return f"it splits more cores than the maxshare of {self.maxshare}"
        return self._why_not_local(taken, node, request["memory_request"]) if node else None

    def _why_not_local(self, taken: Mapping[str, int], node: str, memory: int) -> str | None:
        nodes = dict(zip(self.cores, self.numa, strict=False))
        if outside := [core for core in taken if nodes.get(core) != node]:
            return f"core {outside[0]} is not in NUMA node {node}"
        if dict(self.numa_free)[node] < memory:
            return f"NUMA node {node} does not have its memory free"
        return None

    def _pin(self, request: Mapping[str, Any], node: str | None) -> dict[str, int]:
        """Choose cores, within one NUMA node if it is given. Empty if there are too few."""
        whole, fraction = self._shares(request)
        free = {
            core: self.free[index]
            for index, core in enumerate(self.cores)
            if node is None or self.numa[index] == node
        }
        unbroken = [core for core, shares in free.items() if shares >= self.sharebase]
        if len(unbroken) < whole:
            return {}
        last = {}
        if fraction:
            spare = len(unbroken) > whole
            able = [
                core
                for core, shares in free.items()
                if shares >= fraction
                and (spare or shares < self.sharebase)
                and self._may_split(core)
            ]
            if not able:
                return {}
            last = {min(able, key=lambda core: (core not in self.split, free[core])): fraction}
        chosen = [core for core in unbroken if core not in last][:whole]
        return dict.fromkeys(chosen, self.sharebase) | last

    def _shares(self, request: Mapping[str, Any]) -> tuple[int, int]:
        """Return the whole cores and the shares of one more. 2.3 * 100 is not quite 230."""
        shares: int = math.ceil(request["cpu_request"] * self.sharebase - SLACK / 2)
        return divmod(shares, self.sharebase)

    def _fractions(self, taken: Mapping[str, int]) -> set[str]:
        return {core for core, shares in taken.items() if shares % self.sharebase}

    def _opens(self, taken: Mapping[str, int]) -> bool:
        return not self._fractions(taken) <= self.split

    def _may_split(self, core: str) -> bool:
        return self.maxshare is None or len(self.split) + (core not in self.split) <= self.maxshare


def _allocation(request: Mapping[str, Any], cpu_map: dict[str, int], node: str) -> Allocation:
    return {**{key: request[key] for key in _FIGURES}, "cpu_map": cpu_map, "numa_node": node}


@functools.lru_cache(maxsize=256)
def plain_cores(cores: float) -> CorePool:
    """Return the pool of a host that says only how many cores it has. Nothing is pinned there."""
    shares = _numbered(cores, SHAREBASE)
    return CorePool(cores=tuple(shares), free=tuple(shares.values()))


def _numbered(cores: float, sharebase: int) -> dict[str, int]:
    whole, fraction = divmod(int(cores * sharebase + SLACK), sharebase)
    shares = dict.fromkeys(map(str, range(whole)), sharebase)
    return shares | {str(whole): fraction} if fraction else shares


class CpuMem(ResourcePlugin):
    def read_request(self, layers: Sequence[Mapping[str, Any]], amounts: Amounts) -> Request:
        sections = [values.Section(layer, (), _REQUEST_KEYS) for layer in layers]
        bind = True in [each.get(key, values.boolean, False) for each in sections for key in _BIND]
        cpu, cpu_limit = settle(sections, "cpu", values.number, amounts.get("cores", 0))
        memory, memory_limit = settle(
            sections, "memory", values.whole_size, math.ceil(amounts.get("memory", 0))
        )
        if bind:
            cpu = max(cpu, cpu_limit)
            if not cpu:
                raise Malformed(
                    (), "pinning needs a number of cores; give `cores` or `cpu-request`"
                )
        terms = dict(zip(_FIGURES, (cpu, cpu_limit, memory, memory_limit), strict=True))
        return Request({"bind": bind, **terms}, {"cores": cpu, "memory": memory})

    def read_stock(
        self, capacity: Mapping[str, Any], usage: Mapping[str, Any], amounts: Amounts
    ) -> Stock:
        has = values.Section(capacity, ("capacity",), _CAPACITY_KEYS)
        uses = values.Section(usage, ("usage",), _USAGE_KEYS)
        base = has.get("sharebase", values.whole, SHAREBASE)
        if not base:
            raise Malformed(has.place("sharebase"), "it must be at least 1")
        shares = has.get("cpu-map", keyed(values.whole), {})
        count = len(shares) or has.get("cpu", values.number, 0) or amounts.get("cores", 0)
        values.at_most(math.ceil(count), limits.HOST_CORES, "cores", ("capacity",))
        shares = shares or _numbered(count, base)
        # Use beyond one core's shares takes nothing from another core.
        booked = uses.get("cpu-map", keyed(values.whole), {})
        used = {core: min(booked.get(core, 0), most) for core, most in shares.items()}
        memory = has.get("memory", values.whole_size, 0)
        numa, numa_memory = _topology(has, shares)
        numa_used = uses.get("numa-memory", keyed(values.whole_size), {})
        pool = CorePool(
            cores=tuple(shares),
            free=tuple(most - used[core] for core, most in shares.items()),
            split=frozenset(core for core in shares if booked.get(core, 0) % base),
            numa=numa,
            numa_free=tuple((node, most - numa_used.get(node, 0)) for node, most in numa_memory),
            sharebase=base,
            maxshare=has.get("maxshare", _cap, None),
        )
        totals: dict[str, float] = {"cores": sum(shares.values()) / base}
        if memory := memory or sum(most for _, most in numa_memory):
            totals["memory"] = memory
        in_use = {
            "cores": max(uses.get("cpu", values.number, 0), sum(used.values()) / base),
            "memory": max(uses.get("memory", values.whole_size, 0), sum(numa_used.values())),
        }
        return Stock(pool, totals, in_use)


def _topology(
    has: values.Section, cores: Mapping[str, int]
) -> tuple[tuple[str, ...], list[tuple[str, int]]]:
    """Return each core's NUMA node, and each node's memory."""
    numa = has.get("numa", keyed(values.text), {})
    memory = has.get("numa-memory", keyed(values.whole_size), {})
    if not numa:
        return (), []
    if lacking := [core for core in cores if core not in numa]:
        raise Malformed(has.place("numa"), f"it must cover every core, and lacks {listed(lacking)}")
    nodes = tuple(numa[core] for core in cores)
    for node in nodes:
        if node not in memory:
            raise Malformed(has.place("numa-memory"), f"it lacks the NUMA node {quote(node)}")
    return nodes, [(node, memory[node]) for node in dict.fromkeys(nodes)]


def _cap(value: Any, place: Place) -> int | None:
    return None if value == -1 else values.whole(value, place)
