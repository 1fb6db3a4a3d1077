"""Converts the pool settings that all of Nodepool's drivers share.

Each pool becomes its own provider, because merging pools would lose their separate limits.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

from nodeyard.config.nodepool import amounts
from nodeyard.config.nodepool.drafts import Draft, validated
from nodeyard.config.nodepool.values import Value
from nodeyard.config.settings import ProviderSettings
from nodeyard.sdk import Driver, Limits, Options

Unit = Callable[[float | None], object]

LIMITS: dict[str, tuple[str, Unit | None]] = {
    "max-servers": ("instances", None),
    "max-cores": ("cores", None),
    "max-ram": ("memory", amounts.mebibytes),
    "max-volumes": ("volumes", None),
    "max-volume-gb": ("storage", amounts.gibibytes),
}


class _Limits(Options):
    limits: Limits


class LimitsDraft(Draft):
    def limit(self, resource: str, origin: Value, unit: Unit | None = None) -> None:
        """Copy a limit. An unreadable one becomes 0, because omitting it would allow any amount."""
        if not origin or str(origin.data()).lower() == ".inf":
            return
        draft = Draft(origin)
        if (amount := origin.number()) is not None:
            amount = max(amount, 0)  # Nodepool also treats a negative limit as 0
            draft.put(resource, unit(amount) if unit else amount, origin)
            draft.fit(_Limits, "limits")
        if resource not in draft.values:
            origin.note(f"the limit on {resource} is set to 0 until you correct it")
        self.put(resource, draft.values.get(resource, 0), origin)

    def fitted(self, known: Collection[str] | None) -> dict[str, Any]:
        """Drop the limits on resources that are not in `known`. None means that all are known."""
        for resource in list(self.values) if known is not None else ():
            if resource not in {"instances", *(known or ())}:
                self.drop(resource, f"no label that it covers uses any {resource}")
        return self.values


@dataclass
class Pool:
    """A Nodeyard provider that is being built. Labels and images still have Nodepool's names."""

    name: str
    provider: Value
    entry: Value
    driver: type[Driver]
    share: int
    """The number of pools that share the Nodepool provider's rate and workers."""
    labels: dict[str, Draft] = field(default_factory=dict)
    uploads: dict[str, Value] = field(default_factory=dict)
    """The disk images to upload to this provider, each with the value that asks for it."""
    boots: dict[str, str] = field(default_factory=dict)
    """The disk image that each label boots, if it boots one."""

    def __post_init__(self) -> None:
        self.settings = Draft(self.provider)
        self.options = Draft(self.provider)
        self.limits = LimitsDraft(self.provider)
        self.settings.put("driver", self.provider["driver"].text() or "openstack", self.provider)
        self.settings.copy(
            "priority", self.entry["priority"] or self.provider["priority"], Value.number
        )

    def take_limits(self, *keys: str, inherited: bool = False) -> None:
        """Copy limits. With `inherited`, a pool that lacks one takes its provider's."""
        for key in keys:
            resource, unit = LIMITS[key]
            origin = self.entry[key] or (self.provider if inherited else self.entry)[key]
            self.limits.limit(resource, origin, unit)
        concurrency = self.provider["max-concurrency"]
        if (most := concurrency.number()) == 0:
            self.limits.put("instances", 0, concurrency)
        elif most and most > 0:
            self.settings.put("workers", max(most // self.share, 1), concurrency)

    def take_retries(self) -> None:
        """Copy `launch-retries`, less one, because Nodepool's figure includes the first try."""
        origin = self.provider["launch-retries"]
        if (tries := origin.number()) is not None:
            self.settings.put("launch-retries", max(tries - 1, 0), origin)

    def add_label(self, name: str, label: Draft) -> bool:
        if fits := label.fit(self.driver.label_options):
            self.labels[name] = label
        return fits

    def finish(self) -> bool:
        """Validate the provider. Return False if it must be left out."""
        if not self.labels and not self.uploads:
            if self.entry:
                self.entry.note("left out: it makes no label")
            return False
        if not self.options.fit(self.driver.provider_options):
            return False
        self.limits.fitted(self.resources())
        return self.settings.fit(ProviderSettings)

    def resources(self) -> Collection[str] | None:
        quota, model = self.driver.quota, self.driver.label_options
        labels = [validated(model, label.values) for label in self.labels.values()]
        return quota.resource_names(labels) if quota else ()


def pools_of(name: str, provider: Value, driver: type[Driver]) -> list[Pool]:
    """Return a provider's pools. One is made up if it has none, as in an image builder's file."""
    entries = provider["pools"].named() or {"": Value(provider.source, None, (), 0)}
    share = max(sum(not _is_off(entry) for entry in entries.values()), 1)
    if len(entries) == 1:
        return [Pool(name, provider, entry, driver, share) for entry in entries.values()]
    provider["pools"].note(
        "each pool is now a provider, PROVIDER-POOL, with its share of any `rate` and `workers`"
    )
    return [Pool(f"{name}-{key}", provider, entry, driver, share) for key, entry in entries.items()]


def _is_off(pool: Value) -> bool:
    most = pool["max-servers"].number()
    return most is not None and most <= 0
