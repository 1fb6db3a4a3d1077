"""Runs the coordinator on an asyncio loop, with timers, worker threads and long polls."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar

from nodeyard.engine.control.dispatch import SLACK
from nodeyard.engine.state import State
from nodeyard.engine.state.caller import Caller
from nodeyard.engine.state.calls import AnyCall, NotStarted
from nodeyard.engine.state.errors import Refused
from nodeyard.engine.state.journal import Batch
from nodeyard.engine.state.timers import backoff
from nodeyard.model.codec import key_for
from nodeyard.model.records import StackRecord
from nodeyard.runtime.allowance import Meter, meter
from nodeyard.runtime.coordinator import COPY_MESSAGE, UNAVAILABLE_MESSAGE, Coordinator, Unavailable
from nodeyard.runtime.drivers.adapter import DriverAdapter
from nodeyard.runtime.inbox import Command, Inbox
from nodeyard.runtime.logs import log, log_events
from nodeyard.runtime.metrics import Metrics
from nodeyard.runtime.thread_pool import ThreadPool
from nodeyard.sdk.errors import TimedOut
from nodeyard.store.base import StoreError
from nodeyard.store.provenance import OriginalIsRunning
from nodeyard.util.units import format_duration

T = TypeVar("T")

ANY_CHANGE = "*"
_RECOVERY_SECONDS = 1.0
# A request pays for its part of a batch, but not for a long one that others may have caused.
_LARGEST_PART_OF_BATCH = 0.005

actor: ContextVar[Caller | None] = ContextVar("actor", default=None)
"""The caller of the current request. Commands check its token, and events record its name."""


def listing_of(provider: str) -> str:
    """Return the `wait_until` topic that is notified when a listing of the provider ends."""
    return f"listings/{provider}"


def survey_of(cluster: str) -> str:
    return f"surveys/{cluster}"


def events_of(tenant: str | None) -> str:
    """Return the topic that is notified of a tenant's events, or of all events for None."""
    return f"new-events/{tenant or ''}"


