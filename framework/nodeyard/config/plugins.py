"""Finding drivers by name. A driver is imported only when it is asked for."""

import inspect
from importlib.metadata import EntryPoint, entry_points

from stevedore import NamedExtensionManager

from nodeyard.sdk import API_VERSION, Driver, NodeDeleter, NodeLauncher, Options, QuotaSupport
from nodeyard.text import listed, quote, suggestion

GROUP = "nodeyard.drivers"


class PluginError(Exception):
    """A driver cannot be used. The message says why."""


def installed_drivers() -> dict[str, list[EntryPoint]]:
    """Return the entry points by name, importing nothing."""
    found: dict[str, list[EntryPoint]] = {}
    for point in entry_points(group=GROUP):
        found.setdefault(point.name, []).append(point)
    return dict(sorted(found.items()))


def origin(point: EntryPoint) -> str:
    return f"{point.dist.name} {point.dist.version}" if point.dist else point.value


def load_driver(name: str) -> type[Driver]:
    installed = installed_drivers()
    if name not in installed:
        raise PluginError(f"unknown driver {quote(name)}{suggestion(name, installed)}")
    if len(installed[name]) > 1:
        sources = listed(map(origin, installed[name]))
        raise PluginError(f"the driver name '{name}' is taken by each of {sources}; keep only one")
    source = f"the driver '{name}' of {origin(installed[name][0])}"

    failures: list[BaseException] = []
    # stevedore remembers entry points, and a reload must find a driver installed since the start.
    NamedExtensionManager.ENTRY_POINT_CACHE[GROUP] = installed[name]
    try:
        manager: NamedExtensionManager[Driver] = NamedExtensionManager(
            GROUP,
            [name],
            on_load_failure_callback=lambda _manager, _point, error: failures.append(error),
            on_missing_entrypoints_callback=None,
        )
    except (AssertionError, SystemExit) as error:  # stevedore lets these two through
        failures.append(error)
    finally:
        del NamedExtensionManager.ENTRY_POINT_CACHE[GROUP]
    if failures:
        cause = f"{type(failures[0]).__name__}: {failures[0]}"
        raise PluginError(f"{source} cannot be imported: {cause}")
    driver = manager[name].plugin
    if flaw := _flaw(driver):
        raise PluginError(f"{source} cannot be used: {flaw}")
    return driver


def _flaw(driver: object) -> str | None:
    if not _is_subclass(driver, Driver):
        return "its entry point must name a subclass of nodeyard.sdk.Driver"
    version = getattr(driver, "api_version", None)
    if version != API_VERSION:
        return f"its api_version is {version}, and this Nodeyard takes {API_VERSION}"
    parts = {
        "provider_options": Options,
        "label_options": Options,
        "launcher": NodeLauncher,
        "deleter": NodeDeleter,
        "quota": QuotaSupport,
    }
    for attribute, base in parts.items():
        part = getattr(driver, attribute, None)
        if part is None and base is QuotaSupport:
            continue
        if not _is_subclass(part, base):
            return f"its `{attribute}` must be a subclass of {base.__name__}"
        if inspect.isabstract(part):
            lacking = listed(sorted(getattr(part, "__abstractmethods__", ())))
            return f"its `{attribute}` lacks {lacking}"
    return None


def _is_subclass(candidate: object, base: type) -> bool:
    return isinstance(candidate, type) and issubclass(candidate, base)
