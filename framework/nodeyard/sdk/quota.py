"""The base class for reporting a provider's limits, each label's cost and others' usage."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, final

from nodeyard.sdk.amounts import Amounts, add, checked
from nodeyard.sdk.capability import Capability, cached_call
from nodeyard.sdk.errors import DriverError
from nodeyard.sdk.records import Listing

if TYPE_CHECKING:
    from nodeyard.sdk.driver import Driver

ONE_INSTANCE: Amounts = {"instances": 1}


@dataclass(frozen=True, kw_only=True, slots=True)
class Quota:
    """A provider's quota at one moment."""

    limits: Amounts = field(default_factory=dict)
    foreign: Amounts = field(default_factory=dict)
    costs: Mapping[str, Amounts] = field(default_factory=dict)
    """What one node of each label costs."""
    unpriced: Mapping[str, str] = field(default_factory=dict)
    """Maps each label whose cost has never been read to the error that prevented it."""
    stale: str | None = None
    """The error that kept some of these values from being refreshed, if there was one."""


class QuotaSupport(Capability, ABC):
    """Reports quota, so that Nodeyard launches only what will be accepted.

    Without this capability, each node costs one of `instances`, and only the config sets limits.
    """

    max_age: ClassVar[float] = 60.0
    """How many seconds the results of `limits` and `cost` are cached."""

    def __init__(self, driver: "Driver") -> None:
        super().__init__(driver)
        self.__limits = cached_call(driver, self.__read_limits, self.max_age)
        self.__costs = {
            label: cached_call(driver, partial(self.__full_cost, label, options), self.max_age)
            for label, options in driver.labels.items()
        }
        self.__foreign: Amounts | None = None

    @abstractmethod
    def limits(self) -> Amounts:
        """Return the most that the account may use. A missing name, or -1, is unlimited."""

    @abstractmethod
    def cost(self, label: str, options: Any) -> Amounts:
        """Return the quota that one node of this label uses. `instances` is 1 unless given."""

    def foreign_usage(self, listing: Listing) -> Amounts:
        """Return how much of the quota other users take. Called after each listing."""
        return add(*({**ONE_INSTANCE, **instance.cost} for instance in listing.foreign))

    @classmethod
    def resource_names(cls, labels: Collection[Any]) -> Collection[str] | None:
        """Name the resources that labels with these options can cost, without connecting.

        A limit on any other resource is then a config error. Return None if the names are unknown.
        """
        return None

    @final
    def snapshot(self, listing: Listing) -> Quota:
        """Return the quota, with the last known values for whatever cannot be read now.

        Raises DriverError if the limits or the foreign use have never been read.
        """
        limits = self.__limits.get()
        failure = self.__limits.error
        try:
            with self.driver.call():
                self.__foreign = checked(self.foreign_usage(listing), "foreign usage")
        except DriverError as error:
            if self.__foreign is None:
                raise
            failure = error
        costs, unpriced = {}, {}
        for label, cache in self.__costs.items():
            try:
                costs[label] = cache.get()
                failure = failure or cache.error
            except DriverError as error:
                unpriced[label] = str(error)
        return Quota(
            limits=limits,
            foreign=self.__foreign,
            costs=costs,
            unpriced=unpriced,
            stale=str(failure) if failure else None,
        )

    @final
    def invalidate(self) -> None:
        """Make the next snapshot read everything again. Called after `QuotaExceeded`."""
        for cache in (self.__limits, *self.__costs.values()):
            cache.invalidate()

    def __full_cost(self, label: str, options: Any) -> Amounts:
        return {**ONE_INSTANCE, **checked(self.cost(label, options), "a cost")}

    def __read_limits(self) -> Amounts:
        return checked(self.limits(), "limits", are_limits=True)
