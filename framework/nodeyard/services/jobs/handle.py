"""The server's access to one job: its record in the engine, and its node."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from signal import Signals
from typing import Any, Concatenate, ParamSpec, TypeVar

from nodeyard.engine.auth import node_access
from nodeyard.engine.control import admin
from nodeyard.engine.jobs import jobs
from nodeyard.engine.nodes import notices
from nodeyard.engine.state import State
from nodeyard.engine.state.errors import Refused, find
from nodeyard.model.codec import key_for
from nodeyard.model.job_records import Job
from nodeyard.runtime.coordinator import Unavailable
from nodeyard.runtime.drivers.adapter import DriverAdapter
from nodeyard.runtime.jobs import scripts
from nodeyard.runtime.loop import EngineLoop, listing_of
from nodeyard.sdk import Command, DriverError, Process

P = ParamSpec("P")
T = TypeVar("T")

GRACE_SECONDS = 10.0
"""How long a job has between SIGTERM and SIGKILL."""
_EXPLANATION_SECONDS = 30.0


class JobHandle:
    def __init__(self, engine: EngineLoop, job_id: str) -> None:
        self.engine = engine
        self.id = job_id

    @property
    def job(self) -> Job:
        """The committed record. Raises Unavailable while this server must not act on the node."""
        coordinator = self.engine.coordinator
        if self.engine.stopping or coordinator.is_copy or not coordinator.leads:
            raise Unavailable("this server is stopping, or no longer leads")
        return self._find(self.engine.state)

    async def when_available(self) -> Job | None:
        """Wait for the store. Return None if the job is gone, or the server is stopping."""
        await self.wait_until(lambda job: not self.engine.coordinator.is_copy)
        with suppress(Unavailable, Refused):
            return self.job
        return None

    async def wait_until(
        self, condition: Callable[[Job], object], seconds: float | None = None
    ) -> bool:
        """Wait until the record meets `condition`. A job that has been dropped meets any."""

        def is_met(state: State) -> bool:
            return self.id not in state.jobs.by_id or bool(condition(state.jobs.by_id[self.id]))

        return await self.engine.wait_until(key_for(Job, self.id), is_met, seconds)

    async def change(
        self, change: Callable[Concatenate[State, Job, P], None], *args: P.args, **named: P.kwargs
    ) -> None:
        """Change the record on the server's own authority, whatever has become of any token."""
        await self.engine.own_command(
            lambda state: change(state, self._find(state), *args, **named)
        )

    async def try_change(
        self, change: Callable[Concatenate[State, Job, P], None], *args: P.args, **named: P.kwargs
    ) -> None:
        """Like `change`, for a change that a later attempt or a deadline can make up for."""
        with suppress(Unavailable, Refused):
            await self.change(change, *args, **named)

    async def lose_contact(self, cause: str) -> None:
        """Lose a job whose node has stopped answering, once its provider could have said why."""
        with suppress(Unavailable, Refused):
            job = self.job
            if self.engine.state.find_provider(job.provider).policy.has_notices:
                await self._await_explanation(job)
        await self.change(jobs.lose_contact, cause)

    async def _await_explanation(self, job: Job) -> None:
        """Wait for a new listing. With a notice, wait until one shows that it has been acted on."""
        engine, deadline = self.engine, time.monotonic() + _EXPLANATION_SECONDS
        while not self.job.state.has_ended and (left := deadline - time.monotonic()) > 0:
            await engine.own_command(partial(admin.ask_for_listing, name=job.provider))
            await engine.wait_until(
                listing_of(job.provider),
                lambda state: not state.find_provider(job.provider).polling.asked,
                left,
            )
            node = engine.state.find_node(job.node)
            if node.notice is None or notices.is_taken_back(engine.state, node):
                return
            await asyncio.sleep(engine.state.find_provider(job.provider).policy.poll_interval)

    async def execute(self, command: Command) -> Process:
        return await self.call_driver(DriverAdapter.execute, command)

    async def spool_directories(self) -> list[str]:
        return await self.call_driver(DriverAdapter.spool_directories)

    async def call_driver(self, call: Callable[..., T], *args: Any) -> T:
        job, state = self.job, self.engine.state
        instance = node_access.instance_of(state, state.find_node(job.node))
        adapter = self.engine.coordinator.adapters[job.provider]
        return await self.engine.call_driver(adapter, call, adapter, instance, *args)

    async def signal(self, signal: Signals, *, is_stop: bool = False) -> None:
        """Signal a durable job, and keep trying for as long as it may be running.

        This takes a session of its own, since a slow client can hold up the follower's.
        """
        # A job that could not be stopped in time counts as ended, although it may still run.
        while (job := await self.when_available()) and job.spool:
            if job.state.has_ended and not is_stop:
                return
            with suppress(DriverError, TimeoutError, Refused, Unavailable):
                process = await self.execute(
                    scripts.signal_command(job.spool, signal, is_stop=is_stop)
                )
                if (await self.engine.in_thread(partial(process.collect, 30)))[0] == 0:
                    return
            await asyncio.sleep(0.5)

    async def stop_when_asked(
        self, send: Callable[[Signals], Awaitable[None]] | None = None
    ) -> None:
        """Carry out the job's `stop`, with `send` if the job is not durable."""
        send = send or partial(self.signal, is_stop=True)
        if await self.wait_until(lambda job: job.stop):
            if not await self.wait_until(lambda job: job.stop and job.stop.force, 0):
                await send(Signals.SIGTERM)
                await self.wait_until(lambda job: job.stop and job.stop.force, GRACE_SECONDS)
            if not self.engine.stopping:
                await send(Signals.SIGKILL)

    def unreachable_timeout(self) -> float:
        """Without its provider, the job waits until the config has been put right."""
        adapter = self.engine.coordinator.adapters.get(self.job.provider)
        return adapter.config.settings.unreachable_timeout if adapter else math.inf

    def is_runner(self) -> bool:
        runner = self.engine.state.runners.by_lease.get(self.job.lease or "")
        return bool(runner and runner.job == self.id)

    def is_provider_failing(self) -> bool:
        return bool(self.engine.state.find_provider(self.job.provider).fault)

    def why_stopped(self) -> str | None:
        node = self.engine.state.find_node(self.job.node)
        return "its instance is stopped" if node.is_stopped else None

    def _find(self, state: State) -> Job:
        return find("job", self.id, state.jobs.by_id, suggest=False)
