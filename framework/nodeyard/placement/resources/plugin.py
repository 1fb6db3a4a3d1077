"""What a resource plugin supplies, and finding one by its name."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from nodeyard import extensions
from nodeyard.placement.errors import Malformed
from nodeyard.placement.problem import Pool
from nodeyard.sdk import Amounts
from nodeyard.text import quote

GROUP = "nodeyard.resources"


@dataclass(frozen=True, slots=True)
class Request:
    """What one member asks of one plugin."""

    terms: Mapping[str, Any]
    """As JSON. It is what the plugin's pools are given."""
    amounts: Amounts = field(default_factory=dict)
    """The plain amounts that it implies."""


@dataclass(frozen=True, slots=True)
class Stock:
    """What one host has for one plugin."""

    pool: Pool
    capacity: Amounts = field(default_factory=dict)
    """The plain amounts that it implies, as does `usage`."""
    usage: Amounts = field(default_factory=dict)


class ResourcePlugin(ABC):
    """Reads requests and hosts' records. Both methods raise Malformed, at a place within those."""

    @abstractmethod
    def read_request(self, layers: Sequence[Mapping[str, Any]], amounts: Amounts) -> Request:
        """Combine a label's mapping and then a member's. `amounts` are the plain ones beside."""

    @abstractmethod
    def read_stock(
        self, capacity: Mapping[str, Any], usage: Mapping[str, Any], amounts: Amounts
    ) -> Stock:
        """Read a host's records. `amounts` is its plain capacity."""


@functools.cache
def find_plugin(name: str) -> ResourcePlugin:
    try:
        plugin, source = extensions.load(GROUP, name, "resource plugin")
    except extensions.Unknown as hint:
        cause = f"expected an amount, since there is no resource plugin {quote(name)}{hint}"
        raise Malformed((), cause) from None
    except extensions.Unusable as error:
        raise Malformed((), str(error)) from None
    if not isinstance(plugin, ResourcePlugin):
        raise Malformed((), f"{source} is not a subclass of ResourcePlugin")
    return plugin
