"""How much of the server's time one tenant's requests may take."""

import asyncio
import time
import types
from collections.abc import Awaitable, Callable, Generator, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from nodeyard.util import limits

T = TypeVar("T")

_SECONDS_OF_A_REQUEST = 0.001


class Allowance:
    """A token bucket, which a request that turns out to be costly can overdraw."""

    def __init__(self, rate: float, now: Callable[[], float]) -> None:
        self.rate = rate
        self._now = now
        self._empty_until = -float("inf")

    def wait(self) -> float:
        """Return the seconds until the next request may start."""
        return max(self._empty_until - self._now(), 0.0)

    def charge(self, requests: float) -> None:
        full = self._now() - limits.BURST_SECONDS
        self._empty_until = max(self._empty_until, full) + requests / self.rate

    async def take(self) -> None:
        """Count one request, and wait until the rate allows it."""
        wait = self.wait()
        self.charge(1)
        if wait:
            await asyncio.sleep(wait)


class Meter:
    """Charges a request for the processor time that it takes beyond that of an ordinary one."""

    def __init__(self, allowance: Allowance) -> None:
        self._allowance = allowance
        self._paid = _SECONDS_OF_A_REQUEST

    async def resume(self) -> None:
        """A request that has waited for a change counts again each time it is woken."""
        self._paid = _SECONDS_OF_A_REQUEST
        await self._allowance.take()

    def wait(self) -> float:
        """Return the seconds until the tenant has paid for the time that it has taken."""
        return self._allowance.wait()

    @contextmanager
    def running(self) -> Iterator[None]:
        began = time.thread_time()
        try:
            yield
        finally:
            self.spend(time.thread_time() - began)

    def spend(self, seconds: float) -> None:
        self._paid -= seconds
        if self._paid < 0:
            self._allowance.charge(-self._paid / _SECONDS_OF_A_REQUEST)
            self._paid = 0.0

    @types.coroutine
    def run(self, work: Awaitable[T]) -> Generator[Any, Any, T]:
        """Await `work`, and measure only its own steps, since other tasks run between them."""
        steps = work.__await__()
        advance: Callable[[Any], Any] = steps.send
        value = None
        while True:
            try:
                with self.running():
                    awaited = advance(value)
            except StopIteration as end:
                result: T = end.value
                return result
            try:
                advance, value = steps.send, (yield awaited)
            except BaseException as error:
                advance, value = steps.throw, error


meter: ContextVar[Meter | None] = ContextVar("meter", default=None)
"""The meter of the current request. An admin's request has none."""
