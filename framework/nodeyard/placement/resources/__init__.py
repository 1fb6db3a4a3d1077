"""Reads what a member demands and what a host supplies, as plain amounts and plugin pools."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from nodeyard.placement import fields
from nodeyard.placement.errors import Malformed
from nodeyard.placement.problem import Allocation, Demand, Pool
from nodeyard.placement.resources.cpumem import plain_cores
from nodeyard.placement.resources.plugin import Request, ResourcePlugin, Stock, find_plugin
from nodeyard.placement.resources.volume import NO_DEVICES
from nodeyard.sdk import Amounts
from nodeyard.util import limits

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


class _Records(fields.Section):
    capacity: fields.Unchecked | None = None
    usage: fields.Unchecked | None = None


def read_demand(*layers: Mapping[str, Any]) -> Demand:
    """Combine `resources` mappings. A later one can add or raise an amount, but not lower it."""
    plain: dict[str, float] = {}
    asked: dict[str, list[Mapping[str, Any]]] = {}
    for layer in layers:
        amounts, terms = _split(layer)
        _raise_to(plain, amounts)
        for name, each in terms.items():
            asked.setdefault(name, []).append(each)
    total, requests = dict(plain), {}
    for name, mappings in asked.items():
        with fields.inside(name):
            request = find_plugin(name).read_request(mappings, plain)
        requests[name] = request.terms
        _raise_to(total, request.amounts)
    return Demand(amounts=total, requests=requests)


def read_resources(value: Any, *, partial: bool = False) -> dict[str, Any]:
    """Validate one `resources` mapping, and return it with its amounts as numbers.

    A `partial` mapping will be combined with a label's, so it need not give the cores to pin.
    """
    amounts, terms = _split(value)
    if terms:
        read_demand({"cores": 1} if partial else {}, value)
    return {**amounts, **terms}


def read_supply(
    capacity: Mapping[str, Any] | None,
    usage: Mapping[str, Any] | None = None,
    resources: Mapping[str, Any] | None = None,
) -> Supply:
    """Read a host's plain amounts and its plugins' records.

    If both give the same resource, the plain capacity and the higher usage are used.
    """
    stated = fields.amounts(capacity, ("capacity",))
    has, used = dict(stated), fields.amounts(usage, ("usage",))
    pools: dict[str, Pool] = {}
    for name, record in fields.mapping(resources, ("resources",)).items():
        if record is None:
            continue
        with fields.inside("resources", name):
            plugin = find_plugin(name)
            parts = _Records.read(record)
            stock = plugin.read_stock(parts.capacity or {}, parts.usage or {}, stated)
        pools[name] = stock.pool
        has = {**stock.capacity, **has}
        _raise_to(used, stock.usage)
    if "cpumem" not in pools and 0 < has.get("cores", 0) <= limits.HOST_CORES:
        pools["cpumem"] = plain_cores(has["cores"])
    if "volume" not in pools and "storage" in has:
        pools["volume"] = NO_DEVICES
    return Supply(has, used, pools)


def _split(layer: Any) -> tuple[dict[str, float], dict[str, Mapping[str, Any]]]:
    """Separate plain amounts from requests to plugins, which are mappings."""
    given = fields.mapping(layer)
    terms = {name: value for name, value in given.items() if isinstance(value, Mapping)}
    return fields.amounts({name: given[name] for name in given if name not in terms}), terms


def _raise_to(amounts: dict[str, float], floors: Amounts) -> None:
    for name, floor in floors.items():
        if floor > amounts.get(name, 0):
            amounts[name] = floor
