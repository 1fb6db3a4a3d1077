"""Calls a driver as the framework does, and checks that it keeps to its deadlines."""

import functools
import sys
import traceback
from collections.abc import Callable
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TypeVar

from nodeyard.runtime.thread_pool import Hung, within
from nodeyard.sdk import Driver, DriverError, RateLimited
from nodeyard.testing.conformance.outcomes import Breach

T = TypeVar("T")

# Extra seconds for a driver to notice its deadline, since the machine may be busy.
SLACK = 3.0
_HINT = "pass `self.context.remaining()` to all I/O as its time-out, and do not wait or retry"
_PAUSES = 5

_unbounded: ContextVar[list[str] | None] = ContextVar("unbounded", default=None)


@functools.cache
def _watch_sockets() -> None:
    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        watched = _unbounded.get() if event == "socket.connect" else None
        if watched is not None and arguments[0].gettimeout() is None:
            watched.append(str(arguments[1]))

    sys.addaudithook(hook)  # a hook cannot be removed, but is idle outside `call`


def call(driver: Driver, what: str, work: Callable[[], T], seconds: float | None = None) -> T:
    """Return the result of `work`. Raises its DriverError, or Breach if it ignores its deadline."""
    for _ in range(_PAUSES):
        try:
            return _call_once(driver, what, work, seconds or driver.context.call_timeout)
        except RateLimited as refusal:
            if seconds:
                raise
            driver.context.clock.sleep(refusal.retry_after)
    return _call_once(driver, what, work, driver.context.call_timeout)


def _call_once(driver: Driver, what: str, work: Callable[[], T], seconds: float) -> T:
    clock, unbounded = driver.context.clock, list[str]()

    def attempt() -> T:
        _unbounded.set(unbounded)
        with driver.context.deadline(seconds), driver.call():
            return work()

    _watch_sockets()
    began = clock.monotonic()
    late = Breach(f"{what} ran past its deadline of {seconds:g}s: {_HINT}")
    try:
        return within(seconds + SLACK, attempt)
    except Hung:
        raise late from None
    except DriverError as error:
        error.add_note(what)
        raise
    finally:
        if clock.monotonic() - began > seconds + SLACK:
            raise late
        if unbounded:
            raise Breach(f"{what} connected to {unbounded[0]} with no time-out: {_HINT}")


def describe(error: BaseException) -> str:
    """Say which call raised what, and where in the driver."""
    what = next(iter(getattr(error, "__notes__", ())), "the driver")
    origin = error.__cause__ or error
    framework = str(Path(__file__).parents[2]) + "/"
    frames = traceback.extract_tb(origin.__traceback__)
    theirs = (
        frame
        for frame in frames
        if not frame.filename.startswith(framework) and Path(frame.filename).name != "contextlib.py"
    )
    frame = next(theirs, None)
    place = f" (at {frame.filename}:{frame.lineno})" if frame else ""
    return f"{what} raised {type(origin).__name__}: {origin}{place}"
