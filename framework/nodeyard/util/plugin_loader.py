"""Loading one plugin of an entry point group, by its name."""

from importlib.metadata import EntryPoint, entry_points
from typing import Any

from stevedore import NamedExtensionManager

from nodeyard.util.text import listed, suggestion


class Unusable(Exception):
    """A plugin is installed, and cannot be loaded."""


class Unknown(Exception):
    """No plugin has the name. The message is a suggestion to append, or empty."""


def load(group: str, name: str, noun: str) -> tuple[object, str]:
    """Return the plugin's instance, and how to name it in a message."""
    points = entry_points(group=group)
    named = list(points.select(name=name))
    if not named:
        raise Unknown(suggestion(name, points.names))
    if len(named) > 1:
        sources = listed(sorted(point.value for point in named))
        raise Unusable(f"the name {name} is taken by each of {sources}; uninstall all but one")
    source = f"the {noun} {named[0].value}"
    try:
        return resolve(named[0])(), source
    except Exception as error:
        raise Unusable(f"{source} cannot be loaded: {type(error).__name__}: {error}") from None


def resolve(point: EntryPoint) -> Any:
    """Import and return what an entry point names, or raise what the import does."""
    failures: list[BaseException] = []
    # Fill stevedore's cache first. Otherwise it misses newly installed plugins, and writes a cache
    # file in the home directory, even in a dry run.
    NamedExtensionManager.ENTRY_POINT_CACHE[point.group] = [point]
    try:
        manager: NamedExtensionManager[Any] = NamedExtensionManager(
            point.group,
            [point.name],
            on_load_failure_callback=lambda _manager, _point, error: failures.append(error),
            on_missing_entrypoints_callback=None,
        )
    finally:
        NamedExtensionManager.ENTRY_POINT_CACHE.pop(point.group, None)
    if failures:
        raise failures[0]
    return manager[point.name].plugin
