"""Following one durable job: starting it, reading its output, and removing its spool.

A follower holds nothing that a restart could lose. The node keeps the output until the client has
acknowledged it, so a follower on another replica simply starts from the oldest output there.
"""

import asyncio
import math
import time
from collections.abc import Callable
from contextlib import closing, suppress
from itertools import takewhile

from nodeyard.engine.jobs import jobs, retention
from nodeyard.engine.runners import reports
from nodeyard.engine.state.errors import Refused
from nodeyard.model.job_records import Job, JobState
from nodeyard.runtime.coordinator import Unavailable
from nodeyard.runtime.jobs import shell
from nodeyard.runtime.jobs.log import Log, pack
from nodeyard.runtime.jobs.spool import CannotKeep, Report, Spool, SpoolGone
from nodeyard.sdk import Command, DriverError, Stream, Unsupported
from nodeyard.services.jobs import messages
from nodeyard.services.jobs.attachment import Attachment
from nodeyard.services.jobs.handle import JobHandle
from nodeyard.util import limits
from nodeyard.util.tasks import first_of
from nodeyard.util.units import format_duration

_AFTER_INPUT_SECONDS, _AFTER_OUTPUT_SECONDS, _LONGEST_PAUSE = 0.002, 0.02, 0.25
_THOROUGH_SECONDS = 3.0
_LARGE_OUTPUT = 256 << 10
_STOPPED_SECONDS = 15.0
_DAMAGED = "some of its input or output was lost on the node, whose disk may be full"
_NO_STATUS = "the shell that ran it on the node was killed, or the node has restarted"


