"""What a resource plugin supplies, and finding one by its name."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import entry_points
from typing import Any

from stevedore import NamedExtensionManager

from nodeyard.placement.errors import Malformed
from nodeyard.placement.problem import Pool
from nodeyard.sdk import Amounts
from nodeyard.text import listed, quote, suggestion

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
    points = entry_points(group=GROUP)
    named = list(points.select(name=name))
    if not named:
        cause = f"expected an amount, since there is no resource plugin {quote(name)}"
        raise Malformed((), cause + suggestion(name, points.names))
    if len(named) > 1:
        sources = listed(sorted(point.value for point in named))
        raise Malformed((), f"the plugin name is taken by each of {sources}; uninstall all but one")
    failures: list[BaseException] = []
    # stevedore remembers entry points, and a plugin may have been installed since.
    NamedExtensionManager.ENTRY_POINT_CACHE[GROUP] = named
    try:
        manager: NamedExtensionManager[ResourcePlugin] = NamedExtensionManager(
            GROUP,
            [name],
            invoke_on_load=True,
            on_load_failure_callback=lambda _manager, _point, error: failures.append(error),
            on_missing_entrypoints_callback=None,
        )
    finally:
        NamedExtensionManager.ENTRY_POINT_CACHE.pop(GROUP, None)
    source = f"the resource plugin {named[0].value}"
    if failures:
        cause = f"{type(failures[0]).__name__}: {failures[0]}"
        raise Malformed((), f"{source} cannot be loaded: {cause}")
    plugin = manager[name].obj
    if not isinstance(plugin, ResourcePlugin):
        raise Malformed((), f"{source} is not a subclass of ResourcePlugin")
    return plugin
