"""The coordinator on an event loop: batches of commands, timers, workers, and waiting."""

import asyncio
import logging
import math
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar

from nodeyard.config.errors import ConfigError
from nodeyard.config.loading import load_config
from nodeyard.engine import tokens
from nodeyard.engine.callers import Caller
from nodeyard.engine.calls import Call, NotStarted
from nodeyard.engine.dispatch import SLACK
from nodeyard.engine.errors import Refused
from nodeyard.engine.journal import Batch
from nodeyard.engine.state import State
from nodeyard.runtime.assembly import Setup
from nodeyard.runtime.backend import Backend
from nodeyard.runtime.coordinator import Coordinator, Unavailable
from nodeyard.runtime.logs import log_events
from nodeyard.runtime.metrics import Metrics
from nodeyard.runtime.workers import Workers
from nodeyard.sdk.errors import TimedOut
from nodeyard.store.base import StoreError
from nodeyard.units import format_duration

T = TypeVar("T")

log = logging.getLogger("nodeyard")

ANY_CHANGE = "*"
_RECOVERY_SECONDS = 1.0

actor: ContextVar[Caller | None] = ContextVar("actor", default=None)
"""Whose request this task serves. Its commands need a valid token, and their events name it."""


def listing_of(provider: str) -> str:
    """Return the topic that a finished listing wakes."""
    return f"listings/{provider}"


def survey_of(cluster: str) -> str:
    return f"surveys/{cluster}"


