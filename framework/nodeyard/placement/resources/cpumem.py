"""The `cpumem` plugin, which pins shares of cores and allocates memory by NUMA node.

A host's total cores and memory are plain amounts, so that overcommit and standby apply to them.
"""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from nodeyard.placement import fields
from nodeyard.placement.errors import Malformed
from nodeyard.placement.fields import ByText, Number, Size, Whole
from nodeyard.placement.problem import SLACK, Allocation, Pool
from nodeyard.placement.resources.plugin import (
    Request,
    ResourcePlugin,
    Stock,
    differs,
    request_and_limit,
)
from nodeyard.sdk import Amounts
from nodeyard.util import limits
from nodeyard.util.text import listed, plural, quote

SHAREBASE = 100

_FIGURES = ("cpu_request", "cpu_limit", "memory_request", "memory_limit")


@dataclass(frozen=True, kw_only=True, slots=True)
class CorePool(Pool):
    cores: tuple[str, ...]
    free: tuple[int, ...]
    """The shares left on each of `cores`."""
    split: frozenset[str] = frozenset()
    """The cores that hold a fractional allocation, even if they have since filled up."""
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
            return "it is pinned, but the request did not ask for that" if taken or node else None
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
            return f"NUMA node {node} does not have enough free memory"
        return None

    def _pin(self, request: Mapping[str, Any], node: str | None) -> dict[str, int]:
        """Choose cores, within one NUMA `node` if given. Return none if too few are free."""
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
        """Return the whole cores and the leftover shares. SLACK absorbs floating-point error."""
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
    """Return an unused pool for a host that states only its number of cores."""
    shares = _numbered(cores, SHAREBASE)
    return CorePool(cores=tuple(shares), free=tuple(shares.values()))


def _numbered(cores: float, sharebase: int) -> dict[str, int]:
    whole, fraction = divmod(int(cores * sharebase + SLACK), sharebase)
    shares = dict.fromkeys(map(str, range(whole)), sharebase)
    return shares | {str(whole): fraction} if fraction else shares


class _Request(fields.Section):
    bind: fields.Boolean = False
    cpu_bind: fields.Boolean = False
    cpu: Number = 0
    cpu_request: Number | None = None
    cpu_limit: Number | None = None
    memory: Size = 0
    memory_request: Size | None = None
    memory_limit: Size | None = None


class _Usage(fields.Section):
    cpu: Number = 0
    cpu_map: ByText[Whole] = Field(default_factory=dict)
    memory: Size = 0
    numa: Any = None  # accepted in usage, but only read in capacity
    numa_memory: ByText[Size] = Field(default_factory=dict)


class _Capacity(_Usage):
    numa: ByText[fields.Text] = Field(default_factory=dict)
    sharebase: Whole = SHAREBASE
    maxshare: Annotated[Whole | None, BeforeValidator(lambda n: None if n == -1 else n)] = None


class CpuMem(ResourcePlugin):
    def read_request(self, layers: Sequence[Mapping[str, Any]], amounts: Amounts) -> Request:
        asked = [_Request.read(layer) for layer in layers]
        bind = any(each.bind or each.cpu_bind for each in asked)
        cores = [(each.cpu, each.cpu_request, each.cpu_limit) for each in asked]
        sizes = [(each.memory, each.memory_request, each.memory_limit) for each in asked]
        cpu, cpu_limit = request_and_limit(cores, amounts.get("cores", 0))
        memory, memory_limit = request_and_limit(sizes, math.ceil(amounts.get("memory", 0)))
        if bind:
            cpu = max(cpu, cpu_limit)
            if not cpu:
                cause = "pinning needs a number of cores; give `cores` or `cpu-request`"
                raise Malformed((), cause)
        terms = dict(zip(_FIGURES, (cpu, cpu_limit, memory, memory_limit), strict=True))
        return Request({"bind": bind, **terms}, {"cores": cpu, "memory": memory})

    def read_stock(
        self, capacity: Mapping[str, Any], usage: Mapping[str, Any], amounts: Amounts
    ) -> Stock:
        has, uses = _Capacity.read(capacity, ("capacity",)), _Usage.read(usage, ("usage",))
        if not (base := has.sharebase):
            raise Malformed(("capacity", "sharebase"), "it must be at least 1")
        count = len(has.cpu_map) or has.cpu or amounts.get("cores", 0)
        fields.at_most(math.ceil(count), limits.HOST_CORES, "cores", ("capacity",))
        shares = has.cpu_map or _numbered(count, base)
        # Usage above a core's shares is capped, so that it takes nothing from other cores.
        used = {core: min(uses.cpu_map.get(core, 0), most) for core, most in shares.items()}
        if has.numa and (lacking := [core for core in shares if core not in has.numa]):
            cause = f"it must cover every core, and lacks {listed(lacking)}"
            raise Malformed(("capacity", "numa"), cause)
        numa = tuple(has.numa[core] for core in shares) if has.numa else ()
        if absent := next((node for node in numa if node not in has.numa_memory), None):
            place = ("capacity", fields.spelled(capacity, "numa-memory"))
            raise Malformed(place, f"it lacks the NUMA node {quote(absent)}")
        local = {node: has.numa_memory[node] for node in numa}
        pool = CorePool(
            cores=tuple(shares),
            free=tuple(most - used[core] for core, most in shares.items()),
            split=frozenset(core for core in shares if uses.cpu_map.get(core, 0) % base),
            numa=numa,
            numa_free=tuple((node, local[node] - uses.numa_memory.get(node, 0)) for node in local),
            sharebase=base,
            maxshare=has.maxshare,
        )
        totals: dict[str, float] = {"cores": sum(shares.values()) / base}
        if memory := has.memory or sum(local.values()):
            totals["memory"] = memory
        in_use = {
            "cores": max(uses.cpu, sum(used.values()) / base),
            "memory": max(uses.memory, sum(uses.numa_memory.values())),
        }
        return Stock(pool, totals, in_use)
