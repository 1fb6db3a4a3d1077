"""Volumes on a host's devices. Its total `storage` is a plain counter."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from nodeyard import limits
from nodeyard.placement import values
from nodeyard.placement.errors import Malformed
from nodeyard.placement.problem import Allocation, Pool
from nodeyard.placement.resources.bindings import AUTO, Binding, parse, read_bindings
from nodeyard.placement.resources.fitting import fit
from nodeyard.placement.resources.plugin import Request, ResourcePlugin, Stock
from nodeyard.placement.resources.records import differs, keyed, settle
from nodeyard.sdk import Amounts
from nodeyard.text import quote

_REQUEST_KEYS = tuple(
    f"{key}{end}" for key in ("volumes", "storage") for end in ("", "-request", "-limit")
)
_RECORD_KEYS = ("volumes", "storage")


@dataclass(frozen=True, kw_only=True, slots=True)
class DevicePool(Pool):
    room: tuple[tuple[str, int], ...] = ()
    touched: frozenset[str] = frozenset()
    """The devices that hold anything, even a volume that books nothing."""
    owned: frozenset[str] = frozenset()
    """Those under a monopoly. A record cannot tell one from a full device, so those too."""

    def allocate(self, request: Mapping[str, Any]) -> Allocation | None:
        wanted = _automatic(request)
        room = {device: free for device, free in self.room if device not in self.owned}
        chosen: dict[Binding, str] = {}
        if alone := [binding for binding in wanted if binding.monopoly]:
            need = sum(binding.size for binding in alone)
            able = [each for each in room if each not in self.touched and room[each] >= need]
            if not able:
                return None
            # The smallest leaves the most for the other bindings.
            device = min(able, key=room.__getitem__)
            chosen = dict.fromkeys(alone, device)
            del room[device]
        sized = [binding for binding in wanted if binding.size and not binding.monopoly]
        devices = fit([binding.size for binding in sized], room, room.keys() - self.touched)
        if devices is None:
            return None
        for binding, device in zip(sized, devices, strict=True):
            chosen[binding] = device
            room[device] -= binding.size
        for binding in wanted:
            if not binding.size:
                if not room:
                    return None
                chosen[binding] = max(room, key=room.__getitem__)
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
            room=tuple((device, max(free - booked[device], 0)) for device, free in self.room),
            touched=self.touched.union(booked),
            owned=self.owned | owned,
        )

    def why_not(self, request: Mapping[str, Any], allocation: Allocation) -> str | None:
        plan, room = allocation.get("volume_plan_request"), dict(self.room)
        chosen: dict[Binding, str] = {}
        for binding in _automatic(request):
            parts = plan.get(str(binding)) if isinstance(plan, dict) else None
            if not isinstance(parts, dict) or len(parts) != 1:
                return f"{binding.destination} is not on one device"
            (device,) = parts
            if device not in room or device in self.owned:
                return f"the device {device} is not there, or is not free"
            chosen[binding] = device
        alone = {device for binding, device in chosen.items() if binding.monopoly}
        shared = {device for binding, device in chosen.items() if not binding.monopoly}
        if len(alone) > 1 or alone & (shared | self.touched):
            return "its monopoly is not on one device that holds nothing else"
        for binding, device in chosen.items():
            room[device] -= binding.size
            if room[device] < 0:
                return f"the device {device} has no room for {binding.destination}"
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
        """Monopolies share their whole device in proportion, to the last byte."""
        booked = {binding: binding.size for binding in chosen}
        if alone := sorted((each for each in chosen if each.monopoly), key=str):
            whole = dict(self.room)[chosen[alone[0]]]
            asked = sum(binding.size for binding in alone)
            booked |= {binding: whole * binding.size // asked for binding in alone}
            booked[alone[0]] += whole - sum(booked[binding] for binding in alone)
        return booked


NO_DEVICES = DevicePool()


def _automatic(request: Mapping[str, Any]) -> list[Binding]:
    return [each for each in map(parse, request["volumes_request"]) if each.source == AUTO]


class Volume(ResourcePlugin):
    def read_request(self, layers: Sequence[Mapping[str, Any]], amounts: Amounts) -> Request:
        sections = [values.Section(layer, (), _REQUEST_KEYS) for layer in layers]
        pairs: dict[str, tuple[Binding, Binding]] = {}
        for section in sections:
            for request, limit in _pairs(section):
                below = pairs.get(request.destination)
                if below is None or request.size >= below[0].size:
                    pairs[request.destination] = request, limit
        requests = [request for request, _ in pairs.values()]
        sized = sum(each.source == AUTO and each.size > 0 for each in requests)
        values.at_most(sized, limits.SIZED_BINDINGS, "AUTO bindings with a size", ())
        storage, storage_limit = settle(
            sections, "storage", values.whole_size, math.ceil(amounts.get("storage", 0))
        )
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
        has = values.Section(capacity, ("capacity",), _RECORD_KEYS)
        uses = values.Section(usage, ("usage",), _RECORD_KEYS)
        sizes = has.get("volumes", keyed(values.whole_size), {})
        values.at_most(len(sizes), limits.HOST_DEVICES, "devices", has.place("volumes"))
        for device in sizes:
            if ":" in device:
                raise Malformed((*has.place("volumes"), device), "a device's name cannot have a :")
        booked = uses.get("volumes", keyed(values.whole_size), {})
        used = {device: min(booked.get(device, 0), size) for device, size in sizes.items()}
        pool = DevicePool(
            room=tuple((device, size - used[device]) for device, size in sizes.items()),
            touched=frozenset(device for device in sizes if used[device]),
            owned=frozenset(device for device, size in sizes.items() if used[device] == size),
        )
        return Stock(
            pool,
            {"storage": has.get("storage", values.whole_size, 0) or sum(sizes.values())},
            {"storage": uses.get("storage", values.whole_size, 0) or sum(used.values())},
        )


def _pairs(section: values.Section) -> list[tuple[Binding, Binding]]:
    """Return each binding's request and limit. Either list stands for the other if it is absent."""
    both = section.get("volumes", read_bindings, {})
    asked = section.get("volumes-request", read_bindings, both)
    most = section.get("volumes-limit", read_bindings, both) or asked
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
            raise Malformed(section.place("volumes-limit"), f"{cause}, destination and flags")
        size = request.size or limit.size
        if request.monopoly and not size:
            raise Malformed((), f"the monopoly {quote(str(request))} needs a size")
        limit = replace(limit, size=max(limit.size, size), quotas=limit.quotas or request.quotas)
        pairs.append((replace(request, size=size), limit))
    return pairs
