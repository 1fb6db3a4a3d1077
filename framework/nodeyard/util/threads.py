"""Sharing the interpreter between a worker thread and the event loop."""

import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")

_ITEMS_AT_ONCE = 50


def yielding(items: Iterable[T]) -> Iterator[T]:
    """Pass on the items of a long loop, and let other threads run every so often.

    Otherwise the event loop would wait 5 ms for the interpreter after each of its system calls.
    """
    for count, item in enumerate(items, 1):
        yield item
        if not count % _ITEMS_AT_ONCE:
            time.sleep(0)
