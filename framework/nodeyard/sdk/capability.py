"""What the base classes have in common."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, TypeVar

from nodeyard import limits

if TYPE_CHECKING:
    from nodeyard.sdk.driver import Driver

T = TypeVar("T")


class Capability:
    """One thing that a driver can do. Its methods are called from several threads at once."""

    def __init__(self, driver: "Driver") -> None:
        """Constructors do no I/O."""
        self.driver = driver
        self.context = driver.context


def checked_listing(items: Iterable[object], kind: type[T]) -> Iterator[T]:
    """Pass a driver's listing on, if it is of the right type and has an end."""
    for count, item in enumerate(items):
        if not isinstance(item, kind):
            raise TypeError(f"a listing gave a {type(item).__name__}, and no {kind.__name__}")
        if count >= limits.LISTED:
            raise TypeError(f"a listing passed the limit of {limits.LISTED:,} items")
        yield item
