"""A WebSocket whose command is a job: creating the job, or attaching to it again."""

import asyncio
from contextlib import closing, suppress

from nodeyard.engine.auth import node_access
from nodeyard.engine.auth.node_access import Ticket
from nodeyard.engine.jobs import access, jobs
from nodeyard.engine.state import State
from nodeyard.engine.state.errors import Refused
from nodeyard.model.job_records import Job
from nodeyard.runtime.coordinator import Unavailable
from nodeyard.runtime.jobs.spool import CannotKeep
from nodeyard.sdk import Command, DriverError
from nodeyard.services.jobs import messages
from nodeyard.services.jobs.attachment import Cancelled
from nodeyard.services.jobs.direct import Relay
from nodeyard.services.jobs.followers import Followers
from nodeyard.services.jobs.handle import JobHandle
from nodeyard.services.jobs.messages import Message
from nodeyard.services.jobs.session import Session
from nodeyard.util import limits
from nodeyard.util.tasks import first_of
from nodeyard.wire import exec_channel


class JobSession:
    def __init__(self, session: Session, followers: Followers, key: str, command: Command) -> None:
        self._session = session
        self._followers = followers
        self._key = key
        self._warning: str | None = None
        self._command = command
        self._engine, self._client, self._options = session.engine, session.client, session.options

    async def run(self) -> Message | None:
        """Return the last message, or None if it has been sent or the client should try again."""
        try:
            job = await self._engine.command(self._find_or_create)
            if not job.has_client:
                return self._last_message(job)
            self._handle = JobHandle(self._engine, job.id)
            with closing(self._client):
                helpers = self._client.listen(), self._send_pings(), self._keep_alive()
                return await first_of(self._serve(job), *helpers)
        except Cancelled as request:
            await self._handle.try_change(jobs.abandon, str(request))
            return None
        except Unavailable:
            return None  # even a client that is not reading notices a closed connection

    def _find_or_create(self, state: State) -> Job:
        caller, node_id, wanted = self._session.caller, self._session.node_id, self._options.job
        known = access.find_by_key(state, caller, node_id, self._key)
        if wanted and not (known and known.id == wanted):
            raise Refused("not-found", f"node {node_id} has no job {wanted} with that key")
        if known and known.not_durable and known.has_client:
            raise Refused("wrong-state", f"job {known.id} cannot be resumed: {known.not_durable}")
        program, timeout = self._command.argv[0], self._options.timeout
        request = jobs.Request(key=self._key, program=program, timeout=timeout)
        job = jobs.create(state, caller, node_id, request)
        jobs.renew(state, job)
        return job

    async def _serve(self, job: Job) -> Message | None:
        ticket = node_access.ticket_for(self._engine.state, job.node, self._session.caller)
        if self._options.terminal:
            cause = "it runs in a terminal"
        elif not self._engine.state.policy.permanent:
            cause = "the server is a temporary one"
        else:
            try:
                return await self._attach(job, ticket)
            except CannotKeep as refusal:
                cause = messages.cannot_keep(refusal)
                self._warning = f"the command ends if its connection breaks: {cause}"
        return await self._run_directly(ticket, cause)

    async def _attach(self, job: Job, ticket: Ticket) -> Message | None:
        client, follower = self._client, self._followers.follow(job)
        if not self._options.job:
            follower.offer(self._command, merge=self._options.merge)
        follower.attach(client)
        helpers = follower.raise_if_refused(), self._pass_signals(), self._end_if_dropped()
        last = await self._session.guard(ticket, asyncio.shield(client.outcome), *helpers)
        if last["type"] != "exit":
            return last
        # Listen until the client leaves, since the node keeps the output until it is acknowledged.
        await client.channel.send(last)
        await self._engine.wait_until("nothing", lambda state: False, limits.WAIT_SECONDS)
        return None

    async def _run_directly(self, ticket: Ticket, cause: str) -> Message:
        handle, client, is_terminal = self._handle, self._client, bool(self._options.terminal)
        await handle.change(jobs.run_without_spool, cause)
        job = handle.job
        # What a terminal shows is private to its user.
        log = None if is_terminal else self._followers.log_of(job)
        try:
            process = await self._session.start(ticket, self._command)
            relay = Relay(self._engine, process, client, log, is_terminal=is_terminal)
            async with relay:
                await handle.change(jobs.started)
                await client.send_started(**messages.started(job), input=0)
                if self._warning:
                    await client.channel.send({"type": "notice", "detail": self._warning})
                helpers = handle.stop_when_asked(relay.signal), self._raise_if_ended()
                status = await self._session.guard(ticket, relay.run(), *helpers)
            await handle.change(jobs.exited, status, was_stopped=True)
            return messages.exit_of(handle.job)
        except DriverError as error:
            with suppress(Unavailable, Refused):
                await handle.lose_contact(str(error))
                if handle.job.reclaimed:
                    return messages.failure_of(handle.job)
            raise
        except (Refused, Unavailable) as error:
            await handle.try_change(jobs.lose, str(error))
            raise
        except asyncio.CancelledError:
            await handle.try_change(jobs.abandon, "its client has left")
            raise
        finally:
            if log:
                self._followers.retire_log(job)

    async def _send_pings(self) -> None:
        while not (await asyncio.wait([self._client.outcome], timeout=exec_channel.PING_SECONDS))[
            0
        ]:
            await self._client.channel.send({"type": "ping"})

    async def _keep_alive(self) -> None:
        """Renew the job for as long as its client is heard from, or is waiting for it to start."""
        while True:
            heard = self._client.messages
            await asyncio.sleep(exec_channel.PING_SECONDS)
            if self._client.messages > heard or not self._client.is_started:
                await self._handle.try_change(jobs.renew)

    async def _pass_signals(self) -> None:
        await self._handle.wait_until(lambda job: job.started_at is not None)
        while True:
            await self._handle.signal(await self._client.signals.get())

    async def _end_if_dropped(self) -> None:
        if await self._handle.wait_until(lambda job: not job.has_client):
            self._client.end(self._last_message(self._handle.job))

    async def _raise_if_ended(self) -> None:
        if await self._handle.wait_until(lambda job: job.state.has_ended):
            failure = self._failure_of(self._handle.job)
            raise Refused(failure["code"], failure["detail"])

    def _last_message(self, job: Job) -> Message:
        """An earlier connection may have taken all of the output, and missed only the status."""
        is_delivered = job.delivered == tuple(self._client.received.values())
        return messages.exit_of(job) if is_delivered else self._failure_of(job)

    def _failure_of(self, job: Job) -> Message:
        if cause := access.why_ended(self._engine.state, job):
            return {"type": "error", "code": "lease-ended", "detail": messages.ended(cause)}
        return messages.failure_of(job)