class Service:
    """Every method is for the loop's own thread.

    A batch runs from start to commit without yielding, so readers see only what is committed.
    """

    def __init__(self, coordinator: Coordinator) -> None:
        self.coordinator = coordinator
        self.metrics = Metrics(lambda: self.state)
        self.stopping = False
        self._loop = asyncio.get_running_loop()
        self._workers = Workers()
        self._commands: list[tuple[Callable[[State], Any], Caller | None, asyncio.Future[Any]]] = []
        self._results: deque[tuple[Call, object]] = deque()
        self._waiters: dict[str, dict[asyncio.Future[None], None]] = {}
        self._reloading = asyncio.Lock()
        self._closed = False
        self._requested = False
        self._timer: asyncio.TimerHandle | None = None
        self._recover_at = -math.inf
        self._request_batch()

    @property
    def state(self) -> State:
        """The committed state, to read. Take it afresh after each `await`."""
        return self.coordinator.state

    async def command(self, change: Callable[[State], T]) -> T:
        """Apply `change` in the next batch, and return its result once that is committed."""
        if self._closed or not self.coordinator.available:
            raise Unavailable("the store cannot be used at the moment")
        future: asyncio.Future[T] = self._loop.create_future()
        self._commands.append((change, actor.get(), future))
        self._request_batch()
        return await future

    async def wait_until(
        self, topic: str, condition: Callable[[State], bool], seconds: float | None = None
    ) -> bool:
        """Wait for `condition`, looking whenever the record with the key `topic` changes.

        Returns False if the time runs out or the server is stopping.
        """
        if self.coordinator.available and condition(self.state):
            return True
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not (self.coordinator.available and condition(self.state)):
                    if self.stopping:
                        return False
                    await self._next_change(topic)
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

    async def for_a_holder(self, backend: Backend, call: Callable[..., T], *args: Any) -> T:
        """Make a call to a driver that the engine has no part in. Raises DriverError."""
        timeout = backend.context.call_timeout
        try:
            return await asyncio.wait_for(self.in_thread(partial(call, *args)), timeout + SLACK)
        except TimeoutError:
            raise TimedOut(f"no answer from the driver within {format_duration(timeout)}") from None

    async def reload(self) -> None:
        """Read the config file again. If it is bad, the last good one stays in force."""
        async with self._reloading:
            try:
                try:
                    setup = await self.in_thread(
                        partial(self._assemble, dict(self.coordinator.backends))
                    )
                    await self.command(partial(self._reconfigure, setup))
                except (ConfigError, Refused) as error:
                    await self.command(partial(_note_bad_config, str(error)))
            except Unavailable as error:
                log.error("the config was not reloaded: %s", error)

    def begin_stopping(self) -> None:
        """Let go of everyone who waits, so that their requests can end."""
        self.stopping = True
        for topic in list(self._waiters):
            self._wake(topic)

    def close(self) -> None:
        """Stop for good. Calls under way are left to the next start, as after a crash."""
        self._closed = True
        if self._timer:
            self._timer.cancel()
        self.coordinator.close()

    def _assemble(self, present: dict[str, Backend]) -> Setup:
        config = load_config(self.coordinator.config.path)
        return self.coordinator.assembler.assemble(config, present)

    def _reconfigure(self, setup: Setup, state: State) -> None:
        self.coordinator.reconfigure(setup)
        state.journal.alarm("bad-config", "", None)
        state.journal.note("config.reloaded", "; ".join(["done", *map(str, setup.config.warnings)]))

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

    def _from_thread(self, callback: Callable[..., None], *args: Any) -> None:
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(callback, *args)

    def _request_batch(self) -> None:
        if not self._requested:
            self._requested = True
            self._loop.call_soon(self._run_batch)

    def _run_batch(self) -> None:
        self._requested = False
        commands, self._commands = self._commands, []
        answers: list[tuple[asyncio.Future[Any], Any, Exception | None]] = []

        def take_in(state: State) -> None:
            self._report_results()
            for change, caller, future in commands:
                state.journal.actor = caller.name if caller else None
                try:
                    if caller:  # its request may have begun long ago
                        tokens.refuse_if_void(state, caller, state.journal.wall)
                    answers.append((future, change(state), None))
                except Refused as refusal:
                    answers.append((future, None, refusal))
            state.journal.actor = None

        batch = None if self._closed else self._try_batch(take_in)
        if batch is None:
            for *_, future in commands:
                _resolve(future, None, Unavailable("the change may or may not have been stored"))
            return
        for answer in answers:
            _resolve(*answer)
        if self._waiters:
            looks = (*map(listing_of, batch.listed), *map(survey_of, batch.surveyed))
            for topic in (*batch.changes, *looks, ANY_CHANGE):
                self._wake(topic)
        # After the replies that are now due, and before any other batch.
        self._loop.call_soon(self._act_on, batch)
        self._wake_at(self.state.timers.next_due())

    def _try_batch(self, take_in: Callable[[State], None]) -> Batch | None:
        coordinator, recovering = self.coordinator, not self.coordinator.available
        try:
            if recovering:
                self._report_results()
                if coordinator.clock.monotonic() < self._recover_at:
                    self._wake_at(self._recover_at)
                    return None
                coordinator.recover()
            batch = coordinator.run_batch(take_in)
        except Exception as error:
            is_bug = not isinstance(error, StoreError)
            log.error("refusing requests until the store is read again: %s", error, exc_info=is_bug)
            self._recover_at = coordinator.clock.monotonic() + _RECOVERY_SECONDS
            self._wake_at(self._recover_at)
            return None
        if recovering:
            log.warning("the store was read again; taking requests")
            for topic in list(self._waiters):
                self._wake(topic)
        return batch

    def _report_results(self) -> None:
        while self._results:
            self.coordinator.report(*self._results.popleft())

    def _act_on(self, batch: Batch) -> None:
        for call in () if self._closed else batch.calls:
            perform = self.coordinator.performer(call).perform
            try:
                self._workers.start(partial(self._perform, perform, call))
            except RuntimeError as error:  # the system has no thread to spare
                self._results.append((call, NotStarted(str(error), retry_after=1)))
                self._request_batch()
        log_events(batch.events)
        for event in batch.events:
            self.metrics.record(event)

    def _perform(self, perform: Callable[[Call], object], call: Call) -> None:
        # Asked at the last moment, since the process may have been frozen since the commit.
        leads = self.coordinator.leads
        result = (
            perform(call) if leads else NotStarted("this server no longer leads", retry_after=1)
        )
        self._results.append((call, result))
        if not self._requested:  # or else that batch has yet to take the results
            self._from_thread(self._request_batch)

    def _wake_at(self, when: float) -> None:
        if self._timer:
            self._timer.cancel()
        if when < math.inf:
            # uvloop counts whole milliseconds, and would wake us just too early.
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


def _note_bad_config(cause: str, state: State) -> None:
    message = f"the config was not reloaded, and the last good one stays in force: {cause}"
    # Cleared first, so that each failed reload is an event and a log line.
    state.journal.alarms.pop(("bad-config", ""), None)
    state.journal.alarm("bad-config", "", message.replace("\n", "; "))
