"""The base class of a driver's launcher, deleter and optional capabilities."""

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, TypeVar

from nodeyard.sdk.cache import Cache
from nodeyard.util import limits
from nodeyard.util.threads import yielding

if TYPE_CHECKING:
    from nodeyard.sdk.driver import Driver

T = TypeVar("T")


class Capability:
    """One part of a driver. Its methods are called from several threads at once."""

    def __init__(self, driver: "Driver") -> None:
        """Keep the driver and its context. A subclass's constructor must do no I/O."""
        self.driver = driver
        self.context = driver.context


def cached_call(driver: "Driver", read: Callable[[], T], max_age: float) -> Cache[T]:
    """Return a cache of what `read` returns. Each load counts as one call to the provider."""
    context = driver.context
    return Cache(driver.call()(read), max_age=max_age, clock=context.clock, spawn=context.spawn)


def checked_listing(items: Iterable[object], kind: type[T]) -> Iterator[T]:
    """Yield a driver's listing. Raise TypeError if an item has the wrong type or it is too long."""
    for count, item in enumerate(yielding(items)):
        if not isinstance(item, kind):
            raise TypeError(f"a listing gave a {type(item).__name__}, not a {kind.__name__}")
        if count >= limits.LISTED:
            raise TypeError(f"a listing passed the limit of {limits.LISTED:,} items")
        yield item
