"""The `volume` plugin, which puts volumes on a host's devices. `storage` is a plain amount."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

from pydantic import Field, PlainValidator

from nodeyard.placement import fields
from nodeyard.placement.errors import Malformed
from nodeyard.placement.fields import ByText, Size
from nodeyard.placement.problem import Allocation, Pool
from nodeyard.placement.resources.bindings import AUTO, Binding, parse, read_bindings
from nodeyard.placement.resources.device_fit import fit
from nodeyard.placement.resources.plugin import (
    Request,
    ResourcePlugin,
    Stock,
    differs,
    request_and_limit,
)
from nodeyard.sdk import Amounts
from nodeyard.util import limits
from nodeyard.util.text import quote


@dataclass(frozen=True, kw_only=True, slots=True)
class DevicePool(Pool):
    free: tuple[tuple[str, int], ...] = ()
    touched: frozenset[str] = frozenset()
    """The devices that hold any volume, even one of size 0."""
    owned: frozenset[str] = frozenset()
    """The devices under a monopoly, and full devices, which look the same in a host's records."""

    def allocate(self, request: Mapping[str, Any]) -> Allocation | None:
        wanted = _automatic(request)
        free = {device: size for device, size in self.free if device not in self.owned}
        chosen: dict[Binding, str] = {}
        if alone := [binding for binding in wanted if binding.monopoly]:
            need = sum(binding.size for binding in alone)
            able = [each for each in free if each not in self.touched and free[each] >= need]
            if not able:
                return None
            # Taking the smallest device leaves the most space for the other bindings.
            device = min(able, key=free.__getitem__)
            chosen = dict.fromkeys(alone, device)
            del free[device]
        sized = [binding for binding in wanted if binding.size and not binding.monopoly]
        devices = fit([binding.size for binding in sized], free, free.keys() - self.touched)
        if devices is None:
            return None
        for binding, device in zip(sized, devices, strict=True):
            chosen[binding] = device
            free[device] -= binding.size
        for binding in wanted:
            if not binding.size:
                if not free:
                    return None
                chosen[binding] = max(free, key=free.__getitem__)
        return self._allocation(request, chosen)

    def take(self, allocation: Allocation) -> "DevicePool":
        booked: Counter[str] = Counter()
        owned = set()
        for binding, parts in (allocation.get("volume_plan_request") or {}).items():
            booked.update(parts)
            if parse(binding).monopoly:
                owned.update(parts)
        return replace(
            self,
            free=tuple((device, max(free - booked[device], 0)) for device, free in self.free),
            touched=self.touched.union(booked),
            owned=self.owned | owned,
        )

    def why_not(self, request: Mapping[str, Any], allocation: Allocation) -> str | None:
        plan, free = allocation.get("volume_plan_request"), dict(self.free)
        chosen: dict[Binding, str] = {}
        for binding in _automatic(request):
            parts = plan.get(str(binding)) if isinstance(plan, dict) else None
            if not isinstance(parts, dict) or len(parts) != 1:
                return f"{binding.destination} is not on one device"
            (device,) = parts
            if device not in free or device in self.owned:
                return f"the device {device} does not exist, or is not free"
            chosen[binding] = device
        alone = {device for binding, device in chosen.items() if binding.monopoly}
        shared = {device for binding, device in chosen.items() if not binding.monopoly}
        if len(alone) > 1 or alone & (shared | self.touched):
            return "its monopoly is not on one device that holds nothing else"
        for binding, device in chosen.items():
            free[device] -= binding.size
            if free[device] < 0:
                return f"the device {device} is too full for {binding.destination}"
        return differs(allocation, self._allocation(request, chosen))

    def _allocation(self, request: Mapping[str, Any], chosen: Mapping[Binding, str]) -> Allocation:
        booked = self._booked(chosen)
        plan_request, plan_limit, plain, placed = {}, {}, [], []
        for asked, most in zip(request["volumes_request"], request["volumes_limit"], strict=True):
            binding, limit = parse(asked), parse(most)
            if binding.source != AUTO:
                plain.append(most)
                continue
            device = chosen[binding]
            size = booked[binding] if binding.monopoly else limit.size
            plan_request[asked] = {device: booked[binding]}
            plan_limit[most] = {device: size}
            placed.append(str(limit.on(device, size)))
        return {
            "volumes_request": list(request["volumes_request"]),
            "volumes_limit": list(request["volumes_limit"]),
            "volume_plan_request": plan_request,
            "volume_plan_limit": plan_limit,
            "storage_request": request["storage_request"],
            "storage_limit": request["storage_limit"],
            "bindings": plain + placed,
        }

    def _booked(self, chosen: Mapping[Binding, str]) -> dict[Binding, int]:
        """Return the bytes to reserve. Monopolies divide their whole device in proportion."""
        booked = {binding: binding.size for binding in chosen}
        if alone := sorted((each for each in chosen if each.monopoly), key=str):
            whole = dict(self.free)[chosen[alone[0]]]
            asked = sum(binding.size for binding in alone)
            booked |= {binding: whole * binding.size // asked for binding in alone}
            booked[alone[0]] += whole - sum(booked[binding] for binding in alone)
        return booked


NO_DEVICES = DevicePool()


def _automatic(request: Mapping[str, Any]) -> list[Binding]:
    return [each for each in map(parse, request["volumes_request"]) if each.source == AUTO]


_Bindings = Annotated[dict[str, Binding] | None, PlainValidator(read_bindings)]


class _Request(fields.Section):
    volumes: _Bindings = None
    volumes_request: _Bindings = None
    volumes_limit: _Bindings = None
    storage: Size = 0
    storage_request: Size | None = None
    storage_limit: Size | None = None


class _Record(fields.Section):
    volumes: ByText[Size] = Field(default_factory=dict)
    storage: Size = 0


class Volume(ResourcePlugin):
    def read_request(self, layers: Sequence[Mapping[str, Any]], amounts: Amounts) -> Request:
        sections = [_Request.read(layer) for layer in layers]
        pairs: dict[str, tuple[Binding, Binding]] = {}
        for section, layer in zip(sections, layers, strict=True):
            for request, limit in _pairs(section, fields.spelled(layer, "volumes-limit")):
                below = pairs.get(request.destination)
                if below is None or request.size >= below[0].size:
                    pairs[request.destination] = request, limit
        requests = [request for request, _ in pairs.values()]
        sized = sum(each.source == AUTO and each.size > 0 for each in requests)
        fields.at_most(sized, limits.SIZED_BINDINGS, "AUTO bindings with a size")
        sizes = [(each.storage, each.storage_request, each.storage_limit) for each in sections]
        storage, storage_limit = request_and_limit(sizes, math.ceil(amounts.get("storage", 0)))
        storage += sum(request.size for request in requests)
        if storage_limit:
            storage_limit += sum(limit.size for _, limit in pairs.values())
        terms = {
            "volumes_request": [str(request) for request in requests],
            "volumes_limit": [str(limit) for _, limit in pairs.values()],
            "storage_request": storage,
            "storage_limit": storage_limit,
        }
        return Request(terms, {"storage": storage})

    def read_stock(
        self, capacity: Mapping[str, Any], usage: Mapping[str, Any], amounts: Amounts
    ) -> Stock:
        has, uses = _Record.read(capacity, ("capacity",)), _Record.read(usage, ("usage",))
        sizes, place = has.volumes, ("capacity", "volumes")
        fields.at_most(len(sizes), limits.HOST_DEVICES, "devices", place)
        for device in sizes:
            if ":" in device:
                raise Malformed((*place, device), "a device's name cannot contain a colon")
        used = {device: min(uses.volumes.get(device, 0), size) for device, size in sizes.items()}
        pool = DevicePool(
            free=tuple((device, size - used[device]) for device, size in sizes.items()),
            touched=frozenset(device for device in sizes if used[device]),
            owned=frozenset(device for device, size in sizes.items() if used[device] == size),
        )
        return Stock(
            pool,
            {"storage": has.storage or sum(sizes.values())},
            {"storage": uses.storage or sum(used.values())},
        )


def _pairs(section: _Request, limit_key: str) -> list[tuple[Binding, Binding]]:
    """Return each binding's request and limit. If one list is absent, the other is used."""
    both = section.volumes or {}
    asked = both if section.volumes_request is None else section.volumes_request
    most = (both if section.volumes_limit is None else section.volumes_limit) or asked
    asked = asked or most
    pairs = []
    for destination in {**asked, **most}:
        request, limit = asked.get(destination), most.get(destination)
        if (
            not request
            or not limit
            or (request.source, request.flags) != (limit.source, limit.flags)
        ):
            cause = f"the request and the limit for {quote(destination)} must have the same source"
            raise Malformed((limit_key,), f"{cause}, destination and flags")
        size = request.size or limit.size
        if request.monopoly and not size:
            raise Malformed((), f"the monopoly {quote(str(request))} needs a size")
        limit = replace(limit, size=max(limit.size, size), quotas=limit.quotas or request.quotas)
        pairs.append((replace(request, size=size), limit))
    return pairs
