"""What a provider allows, what a label costs, and what others use."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, final

from nodeyard.sdk.amounts import Amounts, add, checked
from nodeyard.sdk.cache import Cache
from nodeyard.sdk.capability import Capability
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
    """The labels whose cost has never been read, each with the cause."""
    stale: str | None = None
    """The failure that left some of these values old."""


class QuotaSupport(Capability, ABC):
    """Reports quota, so that Nodeyard launches only what will be accepted.

    Without it a node costs one of `instances`, and only the config limits those.
    """

    max_age: ClassVar[float] = 60.0
    """For how many seconds `limits` and `cost` are kept before they are read again."""

    def __init__(self, driver: "Driver") -> None:
        super().__init__(driver)
        self.__limits = self.__cached(lambda: checked(self.limits(), "limits", are_limits=True))
        self.__costs = {
            label: self.__cached(partial(self.__full_cost, label, options))
            for label, options in driver.labels.items()
        }
        self.__foreign: Amounts | None = None

    @abstractmethod
    def limits(self) -> Amounts:
        """Return the most that the account may use. A missing name, or -1, is unlimited."""

    @abstractmethod
    def cost(self, label: str, options: Any) -> Amounts:
        """Return what one node of this label takes. `instances` is 1 unless given."""

    def foreign_usage(self, listing: Listing) -> Amounts:
        """Return what others use of the limits. Called after each listing."""
        return add(*({**ONE_INSTANCE, **instance.cost} for instance in listing.foreign))

    @classmethod
    def resource_names(cls, labels: Collection[Any]) -> Collection[str] | None:
        """Name the resources that labels with these options can cost, without connecting.

        A limit on any other name is then an error in the config. None means that it is unknown.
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
        """Make the next snapshot read everything afresh. Called after a quota refusal."""
        for cache in (self.__limits, *self.__costs.values()):
            cache.invalidate()

    def __full_cost(self, label: str, options: Any) -> Amounts:
        return {**ONE_INSTANCE, **checked(self.cost(label, options), "a cost")}

    def __cached(self, read: Callable[[], Amounts]) -> Cache[Amounts]:
        def load() -> Amounts:
            with self.driver.call():
                return read()

        context = self.context
        return Cache(load, max_age=self.max_age, clock=context.clock, spawn=context.spawn)
