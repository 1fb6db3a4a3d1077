"""The base class for reporting a provider's limits, each label's cost and others' usage."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, ClassVar, final

from nodeyard.sdk.amounts import Amounts, add, checked
from nodeyard.sdk.capability import Capability, cached_call, checked_listing
from nodeyard.sdk.errors import DriverError
from nodeyard.sdk.field_docs import with_field_docs
from nodeyard.sdk.records import Listing, Variant
from nodeyard.util.limits import VARIANTS

if TYPE_CHECKING:
    from nodeyard.sdk.driver import Driver

ONE_INSTANCE: Amounts = {"instances": 1}


@with_field_docs
@dataclass(frozen=True, kw_only=True, slots=True)
class Quota:
    """A provider's quota at one moment."""

    limits: Amounts = field(default_factory=dict)
    """The most that the account may use."""
    foreign: Amounts = field(default_factory=dict)
    """What others use of it."""
    costs: Mapping[str, Amounts] = field(default_factory=dict)
    """What one node of each label costs. For a label with variants, it is the first one's cost."""
    variants: Mapping[str, Sequence[Variant]] = field(default_factory=dict)
    """The variants of each label that has any, best first."""
    prices: Mapping[str, float] = field(default_factory=dict)
    """The price for an hour of each label that has a price and no variants."""
    unpriced: Mapping[str, str] = field(default_factory=dict)
    """Maps each label whose cost has never been read to the error that prevented it."""
    stale: str | None = None
    """The error that kept some of these values from being refreshed, if there was one."""


class QuotaSupport(Capability, ABC):
    """Reports quota, so that Nodeyard launches only what will be accepted.

    Without this capability, each node costs one of `instances`, and only the config sets limits.
    """

    max_age: ClassVar[float] = 60.0
    """How many seconds the results of `limits`, `cost`, `variants` and `price` are cached."""

    def __init__(self, driver: "Driver") -> None:
        super().__init__(driver)
        self.__limits = cached_call(driver, self.__read_limits, self.max_age)
        self.__costs = {
            label: cached_call(driver, partial(self.__read_label, label, options), self.max_age)
            for label, options in driver.labels.items()
        }
        self.__foreign: Amounts | None = None

    @abstractmethod
    def limits(self) -> Amounts:
        """Return the most that the account may use. A missing name, or -1, is unlimited."""

    @abstractmethod
    def cost(self, label: str, options: Any) -> Amounts:
        """Return the quota that one node of this label uses. `instances` is 1 unless given."""

    def variants(self, label: str, options: Any) -> Sequence[Variant]:
        """Return the ways to make this label, best first, or none if there is only one way.

        If there are any, the scheduler uses their costs and prices, and not `cost` and `price`.
        `launch` must make `spec.variant`, and raise `NoCapacity` if that one has no capacity.
        """
        return ()

    def price(self, label: str, options: Any) -> float | None:
        """Return what one node of this label costs for an hour, or None if that is unknown.

        Do not raise because a price cannot be read, or the label could not be launched.
        """
        return None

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
        costs, variants, prices, unpriced = {}, {}, {}, {}
        for label, cache in self.__costs.items():
            try:
                first, named = cache.get()
            except DriverError as error:
                unpriced[label] = str(error)
                continue
            costs[label], failure = first.cost, failure or cache.error
            if named:
                variants[label] = named
            elif first.price is not None:
                prices[label] = first.price
        return Quota(
            limits=limits,
            foreign=self.__foreign,
            costs=costs,
            variants=variants,
            prices=prices,
            unpriced=unpriced,
            stale=str(failure) if failure else None,
        )

    @final
    def invalidate(self) -> None:
        """Make the next snapshot read everything again. Called after `QuotaExceeded`."""
        self.__limits.invalidate()
        for cache in self.__costs.values():
            cache.invalidate()

    def __read_label(self, label: str, options: Any) -> tuple[Variant, list[Variant]]:
        """Return the best way to make the label, and its variants if it has any."""
        given = islice(checked_listing(self.variants(label, options), Variant), VARIANTS + 1)
        named = [replace(each, cost={**ONE_INSTANCE, **each.cost}) for each in given]
        if len(named) > VARIANTS or len({each.name for each in named}) < len(named):
            raise TypeError(f"variants must return up to {VARIANTS}, each with a name of its own")
        if named:
            return named[0], named
        cost = {**ONE_INSTANCE, **checked(self.cost(label, options), "a cost")}
        return Variant(name=label, cost=cost, price=self.price(label, options)), []

    def __read_limits(self) -> Amounts:
        return checked(self.limits(), "limits", are_limits=True)
