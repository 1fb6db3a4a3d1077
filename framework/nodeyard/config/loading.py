"""Loads a whole config: Nodeyard's keys, then each driver's. No provider is contacted."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from nodeyard.config import references
from nodeyard.config.document import Document
from nodeyard.config.errors import ConfigError, Problem
from nodeyard.config.plugins import PluginError, load_driver
from nodeyard.config.settings import ProviderLabelSettings, ProviderSettings, Settings, is_loopback
from nodeyard.config.validation import validate
from nodeyard.placement.errors import Place
from nodeyard.sdk import Amounts, Driver, Options
from nodeyard.util.text import nearest, quote, suggestion

FindDriver = Callable[[str], type[Driver]]


@dataclass(frozen=True, slots=True)
class ProviderConfig:
    settings: ProviderSettings
    driver: type[Driver]
    options: Options
    labels: dict[str, Options]
    label_limits: dict[str, Amounts]
    images: frozenset[str] = frozenset()
    """The names of the images that Nodeyard uploads to this provider."""
    ready_commands: dict[str, str] = field(default_factory=dict)
    """The `ready-command` of each label that has one."""
    prices: dict[str, float] = field(default_factory=dict)
    """The `price` of each label that has one."""

    @property
    def admins_only(self) -> bool:
        given = self.settings.admins_only
        return bool(self.driver.admins_only if given is None else given)

    def image_of(self, label: str) -> str | None:
        """Return the image that the label boots, if it is one that Nodeyard uploads."""
        image = getattr(self.labels[label], "image", None)
        return image if isinstance(image, str) and image in self.images else None


@dataclass(frozen=True, slots=True)
class Config:
    path: Path
    settings: Settings
    providers: dict[str, ProviderConfig]
    warnings: list[Problem]
    secrets: set[str] = field(repr=False)
    written: Any = field(default=None, repr=False)
    """The file's values, before they were converted and given defaults."""


def load_config(
    path: Path, environ: Mapping[str, str] = os.environ, find_driver: FindDriver = load_driver
) -> Config:
    """Return the config in `path`, or raise ConfigError with every error that was found."""
    return _Loader(Document(path, environ), find_driver).load()


def load_store_settings(path: Path, environ: Mapping[str, str] = os.environ) -> Settings:
    """Read only the store's settings, so that neither drivers nor their secrets are needed."""
    document = Document(path, environ, {"state-dir", "store", "etcd"})
    return validate(document, (), document.data, Settings, set())


class _Loader:
    def __init__(self, document: Document, find_driver: FindDriver) -> None:
        self._document = document
        self._find_driver = find_driver
        self._problems: list[Problem] = []
        self._secrets: set[str] = set()

    def load(self) -> Config:
        document = self._document
        settings = validate(document, (), document.data, Settings, self._secrets)
        providers = {}
        for name, provider in settings.providers.items():
            with self._collecting():
                images = (key for key, image in settings.images.items() if name in image.providers)
                loaded = self._provider(("providers", name), provider)
                providers[name] = replace(loaded, images=frozenset(images))
        warnings = self._check_labels(settings)
        for key, path in settings.tls or ():
            if not os.access(path, os.R_OK):
                warnings.append(document.problem(("tls", key), f"{path} cannot be read"))
        if len(providers) == len(settings.providers):
            resources = [_resources(each.driver, each.labels) for each in providers.values()]
            by_tenant = {("tenants", name): each.limits for name, each in settings.tenants.items()}
            self._check_limits(resources, by_tenant.items())
        if not (is_loopback(settings.listen) or settings.tls or settings.allow_plain_http):
            cause = (
                "this is not a loopback address, so tokens would travel unencrypted; set `tls` "
                "with a `cert` and a `key`, or `allow-plain-http: true` on a trusted network"
            )
            self._report(("listen",), cause)
        drivers = {name: provider.driver for name, provider in providers.items()}
        for place, cause in references.faults(settings, drivers):
            self._report(place, cause)
        if self._problems:
            raise ConfigError(*self._problems)
        return Config(document.path, settings, providers, warnings, self._secrets, document.data)

    def _provider(self, place: Place, settings: ProviderSettings) -> ProviderConfig:
        document, secrets = self._document, self._secrets
        try:
            driver = self._find_driver(settings.driver)
        except PluginError as error:
            raise ConfigError(document.problem((*place, "driver"), str(error))) from None
        labels: dict[str, Options] = {}
        label_limits: dict[str, Amounts] = {}
        commands: dict[str, str] = {}
        prices: dict[str, float] = {}
        for name, data in settings.labels.items():
            where, given = (*place, "labels", name), dict(data or {})
            own = {key: given.pop(key, None) for key in _own_label_keys(driver)}
            with self._collecting():
                ours = validate(document, where, own, ProviderLabelSettings, secrets)
                label_limits[name] = ours.limits
                if ours.ready_command:
                    commands[name] = ours.ready_command
                if ours.price is not None:
                    prices[name] = ours.price
                labels[name] = validate(document, where, given, driver.label_options, secrets, own)
        if len(labels) == len(settings.labels):
            by_label = [((*place, "labels", name), each) for name, each in label_limits.items()]
            self._check_limits([_resources(driver, labels)], [(place, settings.limits), *by_label])
        where = (*place, "options")
        options = validate(document, where, settings.options, driver.provider_options, secrets)
        if len(labels) == len(settings.labels):
            try:
                driver.check_options(options, labels)
            except ValueError as error:
                raise ConfigError(document.problem(where, str(error))) from None
        return ProviderConfig(
            settings, driver, options, labels, label_limits, ready_commands=commands, prices=prices
        )

    def _check_limits(
        self, resources: list[Collection[str] | None], limits: Iterable[tuple[Place, Amounts]]
    ) -> None:
        """Refuse a limit on a resource that no node uses, because it would protect nothing."""
        if None in resources:
            return
        known = {"instances", *(name for names in resources for name in names or ())}
        for owner, amounts in limits:
            for name in amounts.keys() - known:
                cause = f"unknown resource {quote(name)}{suggestion(name, known)}"
                self._report((*owner, "limits", name), cause)

    def _check_labels(self, settings: Settings) -> list[Problem]:
        made = {
            label: ("providers", name, "labels", label)
            for name, provider in settings.providers.items()
            for label in provider.labels
        }
        warnings = []
        for label in settings.labels:
            if label in made:
                continue
            if twin := nearest(label, made.keys() - settings.labels.keys()):
                cause = (
                    f"the label '{twin}' is not under `labels`, and no provider makes '{label}'; "
                    f"did you mean '{label}'? If they are two labels, list both under `labels`"
                )
                self._report(made[twin], cause)
            else:
                warnings.append(self._document.problem(("labels", label), "no provider makes it"))
        return warnings

    def _report(self, place: Place, cause: str) -> None:
        self._problems.append(self._document.problem(place, cause))

    @contextmanager
    def _collecting(self) -> Iterator[None]:
        try:
            yield
        except ConfigError as error:
            self._problems += error.problems


def _own_label_keys(driver: type[Driver]) -> list[str]:
    """Return the keys of a label that Nodeyard reads. A driver with an option `price` keeps it."""
    has_own_price = "price" in driver.label_options.model_fields
    return ["limits", "ready-command", *([] if has_own_price else ["price"])]


def _resources(driver: type[Driver], labels: dict[str, Options]) -> Collection[str] | None:
    """Return the resources that these labels use, or None if only the provider can say."""
    return driver.quota.resource_names(list(labels.values())) if driver.quota else ()
