"""The services that the framework gives a driver: deadlines, a rate limit, a clock and a log."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from nodeyard.sdk.cache import Spawn, spawn_thread
from nodeyard.sdk.clock import Clock, SystemClock
from nodeyard.sdk.ratelimit import RateLimiter

_deadline: ContextVar[float | None] = ContextVar("deadline", default=None)


class Context:
    """The framework's services for one provider. The same object survives config reloads."""

    def __init__(
        self,
        *,
        provider: str,
        state_dir: Path,
        clock: Clock | None = None,
        spawn: Spawn = spawn_thread,
        conceal: Callable[[str], None] = lambda secret: None,
    ) -> None:
        self.provider = provider
        """The provider's name in the config."""
        self.state_dir = state_dir
        """A directory for the driver's files, shared by its providers. It may not exist yet."""
        self.clock = clock or SystemClock()
        self.spawn = spawn
        """Runs a function in the background."""
        self.conceal = conceal
        """Registers a long-lived secret, such as a password, to be hidden in errors and logs."""
        self.log = logging.getLogger(f"nodeyard.provider.{provider}")
        self.limiter = RateLimiter(None, clock=self.clock)
        self.call_timeout = 60.0
        self.images: frozenset[str] = frozenset()
        """Nodeyard's names for the images that it uploads here. They are not the provider's."""

    def remaining(self) -> float:
        """Return the seconds left for this call. Pass them to all I/O as its time-out.

        Raises TimeoutError if the call's deadline has passed.
        """
        deadline = _deadline.get()
        if deadline is None:
            return self.call_timeout
        left = deadline - self.clock.monotonic()
        if left <= 0:
            raise TimeoutError("the call passed its deadline")
        return left

    def throttle(self) -> None:
        """Wait for the provider's rate limit. Call it before each request.

        Raises RateLimited if the wait would pass the deadline. That error means that nothing was
        done, so a `launch` that has already created its instance must not let it escape.
        """
        self.limiter.acquire(self.remaining())

    @contextmanager
    def deadline(self, seconds: float) -> Iterator[None]:
        """Set this thread's deadline to `seconds` from now, unless an earlier one is in force."""
        deadline, outer = self.clock.monotonic() + seconds, _deadline.get()
        token = _deadline.set(deadline if outer is None else min(deadline, outer))
        try:
            yield
        finally:
            _deadline.reset(token)
