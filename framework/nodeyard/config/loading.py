"""Reading a whole config: our keys, then each driver's. No provider is contacted."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from nodeyard.config import references
from nodeyard.config.document import Document
from nodeyard.config.errors import ConfigError, Problem
from nodeyard.config.plugins import PluginError, load_driver
from nodeyard.config.settings import LabelLimits, ProviderSettings, Settings, is_loopback
from nodeyard.config.validation import validate
from nodeyard.placement.errors import Place
from nodeyard.sdk import Amounts, Driver, Options
from nodeyard.text import nearest, quote, suggestion

FindDriver = Callable[[str], type[Driver]]


@dataclass(frozen=True, slots=True)
class ProviderConfig:
    settings: ProviderSettings
    driver: type[Driver]
    options: Options
    labels: dict[str, Options]
    label_limits: dict[str, Amounts]
    images: frozenset[str] = frozenset()
    """The names of the images that we upload there."""

    def image_of(self, label: str) -> str | None:
        """Return the image of ours that the label boots."""
        image = getattr(self.labels[label], "image", None)
        return image if isinstance(image, str) and image in self.images else None


@dataclass(frozen=True, slots=True)
class Config:
    path: Path
    settings: Settings
    providers: dict[str, ProviderConfig]
    warnings: list[Problem]
    secrets: set[str] = field(repr=False)


def load_config(
    path: Path, environ: Mapping[str, str] = os.environ, find_driver: FindDriver = load_driver
) -> Config:
    """Return the config in `path`, or raise ConfigError with the faults that were found."""
    return _Loader(Document(path, environ), find_driver).load()


def load_store_settings(path: Path, environ: Mapping[str, str] = os.environ) -> Settings:
    """Read only what leads to the store, which needs neither the drivers nor their secrets."""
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
            self._check_tenants_limits(settings, providers)
        if not (is_loopback(settings.listen) or settings.tls or settings.allow_plain_http):
            cause = (
                "beyond loopback, tokens would travel unencrypted; set `tls` with a `cert` and a "
                "`key`, or `allow-plain-http: true` if the network can be trusted"
            )
            self._problems.append(document.problem(("listen",), cause))
        for place, cause in references.faults(
            settings, {n: p.driver for n, p in providers.items()}
        ):
            self._problems.append(document.problem(place, cause))
        if self._problems:
            raise ConfigError(*self._problems)
        return Config(document.path, settings, providers, warnings, self._secrets)

    def _provider(self, place: Place, settings: ProviderSettings) -> ProviderConfig:
        document, secrets = self._document, self._secrets
        try:
            driver = self._find_driver(settings.driver)
        except PluginError as error:
            raise ConfigError(document.problem((*place, "driver"), str(error))) from None
        labels: dict[str, Options] = {}
        label_limits: dict[str, Amounts] = {}
        for name, data in settings.labels.items():
            where, theirs = (*place, "labels", name), dict(data or {})
            ours = {"limits": theirs.pop("limits", None)}
            with self._collecting():
                label_limits[name] = validate(document, where, ours, LabelLimits, secrets).limits
                labels[name] = validate(
                    document, where, theirs, driver.label_options, secrets, ours
                )
        if len(labels) == len(settings.labels):
            self._check_limits(
                place, [_resources(driver, labels)], {(): settings.limits} | _by_place(label_limits)
            )
        where = (*place, "options")
        options = validate(document, where, settings.options, driver.provider_options, secrets)
        if len(labels) == len(settings.labels):
            try:
                driver.check_options(options, labels)
            except ValueError as error:
                raise ConfigError(document.problem(where, str(error))) from None
        return ProviderConfig(settings, driver, options, labels, label_limits)

    def _check_tenants_limits(
        self, settings: Settings, providers: dict[str, ProviderConfig]
    ) -> None:
        self._check_limits(
            ("tenants",),
            [_resources(each.driver, each.labels) for each in providers.values()],
            {(name,): tenant.limits for name, tenant in settings.tenants.items()},
        )

    def _check_limits(
        self, place: Place, resources: list[Collection[str] | None], limits: dict[Place, Amounts]
    ) -> None:
        """Refuse a limit on what nothing costs: it would look like a guard and be none."""
        if None in resources:
            return
        known = {"instances", *(name for names in resources for name in names or ())}
        for owner, amounts in limits.items():
            for name in amounts.keys() - known:
                cause = f"unknown resource {quote(name)}{suggestion(name, known)}"
                self._problems.append(
                    self._document.problem((*place, *owner, "limits", name), cause)
                )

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
                self._problems.append(self._document.problem(made[twin], cause))
            else:
                warnings.append(self._document.problem(("labels", label), "no provider makes it"))
        return warnings

    @contextmanager
    def _collecting(self) -> Iterator[None]:
        try:
            yield
        except ConfigError as error:
            self._problems += error.problems


def _resources(driver: type[Driver], labels: dict[str, Options]) -> Collection[str] | None:
    """Return what a provider's nodes can cost, or None if only the provider can say."""
    return driver.quota.resource_names(list(labels.values())) if driver.quota else ()


def _by_place(label_limits: dict[str, Amounts]) -> dict[Place, Amounts]:
    return {("labels", name): limits for name, limits in label_limits.items()}
