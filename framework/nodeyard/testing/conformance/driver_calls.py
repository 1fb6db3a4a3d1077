"""Calls a driver as the framework does, and checks that it keeps to its deadlines."""

import functools
import sys
import threading
import traceback
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from types import FrameType, FunctionType
from typing import Any, TypeAlias, TypeVar

from nodeyard.runtime.thread_pool import Hung, within
from nodeyard.sdk import Driver, DriverError, RateLimited
from nodeyard.testing.conformance.outcomes import Breach

T = TypeVar("T")
Tap: TypeAlias = Callable[[object], None]

# Extra seconds for a driver to notice its deadline, since the machine may be busy.
SLACK = 3.0
_HINT = "pass `self.context.remaining()` to all I/O as its time-out, and do not wait or retry"
_PAUSES = 5
_PARTS = ("launcher", "deleter", "quota", "scaler", "uploader", "inventory")

_unbounded: ContextVar[list[str] | None] = ContextVar("unbounded", default=None)
_tap: ContextVar[Tap | None] = ContextVar("tap", default=None)


@functools.cache
def _watch_sockets() -> None:
    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "socket.connect":
            if (watched := _unbounded.get()) is not None and arguments[0].gettimeout() is None:
                watched.append(str(arguments[1]))
        elif event == "http.client.send" and (tap := _tap.get()):
            tap(arguments[1])

    sys.addaudithook(hook)  # a hook cannot be removed, but is idle outside `call`


def call(
    driver: Driver,
    what: str,
    work: Callable[[], T],
    seconds: float | None = None,
    tap: Tap | None = None,
) -> T:
    """Return the result of `work`. Raises its DriverError, or Breach if it ignores its deadline.

    `tap` is given all that `work` sends through `http.client`.
    """
    for _ in range(_PAUSES):
        try:
            return _call_once(driver, what, work, seconds or driver.context.call_timeout, tap)
        except RateLimited as refusal:
            if seconds:
                raise
            driver.context.clock.sleep(refusal.retry_after)
    return _call_once(driver, what, work, driver.context.call_timeout, tap)


def _call_once(
    driver: Driver, what: str, work: Callable[[], T], seconds: float, tap: Tap | None
) -> T:
    clock, unbounded, threads = driver.context.clock, list[str](), list[int]()

    def attempt() -> T:
        threads.append(threading.get_ident())
        _unbounded.set(unbounded)
        _tap.set(tap)
        with driver.context.deadline(seconds), driver.call():
            return work()

    def late(place: str = "") -> Breach:
        return Breach(f"{what} ran past its deadline of {seconds:.3g}s{place}: {_HINT}")

    _watch_sockets()
    began = clock.monotonic()
    try:
        result = within(seconds + SLACK, attempt)
    except Hung:
        raise late(place_of_thread(driver, threads[0])) from None
    except DriverError as error:
        if clock.monotonic() - began > seconds + SLACK:
            raise late() from None
        error.add_note(_account(driver, what, error))
        raise
    finally:
        if unbounded:
            raise Breach(f"{what} connected to {unbounded[0]} with no time-out: {_HINT}")
    if clock.monotonic() - began > seconds + SLACK:
        raise late()
    return result


def describe(error: BaseException, driver: Driver | None = None) -> str:
    """Say which call raised what, and where in the driver."""
    notes: list[str] = getattr(error, "__notes__", [])
    if isinstance(error, DriverError) and notes:
        return notes[-1]
    return _account(driver, "the driver", error)


def place_of_thread(driver: Driver, thread: int) -> str:
    """Say which line of the driver a thread is running now."""
    frame = sys._current_frames().get(thread)
    return _place(driver, reversed(list(traceback.walk_stack(frame)))) if frame else ""


def _account(driver: Driver | None, what: str, error: BaseException) -> str:
    place = _place(driver, traceback.walk_tb(error.__traceback__))
    if not place and error.__cause__:  # the framework has classified what the driver raised
        error = error.__cause__
        place = _place(driver, traceback.walk_tb(error.__traceback__))
    return f"{what} raised {type(error).__name__}: {error}{place}"


def _place(driver: Driver | None, frames: Iterable[tuple[FrameType, int]]) -> str:
    """Name the driver's innermost line, and the line of the method that the framework called."""
    packages = _packages(type(driver)) if driver else set()
    lines = [
        f"{frame.f_code.co_filename}:{number}"
        for frame, number in frames
        if str(frame.f_globals.get("__name__")).partition(".")[0] in packages
    ]
    if not lines:
        return ""
    return f" (at {lines[-1]})" if lines[0] == lines[-1] else f" (at {lines[-1]}, from {lines[0]})"


def _packages(driver: type[Driver]) -> set[str]:
    """Return the top-level packages that hold the driver's own code, as opposed to libraries."""
    parts = filter(None, (driver, *(getattr(driver, name) for name in _PARTS)))
    members = (each for part in parts for cls in part.__mro__ for each in vars(cls).values())
    modules = (str(each.__module__) for each in members if isinstance(each, FunctionType))
    return {name.partition(".")[0] for name in modules} - {"nodeyard", *sys.stdlib_module_names}
