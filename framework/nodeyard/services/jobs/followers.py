"""The followers of all durable jobs, and the logs of the jobs that run or have just ended."""

import asyncio
import contextvars
from collections import defaultdict, deque
from collections.abc import Coroutine
from typing import Any

from nodeyard.engine.state import State
from nodeyard.model.job_records import Job
from nodeyard.runtime.jobs.log import Log
from nodeyard.runtime.logs import log
from nodeyard.runtime.loop import EngineLoop
from nodeyard.services.jobs.follower import Follower
from nodeyard.services.jobs.handle import JobHandle
from nodeyard.util import limits

# With many jobs, each is polled less often, so that polling takes little of the server's time.
_POLLS_A_SECOND = 500


class Followers:
    def __init__(self, engine: EngineLoop) -> None:
        self._engine = engine
        self._followers: dict[str, Follower] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self.logs: dict[str, Log] = {}
        self._ended: dict[str | None, deque[str]] = defaultdict(deque)

    def resume(self) -> None:
        """Follow the jobs in the store, from now until the server stops."""
        self._spawn(self._resume_each_term())

    def follow(self, job: Job) -> Follower:
        if job.id not in self._followers:
            handle = JobHandle(self._engine, job.id)
            self._followers[job.id] = Follower(handle, self.log_of(job), self._shortest_pause)
            self._spawn(self._run(job))
        return self._followers[job.id]

    def log_of(self, job: Job) -> Log:
        if job.id not in self.logs:
            self.logs[job.id] = Log()
        return self.logs[job.id]

    def retire_log(self, job: Job) -> None:
        """Keep the log of a job that has ended, in place of its tenant's oldest."""
        self.log_of(job).finish()
        ended = self._ended[job.tenant]
        ended.append(job.id)
        if len(ended) > limits.RECENT_LOGS and (oldest := self.logs.pop(ended.popleft(), None)):
            oldest.close()

    async def _resume_each_term(self) -> None:
        engine, term = self._engine, None

        def is_new_term(state: State) -> bool:
            return state.term.id != term and not engine.coordinator.is_copy

        # Every waiter is woken when the state has been read again, whatever its topic.
        while await engine.wait_until("terms", is_new_term):
            term = engine.state.term.id
            for job in engine.state.jobs.open.values():
                if job.spool:
                    self.follow(job)
        for task in self._tasks:
            task.cancel()

    async def _run(self, job: Job) -> None:
        follower = self._followers[job.id]
        try:
            while not await self._try_to_follow(job):
                await asyncio.sleep(10)
        finally:
            del self._followers[job.id]
        if job.detached or not follower.refusal.done():
            self.retire_log(job)

    async def _try_to_follow(self, job: Job) -> bool:
        try:
            await self._followers[job.id].run()
        except Exception:
            log.exception("following job %s failed because of a bug; trying again", job.id)
            return False
        return True

    def _shortest_pause(self) -> float:
        return len(self._followers) / _POLLS_A_SECOND

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        # An empty context, so that the task does not act with the token of the present request.
        self._tasks.add(task := asyncio.create_task(work, context=contextvars.Context()))
        task.add_done_callback(self._tasks.discard)
