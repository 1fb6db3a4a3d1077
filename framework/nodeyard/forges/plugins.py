"""Finding a forge by its name."""

from functools import cache
from importlib.metadata import entry_points

from nodeyard.forges.base import GROUP, Forge
from nodeyard.util import plugin_loader
from nodeyard.util.text import listed, quote


@cache
def load_forge(name: str) -> type[Forge]:
    """Raises ValueError, whose message says what to do."""
    points = entry_points(group=GROUP)
    if name not in points.names:
        raise ValueError(f"there is no forge {quote(name)}; use {listed(sorted(points.names))}")
    point = points[name]
    try:
        forge = plugin_loader.resolve(point)
    except Exception as error:
        cure = f"; install Nodeyard with the extra [{point.extras[0]}]" if point.extras else ""
        raise ValueError(f"the forge {name} cannot be loaded: {error}{cure}") from None
    if not (isinstance(forge, type) and issubclass(forge, Forge)):
        raise ValueError(f"{point.value} is not a subclass of Forge")
    return forge
