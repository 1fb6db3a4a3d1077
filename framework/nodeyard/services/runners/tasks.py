"""The server's tasks for runner pools: one reads each pool's forge, and one serves each runner."""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any

from nodeyard.engine.runners import pools, readings
from nodeyard.engine.state import State
from nodeyard.engine.state.errors import Refused
from nodeyard.engine.state.timers import backoff
from nodeyard.forges.base import Forge, NeedsOperator
from nodeyard.model.codec import key_for
from nodeyard.model.runner_records import RunnerPoolRecord
from nodeyard.runtime.coordinator import Unavailable
from nodeyard.runtime.logs import log
from nodeyard.runtime.loop import EngineLoop
from nodeyard.sdk import DriverError, RateLimited
from nodeyard.services.jobs.followers import Followers
from nodeyard.services.runners.link import Link
from nodeyard.services.runners.steps import Steps

_LONGEST_RATE_LIMIT = 3_600.0
_CLOSING_SECONDS = 5.0


class RunnerTasks:
    def __init__(self, engine: EngineLoop, followers: Followers) -> None:
        self._engine, self._followers = engine, followers
        self._links: dict[str, Link] = {}
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._reloaded = asyncio.Event()

    def start(self) -> None:
        """Serve the pools from now until the server stops."""
        self._spawn("terms", self._serve_each_term)
        self._engine.before_stopping.append(self._close)

    def after_reload(self) -> None:
        """Serve the new pools, and let failing ones try their new settings at once."""
        self._reloaded.set()
        self._reloaded = asyncio.Event()
        with suppress(Unavailable):
            self._serve_pools()

    async def _serve_each_term(self) -> None:
        engine, term = self._engine, None

        def is_new_term(state: State) -> bool:
            return state.term.id != term and not engine.coordinator.is_copy

        # Every waiter is woken when the state has been read again, whatever its topic.
        while await engine.wait_until("terms", is_new_term):
            term = engine.state.term.id
            self._serve_pools()

    def _serve_pools(self) -> None:
        known = self._engine.state.runners.pools
        self._links = {each: self._links.get(each) or Link(self._engine, each) for each in known}
        for link in self._links.values():
            self._spawn(f"readings of {link.id}", partial(self._read_forge, link))
            self._spawn(f"runners of {link.id}", partial(self._serve_runners, link))

    async def _serve_runners(self, link: Link) -> None:
        async def serve(lease_id: str) -> None:
            await Steps(link, self._followers, lease_id).run()

        def has_news(state: State) -> bool:
            pool = state.runners.pools.get(link.id)
            return pool is None or not pool.runners.keys() <= self._tasks.keys()

        while await self._engine.wait_until(key_for(RunnerPoolRecord, link.id), has_news):
            for lease_id in link.pool.runners:
                self._spawn(lease_id, partial(serve, lease_id))

    async def _read_forge(self, link: Link) -> None:
        while True:
            reloaded = self._reloaded
            try:
                pause = await self._read_once(link)
            except DriverError as error:
                if link.current:
                    await link.change(readings.remember, dict(link.current.memo))
                is_lasting = isinstance(error, NeedsOperator)
                await link.change(readings.failed, str(error), needs_operator=is_lasting)
                asked = (error.retry_after if isinstance(error, RateLimited) else None) or 0
                pause = max(backoff(link.pool.failed_readings), min(asked, _LONGEST_RATE_LIMIT))
            with suppress(TimeoutError):
                await asyncio.wait_for(reloaded.wait(), pause)

    async def _read_once(self, link: Link) -> float:
        """Return how long to wait for the next reading."""
        forge, pool, state = link.forge(), link.pool, self._engine.state
        if pool.empty_since is not None:
            await link.call(lambda _: forge.delete())
            await link.change(readings.remember, dict(forge.memo))
            return 1.0
        capacity, names = pools.policy_of(state, pool).max, readings.names_to_count(state, pool)
        reading = await link.call(lambda _: forge.read(capacity, names))
        if forge.memo != link.pool.record.memo:
            await link.change(readings.remember, dict(forge.memo))
        await link.change(readings.take, reading)
        await link.call(lambda _: forge.acknowledge())
        return forge.pause

    async def _close(self) -> None:
        """End the pools' sessions, so that the next server need not. Runners go on."""

        def close(forge: Forge) -> None:
            with suppress(DriverError):
                forge.close()

        forges = [link.current for link in self._links.values() if link.current]
        closing = (self._engine.in_thread(partial(close, forge)) for forge in forges)
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*closing), _CLOSING_SECONDS)

    def _spawn(self, name: str, work: Callable[[], Awaitable[None]]) -> None:
        if name not in self._tasks:
            running: Coroutine[Any, Any, None] = self._keep_trying(name, work)
            # An empty context, so that the task does not act with the token of a request.
            self._tasks[name] = asyncio.create_task(running, context=contextvars.Context())

    async def _keep_trying(self, name: str, work: Callable[[], Awaitable[None]]) -> None:
        """Refused means that the pool or the runner is gone."""
        while not self._engine.stopping:
            try:
                await work()
                break
            except Refused as refusal:
                if refusal.code == "not-found":
                    break
                await asyncio.sleep(1)
            except Unavailable:
                await asyncio.sleep(0.5)
            except Exception:
                log.exception("the task for %s failed because of a bug; trying again", name)
                await asyncio.sleep(10)
        del self._tasks[name]