class Follower:
    def __init__(self, handle: JobHandle, log: Log, shortest_pause: Callable[[], float]) -> None:
        self._handle = handle
        self._log = log
        self._shortest_pause = shortest_pause
        self._command: tuple[Command, bool] | None = None
        self._client: Attachment | None = None
        self._newcomer: Attachment | None = None
        """A client that has attached, and gets output once the session has gone back for it."""
        self._input_size = 0
        """How many bytes of the client's input have been acknowledged."""
        self._wake = asyncio.Event()
        self.refusal: asyncio.Future[CannotKeep] = asyncio.get_running_loop().create_future()
        self._failing_since: float | None = None
        self._quiet_since, self._least_pause = 0.0, _AFTER_INPUT_SECONDS

    def offer(self, command: Command, *, merge: bool) -> None:
        """Provide the command, in case the job has not started. It is never stored."""
        self._command = (command, merge)
        self._wake.set()

    def attach(self, client: Attachment) -> None:
        for earlier in filter(None, (self._client, self._newcomer)):
            earlier.end(Refused("wrong-state", "another connection has attached to this job"))
        self._client, self._newcomer, client.changed = None, client, self._wake
        self._wake.set()

    async def raise_if_refused(self) -> None:
        """Raise CannotKeep if the node turns out to be unable to keep the job."""
        raise await asyncio.shield(self.refusal)

    async def run(self) -> None:
        """Return when the job needs no more attention from this server."""
        await first_of(self._follow_until_done(), self._handle.stop_when_asked(), self._watch())
        await self._save_log()

    async def _watch(self) -> None:
        await self._handle.wait_until(lambda job: job.state.has_ended and not job.has_client)
        self._wake.set()
        await self._save_log()

    async def _follow_until_done(self) -> None:
        failures = 0
        while (job := await self._handle.when_available()) and self._is_needed(job):
            began = time.monotonic()
            try:
                await self._follow(job)
            except CannotKeep as refusal:
                # A job with a client can still be run directly, by the client's session.
                self.refusal.set_result(refusal)
                if job.detached:
                    await self._handle.try_change(jobs.lose, messages.cannot_keep(refusal))
                return
            except (DriverError, Refused) as error:
                await self._note_failure(error)
                failures = failures + 1 if time.monotonic() - began < 10 else 0
                await asyncio.sleep(min(0.05 * 2 ** min(failures, 10), 5.0))
            except Unavailable:
                await asyncio.sleep(0.1)

    def _is_needed(self, job: Job) -> bool:
        return bool(job.spool or (job.state is JobState.STARTING and self._command))

    async def _follow(self, job: Job) -> None:
        """Follow the job through one session on its node."""
        try:
            parents = [] if job.spool else await self._handle.spool_directories()
            process = await self._handle.execute(shell.COMMAND)
        except Unsupported as error:
            if job.spool:
                raise
            raise CannotKeep(str(error)) from None
        engine = self._handle.engine
        with closing(Spool(engine, process, job, self._deliver, self._wake.set)) as spool:
            directory = job.spool or await spool.prepare(parents)
            if not job.spool:
                await self._handle.change(jobs.prepared, directory)
            with suppress(SpoolGone):
                await self._serve(spool, directory)
            await spool.remove(directory)
            await self._handle.change(jobs.spool_removed)

    async def _serve(self, spool: Spool, directory: str) -> None:
        """Return once nobody needs the spool."""
        has_started, report, thorough_at = False, None, -math.inf
        must_enter = True
        while (job := self._handle.job).has_client or not job.state.has_ended:
            self._wake.clear()
            if must_enter or self._newcomer or (not has_started and self._command):
                has_started, report, must_enter = await self._enter(spool, directory), None, False
            if not has_started:
                await self._wake.wait()
            elif report and self._is_finished(report):
                await self._finish(spool, report)
            else:
                await self._send_input(spool, report)
                is_due = time.monotonic() > thorough_at or not report or bool(report.size)
                thorough_at = time.monotonic() + _THOROUGH_SECONDS if is_due else thorough_at
                thorough = is_due or bool(report and report.status is not None)
                report = await spool.poll(self._keep_from(job, spool), thorough=thorough)
                await self._take_report(job, report)

    async def _enter(self, spool: Spool, directory: str) -> bool:
        """Go back to the oldest output, and start the job if it has not started."""
        newcomer = self._newcomer
        has_started = await spool.enter(directory)
        job, self._failing_since = self._handle.job, None
        if not has_started and job.state is not JobState.STARTING:
            raise SpoolGone
        if not has_started and self._command:
            await spool.start(self._command[0], merge=self._command[1])
            has_started = True
        if not has_started:
            return False
        self._command = None
        if job.state is JobState.STARTING:
            await self._handle.change(jobs.started)
        if job.detached:
            await spool.close_input()
        self._quiet_since, self._least_pause = time.monotonic(), _AFTER_INPUT_SECONDS
        if newcomer and newcomer is self._newcomer:
            self._client, self._newcomer, self._input_size = newcomer, None, spool.input_size
            await newcomer.send_started(**messages.started(job), input=spool.input_size)
        return True

    async def _send_input(self, spool: Spool, report: Report | None) -> None:
        if not (client := self._client) or not client.input or not report:
            return
        pieces = list(takewhile(lambda piece: piece is not None, client.input))
        data = b"".join(filter(None, pieces))
        if not pieces:
            await spool.close_input()
        elif self._input_size + len(data) > spool.input_size:
            if report.unread_input > 1:
                return
            # A session can break after the node has stored some input, and before it has said so.
            await spool.write(data[spool.input_size - self._input_size :])
        if client is self._client:
            self._input_size += len(data)
            await client.acknowledge(len(pieces) or 1)
        self._quiet_since, self._least_pause = time.monotonic(), _AFTER_INPUT_SECONDS

    def _keep_from(self, job: Job, spool: Spool) -> dict[Stream, int]:
        """The node also keeps enough for the next server to rebuild the log."""
        if job.detached:
            done = spool.sizes
        else:
            done = self._client.received if self._client else dict.fromkeys(Stream, 0)
        return {stream: size - limits.LOG_BYTES for stream, size in done.items()}

    async def _deliver(self, stream: Stream, offset: int, data: bytes) -> None:
        if not self._log.is_finished:
            self._log.append(stream, offset, data)
        if self._client:
            await self._client.send_output(stream, offset, data)

    async def _take_report(self, job: Job, report: Report) -> None:
        self._failing_since = None
        self._log.note_current()
        if self._is_finished(report):
            return
        if report.status is None and job.id in self._handle.engine.state.jobs.unwatched:
            await self._handle.change(jobs.seen_running)
        # Without its client, the output may never be complete, although the job has ended.
        if report.status is not None and not (job.detached or job.state.has_ended):
            await self._store_exit(report, report.status)
        if report.size:
            self._quiet_since, self._least_pause = time.monotonic(), _AFTER_OUTPUT_SECONDS
        can_send = self._client and self._client.input and report.unread_input <= 1
        if report.size < _LARGE_OUTPUT and not can_send:
            pause = max((time.monotonic() - self._quiet_since) / 4, self._least_pause)
            with suppress(TimeoutError):
                async with asyncio.timeout(max(min(pause, _LONGEST_PAUSE), self._shortest_pause())):
                    await self._wake.wait()

    async def _store_exit(self, report: Report, status: int, log: str | None = None) -> None:
        await self._handle.change(
            jobs.exited, status, was_stopped=report.was_stopped, log=log, ago=report.ended_ago
        )

    def _is_finished(self, report: Report) -> bool:
        has_failed = report.is_damaged and report.status is not None
        return report.is_complete or report.is_over or has_failed

    async def _finish(self, spool: Spool, report: Report) -> None:
        """Store the result, tell the client, and wait until it has all of the output."""
        self._log.finish()
        handle, client = self._handle, self._client
        if report.status is None:
            await handle.lose_contact(_NO_STATUS)
        elif report.is_damaged or not report.is_complete:
            await handle.change(jobs.lose, f"it exited with status {report.status}, but {_DAMAGED}")
        elif not handle.job.state.has_ended:
            await self._store_exit(report, report.status, await self._packed_log())
        elif client and client.received == (sizes := spool.sizes):
            client.end(messages.exit_of(handle.job))
            await handle.change(jobs.delivered, (sizes[Stream.STDOUT], sizes[Stream.STDERR]))
        else:
            if client:
                client.end(messages.exit_of(handle.job))
            await self._wake.wait()

    async def _packed_log(self) -> str | None:
        if not self._handle.job.detached:
            return None
        pieces = self._log.pieces(dict.fromkeys(Stream, 0))
        return await self._handle.engine.in_thread(lambda: pack(pieces))

    async def _save_log(self) -> None:
        """Store the log of a job that was ended without its node, such as a lost one."""
        with suppress(Unavailable, Refused):
            job = self._handle.job
            if not job.state.has_ended:
                return
            self._log.finish()
            if self._log.is_current and not job.log_size and (log := await self._packed_log()):
                await self._handle.change(retention.keep_log, log)

    async def _note_failure(self, error: Exception) -> None:
        """Give the job up if its node stays out of reach."""
        with suppress(Unavailable, Refused):
            job, now = self._handle.job, time.monotonic()
            if not job.spool:
                await self._handle.lose_contact(f"it could not be started: {error}")
                return
            # While the provider cannot be listed either, the fault is probably on this side.
            if self._failing_since is None or self._handle.is_provider_failing():
                self._failing_since = now
            if self._handle.is_provider_failing():
                await self._handle.change(jobs.out_of_sight)
            limit = self._handle.unreachable_timeout()
            if stopped := self._handle.why_stopped():
                limit = min(limit, _STOPPED_SECONDS)
            if now - self._failing_since >= limit:
                cause = f"could not be reached for {format_duration(limit)}: {stopped or error}"
                if self._handle.is_runner() and not stopped:
                    # Losing the job would kill it, although its build needs only the forge.
                    await self._handle.change(reports.unreachable, f"node {job.node} {cause}")
                else:
                    await self._handle.lose_contact(f"node {job.node} {cause}")
