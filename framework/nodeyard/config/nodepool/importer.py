"""Runs the whole import. Providers go first, because they decide which labels and images exist."""

import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from nodeyard.config.errors import ConfigError, Problem
from nodeyard.config.labels import LabelSettings
from nodeyard.config.loading import FindDriver, load_config
from nodeyard.config.nodepool import amounts, aws, kubernetes, names, openstack, writer
from nodeyard.config.nodepool.disk_images import DiskImages
from nodeyard.config.nodepool.drafts import Draft
from nodeyard.config.nodepool.notes import Note
from nodeyard.config.nodepool.pools import LIMITS, LimitsDraft, Pool, pools_of
from nodeyard.config.nodepool.static import Machines
from nodeyard.config.nodepool.values import Value, read_file
from nodeyard.config.plugins import PluginError, load_driver
from nodeyard.util.text import quote


@dataclass(frozen=True, slots=True)
class Imported:
    yaml: str
    notes: list[Note]


def import_nodepool(path: Path, find_driver: FindDriver = load_driver) -> Imported:
    """Convert a file. Raise ConfigError only if it is not a YAML mapping or passes a limit."""
    find_driver = cache(find_driver)
    root = read_file(path)
    disk_images = DiskImages(root)
    found = _pools(root, disk_images, find_driver)
    pools = dict(zip(names.rename([(p.name, p.provider) for p in found]), found, strict=True))
    labels = _label_names(found)
    images = _images(pools, disk_images)
    config = {
        "labels": _warm_pools(root, labels),
        "providers": {name: _provider(pool, labels) for name, pool in pools.items()},
        "images": images,
        "tenants": _tenants(root, found),
    }
    root.note_the_rest()
    text = writer.write({key: part for key, part in config.items() if part or key == "providers"})
    _check(path, text, find_driver)
    return Imported(text, root.source.notes())


def _pools(root: Value, disk_images: DiskImages, find_driver: FindDriver) -> list[Pool]:
    found, machines = [], Machines()
    for name, provider in root["providers"].named().items():
        driver = provider["driver"].text() or "openstack"
        if driver not in ("aws", "openstack", "kubernetes", "static"):
            provider.leave_out(f"the driver {quote(driver)} is not imported")
            continue
        if provider["images"] and not provider["pools"]:
            provider.leave_out("it has `images` and no `pools`, as before Nodepool 3")
            continue
        try:
            pools = pools_of(name, provider, find_driver(driver))
        except PluginError as error:
            provider.leave_out(f"{error}, and import again")
            continue
        if name.startswith("fake"):
            provider.note("Nodepool fakes a provider with such a name; this one is real")
        if driver in ("aws", "openstack"):
            (aws if driver == "aws" else openstack).convert(pools, disk_images)
        else:
            for pool in pools:
                (machines.convert if driver == "static" else kubernetes.convert)(pool)
        if not (kept := [pool for pool in pools if pool.finish()]):
            provider.note("left out: nothing in it can be imported")
        found += kept
    return found


def _label_names(pools: list[Pool]) -> dict[str, str]:
    entries = {name: label.entry for pool in pools[::-1] for name, label in pool.labels.items()}
    return dict(zip(entries, names.rename(list(entries.items())), strict=True))


def _warm_pools(root: Value, labels: dict[str, str]) -> dict[str, Any]:
    found = {}
    for name, entry in root["labels"].named().items():
        if name not in labels:
            entry.leave_out("no imported provider makes it")
            continue
        label = Draft(entry)
        for key, unit in (("min-ready", lambda count: count), ("max-ready-age", amounts.duration)):
            if (amount := entry[key].number() or 0) > 0:
                label.put(key, unit(amount), entry[key])
        if label.fit(LabelSettings) and label.values:
            found[labels[name]] = label.values
    return found


def _images(pools: dict[str, Pool], disk_images: DiskImages) -> dict[str, Any]:
    """Convert the disk images, and point the labels that boot them at their new names."""
    users = {name: user for pool in pools.values() for name, user in pool.uploads.items()}
    # An imported image must not take the name of a cloud image that some label boots.
    taken = {
        label.values["image"]
        for pool in pools.values()
        for name, label in pool.labels.items()
        if pool.uploads and name not in pool.boots
    }
    entries = [(name, disk_images.entries.get(name) or user) for name, user in users.items()]
    final = dict(zip(users, names.rename(entries, taken), strict=True))
    providers: dict[str, dict[str, Value]] = {name: {} for name in users}
    formats: dict[str, tuple[str, ...]] = {}
    for provider, pool in pools.items():
        for name in pool.uploads:
            providers[name][provider] = pool.provider
            if pool.driver.uploader and pool.driver.uploader.formats:
                formats[name] = pool.driver.uploader.formats
        for label, name in pool.boots.items():
            pool.labels[label].values["image"] = final[name]
    found = {
        final[name]: disk_images.convert(name, users[name], providers[name], formats.get(name, ()))
        for name in users
    }
    disk_images.leave_out_unused()
    return found


def _tenants(root: Value, pools: list[Pool]) -> dict[str, Any]:
    costs = [pool.resources() for pool in pools]
    known = None if None in costs else {name for cost in costs for name in cost or ()}
    entries = root["tenant-resource-limits"].named("tenant-name")
    found = {}
    for name, entry in zip(names.rename(list(entries.items())), entries.values(), strict=True):
        limits = LimitsDraft(entry)
        for key, (resource, unit) in LIMITS.items():
            limits.limit(resource, entry[key], unit)
        found[name] = {"limits": limits.values} if limits.fitted(known) else {}
    return found


def _provider(pool: Pool, labels: dict[str, str]) -> dict[str, Any]:
    for machine in pool.options.values.get("machines", {}).values():
        machine["labels"] = [labels[name] for name in machine["labels"]]
    parts = {
        "limits": pool.limits.values,
        "options": pool.options.values,
        "labels": {labels[name]: label.values for name, label in pool.labels.items()},
    }
    return pool.settings.values | {key: part for key, part in parts.items() if part}


def _check(path: Path, text: str, find_driver: FindDriver) -> None:
    """Load the result. Each part is already valid, but the whole may be too large."""
    with tempfile.TemporaryDirectory() as directory:
        result = Path(directory, "nodeyard.yaml")
        result.write_text(text, encoding="utf-8")
        try:
            load_config(result, {}, find_driver)
        except ConfigError as error:
            cause = f"gives a config that cannot be used: {error.problems[0].cause}"
            raise ConfigError(Problem(path, None, cause)) from None
