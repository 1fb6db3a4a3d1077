"""The interface of a resource plugin, the lookup by name, and the built-in plugins' helpers."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from nodeyard.placement.errors import Malformed
from nodeyard.placement.problem import Allocation, Pool
from nodeyard.sdk import Amounts
from nodeyard.util import plugin_loader
from nodeyard.util.text import quote

GROUP = "nodeyard.resources"
N = TypeVar("N", int, float)


@dataclass(frozen=True, slots=True)
class Request:
    """What one member asks of one plugin."""

    terms: Mapping[str, Any]
    """The request as JSON data. It is passed to the plugin's pools."""
    amounts: Amounts = field(default_factory=dict)
    """The plain amounts that the request implies."""


@dataclass(frozen=True, slots=True)
class Stock:
    """What one host has for one plugin."""

    pool: Pool
    capacity: Amounts = field(default_factory=dict)
    """The plain capacity that the host's records imply. `usage` is the implied usage."""
    usage: Amounts = field(default_factory=dict)


class ResourcePlugin(ABC):
    """Reads requests and host records. Errors are Malformed, with a place inside the input."""

    @abstractmethod
    def read_request(self, layers: Sequence[Mapping[str, Any]], amounts: Amounts) -> Request:
        """Combine a label's mapping with a member's. `amounts` is the member's plain demand."""

    @abstractmethod
    def read_stock(
        self, capacity: Mapping[str, Any], usage: Mapping[str, Any], amounts: Amounts
    ) -> Stock:
        """Read a host's records. `amounts` is the host's plain capacity."""


@functools.cache
def find_plugin(name: str) -> ResourcePlugin:
    try:
        plugin, source = plugin_loader.load(GROUP, name, "resource plugin")
    except plugin_loader.Unknown as hint:
        cause = f"expected an amount, since there is no resource plugin {quote(name)}{hint}"
        raise Malformed((), cause) from None
    except plugin_loader.Unusable as error:
        raise Malformed((), str(error)) from None
    if not isinstance(plugin, ResourcePlugin):
        raise Malformed((), f"{source} is not a subclass of ResourcePlugin")
    return plugin


def request_and_limit(layers: Iterable[tuple[N, N | None, N | None]], plain: N) -> tuple[N, N]:
    """Combine each layer's KEY, KEY-request and KEY-limit. KEY is the default for the other two.

    A limit of 0 means no limit. A later layer cannot lower what an earlier one asked for.
    """
    request: N = plain
    limit: N = 0
    for both, own_request, own_limit in layers:
        most = both if own_limit is None else own_limit
        request = max(request, both if own_request is None else own_request) or most
        limit = max(limit, most)
    return request, max(limit, request) if limit else 0


def differs(allocation: Allocation, expected: Allocation) -> str | None:
    for key in {**expected, **allocation}:
        if key not in expected or allocation.get(key) != expected[key]:
            return f"its {key} is not what was asked for"
    return None
