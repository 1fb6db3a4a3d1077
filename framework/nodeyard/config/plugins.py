"""Finds drivers by name. A driver is imported only when it is asked for."""

import inspect
from contextlib import suppress
from functools import partial
from importlib.metadata import EntryPoint, PackageNotFoundError, entry_points, version

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from nodeyard.sdk import (
    API_VERSION,
    Driver,
    HostInventory,
    ImageUploader,
    NodeDeleter,
    NodeLauncher,
    Options,
    QuotaSupport,
    ScaleManager,
)
from nodeyard.util import plugin_loader
from nodeyard.util.text import listed, quote, suggestion

GROUP = "nodeyard.drivers"


class PluginError(Exception):
    """A driver cannot be used. The message says why."""


def installed_drivers() -> dict[str, list[EntryPoint]]:
    """Return the entry points by name, importing nothing."""
    found: dict[str, list[EntryPoint]] = {}
    for point in entry_points(group=GROUP):
        found.setdefault(point.name, []).append(point)
    return dict(sorted(found.items()))


def distribution(point: EntryPoint) -> str:
    return point.dist.name if point.dist else point.module


def origin(point: EntryPoint) -> str:
    return f"{point.dist.name} {point.dist.version}" if point.dist else point.value


def load_driver(name: str) -> type[Driver]:
    """Return the named driver, or raise PluginError with the cause and how to fix it."""
    installed = installed_drivers()
    if name not in installed:
        raise PluginError(f"unknown driver {quote(name)}{suggestion(name, installed)}")
    if clash := name_clash(installed[name]):
        raise PluginError(clash)
    (point,) = installed[name]
    source = f"the driver '{name}' of {origin(point)}"
    for extra in point.extras:
        if lacking := _lacking(point, extra):
            cure = f"install it with: pip install '{distribution(point)}[{extra}]'"
            raise PluginError(f"{source} needs {listed(lacking)}; {cure}")
    try:
        driver: type[Driver] = plugin_loader.resolve(point)
    except (Exception, SystemExit) as error:
        cause = f"{type(error).__name__}: {error}"
        raise PluginError(f"{source} cannot be imported: {cause}; {_cure(point, error)}") from None
    if flaw := _flaw(driver, distribution(point)):
        raise PluginError(f"{source} cannot be used: {flaw}")
    return driver


def name_clash(points: list[EntryPoint]) -> str | None:
    if len(points) == 1:
        return None
    sources = listed(sorted(map(origin, points)))
    return (
        f"the driver name '{points[0].name}' is taken by each of {sources}; uninstall all but one"
    )


def _lacking(point: EntryPoint, extra: str) -> list[str]:
    """Return the packages that an extra of the driver's distribution needs but are missing."""
    lacking = []
    for line in (point.dist.requires or ()) if point.dist else ():
        with suppress(InvalidRequirement):
            need = Requirement(line)
            marker = need.marker
            if marker and marker.evaluate({"extra": extra}) and not marker.evaluate({"extra": ""}):
                try:
                    version(need.name)
                except PackageNotFoundError:
                    lacking.append(need.name)
    return lacking


def _cure(point: EntryPoint, error: BaseException) -> str:
    name = distribution(point)
    if isinstance(error, ModuleNotFoundError) and point.dist:
        module = canonicalize_name((error.name or "").partition(".")[0])
        for extra in point.dist.metadata.get_all("Provides-Extra") or ():
            if extra == point.name or module in map(canonicalize_name, _lacking(point, extra)):
                return f"install what it needs with: pip install '{name}[{extra}]'"
        return f"install the missing module, or reinstall {name}"
    return f"upgrade {name}, or report this to its authors"


def _flaw(driver: object, source: str) -> str | None:
    if not _is_subclass(driver, Driver):
        return "its entry point must name a subclass of nodeyard.sdk.Driver"
    written_for = getattr(driver, "api_version", None)
    if not isinstance(written_for, int):
        return f"it must set `api_version = {API_VERSION}`"
    if written_for != API_VERSION:
        cure = "upgrade nodeyard" if written_for > API_VERSION else f"upgrade {source}"
        return f"its api_version is {written_for}, and this Nodeyard takes {API_VERSION}; {cure}"
    parts = {
        "provider_options": Options,
        "label_options": Options,
        "launcher": NodeLauncher,
        "deleter": NodeDeleter,
        "quota": QuotaSupport,
        "scaler": ScaleManager,
        "uploader": ImageUploader,
        "inventory": HostInventory,
    }
    for attribute, base in parts.items():
        part = getattr(driver, attribute, None)
        if part is None and base in (QuotaSupport, ScaleManager, ImageUploader, HostInventory):
            continue
        if not _is_subclass(part, base):
            return f"its `{attribute}` must be a subclass of {base.__name__}"
        if inspect.isabstract(part):
            lacking = listed(sorted(getattr(part, "__abstractmethods__", ())))
            return f"its `{attribute}` lacks {lacking}"
    return None


def capabilities(driver: type[Driver]) -> list[str]:
    """List the optional features that a driver supports, without contacting a provider."""
    launcher_has = partial(overrides, driver.launcher, NodeLauncher)
    declared = {
        "quota": driver.quota,
        "side-resources": overrides(driver.deleter, NodeDeleter, "list_resources"),
        "commands": launcher_has("execute") or launcher_has("ssh"),
        **{name: launcher_has(name) for name in ("zones", "console", "credential")},
        "clusters": driver.scaler,
        "images": driver.uploader,
        "hosts": driver.inventory,
        "migration": driver.inventory and overrides(driver.inventory, HostInventory, "migrate"),
        "groups": driver.launcher.group_types,
    }
    return [name for name, present in declared.items() if present]


def overrides(capability: type, base: type, method: str) -> bool:
    return getattr(capability, method) is not getattr(base, method)


def _is_subclass(candidate: object, base: type) -> bool:
    return isinstance(candidate, type) and issubclass(candidate, base)
