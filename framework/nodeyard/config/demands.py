"""Finds the resources that a config's labels need, so that `nodeyard plan` needs no server."""

from collections.abc import Mapping, Set
from typing import Any

from nodeyard.config.errors import ConfigError, Problem
from nodeyard.config.loading import Config
from nodeyard.sdk import Driver, DriverError
from nodeyard.util.text import listed, quote, suggestion


def provider_for(config: Config, named: str | None, labels: Set[str]) -> str:
    """Return the named provider, or else the first by priority that offers every label."""
    providers = config.providers
    if named is not None and named not in providers:
        cause = f"there is no provider {quote(named)}{suggestion(named, providers)}"
        raise ConfigError(Problem(config.path, None, cause))
    choices = [named] if named else sorted(providers, key=lambda n: providers[n].settings.priority)
    for name in choices:
        if labels <= providers[name].labels.keys():
            return name
    made = {label for name in choices for label in providers[name].labels}
    if lacking := min(labels - made, default=None):
        who = f"provider {named} does not make" if named else "no provider makes"
        cause = f"{who} the label {quote(lacking)}{suggestion(lacking, made)}"
    else:
        cause = f"a stack has one provider, and none makes all of {listed(sorted(labels))}"
    raise ConfigError(Problem(config.path, None, cause))


def demands_of(driver: Driver, labels: Set[str]) -> dict[str, Mapping[str, Any]]:
    """Return each label's resources. This may call the provider, and may raise DriverError."""
    found: dict[str, Mapping[str, Any]] = {}
    if driver.inventory and (inventory := driver.inventory(driver)).enabled():
        for label, demand in inventory.demands().items():
            if label in labels:
                if isinstance(demand, DriverError):
                    raise demand
                found[label] = demand
    elif driver.quota:
        quota = driver.quota(driver)
        for label in labels:
            with driver.call():
                cost = quota.cost(label, driver.labels[label])
            found[label] = {name: amount for name, amount in cost.items() if name != "instances"}
    return {label: found.get(label, {}) for label in labels}
