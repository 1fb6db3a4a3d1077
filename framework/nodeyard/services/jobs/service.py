"""Starting detached jobs, and listing, cancelling and reading the logs of all jobs."""

import base64
import secrets
import time
from collections.abc import Iterable, Mapping
from functools import partial

from nodeyard.engine.auth import tokens
from nodeyard.engine.jobs import access, jobs
from nodeyard.engine.leases import names
from nodeyard.engine.state import State
from nodeyard.engine.state.caller import Caller
from nodeyard.engine.state.errors import Refused
from nodeyard.model.ids import serial_of
from nodeyard.model.job_records import Job, JobState
from nodeyard.runtime.coordinator import Unavailable
from nodeyard.runtime.jobs.log import Log, Piece, unpack
from nodeyard.runtime.loop import EngineLoop
from nodeyard.sdk import Stream
from nodeyard.services.base import Service
from nodeyard.services.jobs.followers import Followers
from nodeyard.services.jobs.handle import JobHandle
from nodeyard.services.jobs.messages import CANNOT_KEEP
from nodeyard.services.jobs.request import parse_command
from nodeyard.services.paging import Paging, chosen_states, having
from nodeyard.wire import jobs as wire

# After a restart, a log is empty until its node has sent the output again.
_CATCH_UP_SECONDS = 10.0


class JobService(Service):
    def __init__(self, engine: EngineLoop, followers: Followers) -> None:
        super().__init__(engine)
        self._followers = followers

    async def create(self, caller: Caller, body: wire.JobRequest) -> wire.Job:
        """Start a detached job, and return once it runs on its node."""
        if not self.state.policy.permanent:
            message = "a detached job needs a server that stays; start `nodeyard serve`"
            raise Refused("temporary-server", message)
        command = parse_command(body.command, body.env)
        request = jobs.Request(
            key=body.key or secrets.token_hex(16),
            program=command.argv[0],
            timeout=body.timeout,
            detached=True,
            releases=body.release,
            hold_on_failure=body.hold_on_failure,
        )

        def create(state: State) -> Job:
            return jobs.create(state, caller, names.node_id(state, caller, body.node), request)

        job = await self.engine.command(create)
        if job.state is JobState.STARTING:
            self._followers.follow(job).offer(command, merge=False)
            handle = JobHandle(self.engine, job.id)
            if not await handle.wait_until(lambda job: job.state is not JobState.STARTING):
                raise Unavailable("the server is stopping")
            job = handle.job
        if job.started_at is None:
            if job.reason.startswith(CANNOT_KEEP):
                raise Refused("unsupported", f"job {job.id} did not start: {job.reason}")
            raise Refused("provider-failed", f"job {job.id} has no result: {job.reason}")
        return job_view(self.state, job)

    def page(
        self, caller: Caller, states: list[str] | None, paging: Paging, **wanted: str | None
    ) -> wire.JobPage:
        chosen = chosen_states(states, JobState)
        found = having(self.state.jobs.by_id.values(), names.in_filters(self.state, caller, wanted))
        numbered = (
            (serial_of(job.id), job)
            for job in found
            if job.state in chosen and caller.sees(job.tenant)
        )
        return paging.page(wire.JobPage, numbered, partial(job_view, self.state))

    async def get(self, caller: Caller, job_id: str, wait: float = 0) -> wire.Job:
        job = access.find(self.state, caller, job_id)
        if wait:
            await JobHandle(self.engine, job.id).wait_until(lambda job: job.state.has_ended, wait)
        return job_view(self.state, access.find(self.state, caller, job_id))

    async def cancel(self, caller: Caller, job_id: str, *, force: bool) -> wire.Job:
        def cancel(state: State) -> None:
            job = access.find_own(state, caller, job_id)
            jobs.cancel(state, job, f"{caller.name} cancelled it", force=force)

        await self.engine.command(cancel)
        return await self.get(caller, job_id)

    async def log(
        self, caller: Caller, job_id: str, after: Mapping[Stream, int], wait: float
    ) -> wire.JobLog:
        """Return the output from the offsets `after` on. `wait` delays an empty answer."""
        began = time.monotonic()
        while True:
            tokens.require_valid(self.state, caller, self.engine.coordinator.clock.time())
            job, log = access.find_own(self.state, caller, job_id), self._followers.logs.get(job_id)
            waited = time.monotonic() - began
            if log and log.is_current:
                pieces = log.pieces(after)
                # Whoever sees `finished` will ask for the job's status next.
                is_finished = log.is_finished and job.state.has_ended
                if pieces or is_finished or waited >= wait or self.engine.stopping:
                    return _log_view(pieces, finished=is_finished)
            elif job.log_size and (stored := self.engine.coordinator.read_job_log(job.id)):
                return _log_view(unpack(stored.data, after), finished=True)
            elif job.state.has_ended and not (log and job.has_client):
                return wire.JobLog(chunks=[], finished=True, kept=False)
            elif waited >= max(wait, _CATCH_UP_SECONDS if log else 0) or self.engine.stopping:
                return wire.JobLog(chunks=[], finished=False, kept=bool(log))
            await self._wait_for_change(job, log)

    async def _wait_for_change(self, job: Job, log: Log | None) -> None:
        if log and not log.is_finished:
            await log.changed(0.5)
        else:
            await JobHandle(self.engine, job.id).wait_until(lambda job: job.state.has_ended, 0.5)


def job_view(state: State, job: Job) -> wire.Job:
    lease = state.leases.get(job.lease or "")
    return wire.Job.of(
        job,
        metadata=lease.request.metadata if lease else {},
        durable=job.not_durable is None,
        timeout_seconds=job.timeout,
    )


def _log_view(pieces: Iterable[Piece], *, finished: bool) -> wire.JobLog:
    chunks = [
        wire.LogChunk(
            stream="stdout" if stream is Stream.STDOUT else "stderr",
            offset=offset,
            data=base64.b64encode(data).decode(),
        )
        for stream, offset, data in pieces
    ]
    return wire.JobLog(chunks=chunks, finished=finished, kept=True)