class EngineLoop:
    """Call every method from the event loop's thread.

    A batch runs from start to commit without yielding, so readers see only what is committed.
    """

    def __init__(self, coordinator: Coordinator) -> None:
        self.coordinator = coordinator
        self.metrics = Metrics(coordinator.state_now)
        self.stopping = False
        self.before_stopping: list[Callable[[], Awaitable[None]]] = []
        """What a server on SQLite waits for when it stops in good order."""
        self._loop = asyncio.get_running_loop()
        self._workers = ThreadPool()
        self._inbox = Inbox(coordinator)
        self._waiters: dict[str, dict[asyncio.Future[None], None]] = {}
        self._meters: list[Meter] = []
        """Those of the requests that have a command in the next batch."""
        self._closed = False
        self._requested = False
        self._timer: asyncio.TimerHandle | None = None
        self._recover_at = -math.inf
        self._bugs = 0
        self._last_error: str | None = None
        self._request_batch()

    @property
    def state(self) -> State:
        """The committed state, for reading only. Fetch it again after each `await`."""
        return self.coordinator.state

    async def command(self, change: Callable[[State], T]) -> T:
        """Apply `change` in the next batch, and return its result once that is committed."""
        if own := meter.get():
            change = own.running()(change)
            self._meters.append(own)
        return await self._command(change, actor.get())

    async def own_command(self, change: Callable[[State], T]) -> T:
        """Like `command`, but the server itself acts, and not the caller of the request."""
        return await self._command(change, None)

    async def _command(self, change: Callable[[State], T], caller: Caller | None) -> T:
        if self._closed or not self.coordinator.available:
            raise Unavailable(UNAVAILABLE_MESSAGE)
        if self.coordinator.is_copy:
            raise Refused("store-copy", COPY_MESSAGE)
        future: asyncio.Future[T] = self._loop.create_future()
        self._inbox.commands.append(Command(change, caller, partial(_resolve, future)))
        self._request_batch()
        return await future

    def promote(self, *, is_current: bool) -> None:
        """Make a copy the real store, and start acting on it."""
        if not self.coordinator.is_copy:
            raise Refused("wrong-state", "this server's store is not a copy")
        try:
            self.coordinator.promote(is_current=is_current)
        except OriginalIsRunning as error:
            raise Refused("wrong-state", str(error)) from None
        except StoreError as error:
            raise Unavailable(str(error)) from None
        finally:
            self._run_batch()

    async def wait_until(
        self, topic: str, condition: Callable[[State], bool], seconds: float | None = None
    ) -> bool:
        """Wait for `condition`, checking it whenever the record with the key `topic` changes.

        Returns False if the time runs out or the server is stopping.
        """
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not (self.coordinator.available and condition(self.state)):
                    if self.stopping:
                        return False
                    await self._next_change(topic)
                    if own := meter.get():
                        await own.resume()
                return True
        return False

    async def in_thread(self, work: Callable[[], T]) -> T:
        """Do blocking work on a thread that cannot delay the server's exit."""
        future: asyncio.Future[T] = self._loop.create_future()

        def run() -> None:
            try:
                self._from_thread(_resolve, future, work(), None)
            except Exception as error:
                self._from_thread(_resolve, future, None, error)

        self._workers.start(run)
        return await future

    def start_thread(self, work: Callable[[], None]) -> None:
        """Like `in_thread`, for work that nobody waits for, and that raises nothing."""
        self._workers.start(work)

    async def call_driver(self, adapter: DriverAdapter, call: Callable[..., T], *args: Any) -> T:
        """Call a driver directly for a lease holder, bypassing the engine. Raises DriverError."""
        timeout = adapter.context.call_timeout
        try:
            return await asyncio.wait_for(self.in_thread(partial(call, *args)), timeout + SLACK)
        except TimeoutError:
            raise TimedOut(f"no answer from the driver within {format_duration(timeout)}") from None

    def begin_stopping(self) -> None:
        """Wake all waiting requests, so that they can finish."""
        self.stopping = True
        self._wake_all()

    def close(self) -> None:
        """Stop. The next start recovers calls that are still running, as it does after a crash."""
        self._closed = True
        if self._timer:
            self._timer.cancel()
        self.coordinator.close()

    async def _next_change(self, topic: str) -> None:
        future: asyncio.Future[None] = self._loop.create_future()
        waiters = self._waiters.setdefault(topic, {})
        waiters[future] = None
        try:
            await future
        finally:
            del waiters[future]
            if not waiters and self._waiters.get(topic) is waiters:
                del self._waiters[topic]

    def _wake(self, topic: str) -> None:
        for future in self._waiters.pop(topic, ()):
            _resolve(future, None, None)

    def _wake_all(self) -> None:
        for topic in list(self._waiters):
            self._wake(topic)

    def _from_thread(self, callback: Callable[..., None], *args: Any) -> None:
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(callback, *args)

    def _request_batch(self) -> None:
        if not self._requested:
            self._requested = True
            self._loop.call_soon(self._run_batch)

    def _run_batch(self) -> None:
        self._requested, meters, self._meters = False, self._meters, []
        commands, began = len(self._inbox.commands), time.thread_time() if meters else 0.0
        if self._closed or not self._try_batches():
            self._inbox.reject_all()
        if meters and commands:
            each = min((time.thread_time() - began) / commands, _LARGEST_PART_OF_BATCH)
            for own in meters:
                own.spend(each)

    def _try_batches(self) -> bool:
        coordinator, recovering = self.coordinator, not self.coordinator.available
        try:
            if recovering:
                self._inbox.reject_all()
                if coordinator.clock.monotonic() < self._recover_at:
                    self._wake_at(self._recover_at)
                    return False
                coordinator.recover()
            for batch in self._inbox.run():
                self._notify(batch)
        except Exception as error:
            self._back_off(error)
            return False
        if recovering:
            log.warning("the state was reloaded from the store; accepting requests again")
            self._last_error = None
            self._wake_all()
        if not coordinator.is_copy:
            self._wake_at(self.state.timers.next_due())
        return True

    def _notify(self, batch: Batch) -> None:
        if self._waiters:
            polled = (*map(listing_of, batch.listed), *map(survey_of, batch.surveyed))
            stacks = (key_for(StackRecord, name) for name in batch.reviewed)
            tenants = {each for event in batch.events for each in (event.tenant, None)}
            for topic in (*batch.changes, *polled, *stacks, *map(events_of, tenants), ANY_CHANGE):
                self._wake(topic)
        # The calls start after this batch's replies are sent, and before the next batch.
        self._loop.call_soon(self._start_calls, batch)

    def _back_off(self, error: Exception) -> None:
        is_bug, cause = not isinstance(error, StoreError), error.__cause__ or error
        summary = repr(cause) if is_bug else str(error)
        if summary != self._last_error:
            self._last_error = summary
            why = "of a bug" if is_bug else "the store cannot be used"
            trace = cause if is_bug else None
            log.error("refusing requests because %s: %s", why, summary, exc_info=trace)
        self._bugs += is_bug
        pause = backoff(self._bugs) if is_bug else _RECOVERY_SECONDS
        self._recover_at = self.coordinator.clock.monotonic() + pause
        self._wake_at(self._recover_at)

    def _start_calls(self, batch: Batch) -> None:
        for call in () if self._closed else batch.calls:
            perform = self.coordinator.performer(call).perform
            try:
                self._workers.start(partial(self._perform, perform, call))
            except RuntimeError as error:  # the system has no thread to spare
                self._inbox.results.append((call, NotStarted(str(error), retry_after=1)))
                self._request_batch()
        log_events(batch.events)
        for event in batch.events:
            self.metrics.record(event)

    def _perform(self, perform: Callable[[AnyCall], object], call: AnyCall) -> None:
        # Check leadership last, since the process may have been paused since the commit.
        if self.coordinator.leads:
            result = perform(call)
        else:
            result = NotStarted("this server no longer leads", retry_after=1)
        self._inbox.results.append((call, result))
        if not self._requested:  # a batch that is already requested will pick up the result
            self._from_thread(self._request_batch)

    def _wake_at(self, when: float) -> None:
        if self._timer:
            self._timer.cancel()
        if when < math.inf:
            # uvloop rounds down to whole milliseconds, so the timer would fire too early.
            delay = when - self.coordinator.clock.monotonic()
            delay += 0.001 if delay > 0 else 0
            self._timer = self._loop.call_later(delay, self._request_batch)


def _resolve(future: asyncio.Future[Any], result: Any, error: Exception | None) -> None:
    if future.done():
        return
    if error:
        future.set_exception(error)
    else:
        future.set_result(result)
