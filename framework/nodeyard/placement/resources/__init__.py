"""What a member demands and what a host supplies: plain counters, and the plugins' pools."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from nodeyard import limits
from nodeyard.placement import values
from nodeyard.placement.errors import Malformed, Place
from nodeyard.placement.problem import Allocation, Demand, Pool
from nodeyard.placement.resources.cpumem import plain_cores
from nodeyard.placement.resources.plugin import Request, ResourcePlugin, Stock, find_plugin
from nodeyard.placement.resources.volume import NO_DEVICES
from nodeyard.sdk import Amounts

__all__ = [
    "Allocation",
    "Malformed",
    "Pool",
    "Request",
    "ResourcePlugin",
    "Stock",
    "Supply",
    "read_demand",
    "read_resources",
    "read_supply",
]


@dataclass(frozen=True, slots=True)
class Supply:
    capacity: Amounts
    usage: Amounts
    pools: Mapping[str, Pool]


def read_demand(*layers: Mapping[str, Any]) -> Demand:
    """Combine `resources` mappings. A later one may add to an amount or raise it, not lower it."""
    plain: dict[str, float] = {}
    asked: dict[str, list[Mapping[str, Any]]] = {}
    for layer in layers:
        amounts, terms = _split(layer, ())
        _raise_to(plain, amounts)
        for name, each in terms.items():
            asked.setdefault(name, []).append(each)
    total, requests = dict(plain), {}
    for name, mappings in asked.items():
        with values.inside(name):
            request = find_plugin(name).read_request(mappings, plain)
        requests[name] = request.terms
        _raise_to(total, request.amounts)
    return Demand(amounts=total, requests=requests)


def read_resources(value: Any, place: Place, *, partial: bool = False) -> dict[str, Any]:
    """Check one `resources` mapping, and return it with its amounts as numbers.

    A `partial` one goes on top of a label's, which may supply what it lacks.
    """
    amounts, terms = _split(value, place)
    if terms:
        with values.inside(*place):
            read_demand({"cores": 1} if partial else {}, value)
    return {**amounts, **terms}


def read_supply(
    capacity: Mapping[str, Any] | None,
    usage: Mapping[str, Any] | None = None,
    resources: Mapping[str, Any] | None = None,
) -> Supply:
    """Read a host's plain amounts and its plugins' records.

    Where both speak of a resource, the plain capacity counts, and the higher usage.
    """
    stated = values.amounts(capacity, ("capacity",))
    has, used = dict(stated), values.amounts(usage, ("usage",))
    pools: dict[str, Pool] = {}
    for name, record in values.mapping(resources, ("resources",)).items():
        if record is None:
            continue
        with values.inside("resources", name):
            plugin = find_plugin(name)
            parts = values.Section(record, (), ("capacity", "usage"))
            stock = plugin.read_stock(
                parts.get("capacity", values.mapping, {}),
                parts.get("usage", values.mapping, {}),
                stated,
            )
        pools[name] = stock.pool
        has = {**stock.capacity, **has}
        _raise_to(used, stock.usage)
    if "cpumem" not in pools and 0 < has.get("cores", 0) <= limits.HOST_CORES:
        pools["cpumem"] = plain_cores(has["cores"])
    if "volume" not in pools and "storage" in has:
        pools["volume"] = NO_DEVICES
    return Supply(has, used, pools)


def _split(layer: Any, place: Place) -> tuple[dict[str, float], dict[str, Mapping[str, Any]]]:
    given = values.mapping(layer, place)
    terms = {
        name: value
        for name, value in given.items()
        if not isinstance(value, int | float | str) and isinstance(value, Mapping)
    }
    if terms:
        given = {name: value for name, value in given.items() if name not in terms}
    return values.amounts(given, place), terms


def _raise_to(amounts: dict[str, float], floors: Amounts) -> None:
    for name, floor in floors.items():
        if floor > amounts.get(name, 0):
            amounts[name] = floor
