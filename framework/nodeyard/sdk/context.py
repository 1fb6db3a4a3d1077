"""What the framework lends to a provider's driver."""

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
    """One provider's surroundings. It lasts across reloads of the config."""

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
        """A place for the driver's files, shared by its providers. It may not exist yet."""
        self.clock = clock or SystemClock()
        self.spawn = spawn
        """Runs a function in the background."""
        self.conceal = conceal
        """Blanks a lasting secret out of errors and logs, such as one read from another file."""
        self.log = logging.getLogger(f"nodeyard.provider.{provider}")
        self.limiter = RateLimiter(None, clock=self.clock)
        self.call_timeout = 60.0
        self.images: frozenset[str] = frozenset()
        """The names of the images that Nodeyard uploads here. The provider knows none by them."""

    def remaining(self) -> float:
        """Return the seconds left for this call. Pass them to all I/O as its time-out.

        Raises TimeoutError when none are left.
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

        Raises RateLimited if the request may not be made in time. A `launch` that has already
        created its instance must not let that escape, since it means that nothing was done.
        """
        self.limiter.acquire(self.remaining())

    @contextmanager
    def deadline(self, seconds: float) -> Iterator[None]:
        """Let `remaining` count down from `seconds` in this thread, or keep an earlier deadline."""
        deadline, outer = self.clock.monotonic() + seconds, _deadline.get()
        token = _deadline.set(deadline if outer is None else min(deadline, outer))
        try:
            yield
        finally:
            _deadline.reset(token)
