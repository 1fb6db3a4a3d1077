"""Serving one command's WebSocket: a job, a plain command, or a connection to a node's port."""

import asyncio

from nodeyard.engine.jobs.jobs import too_many_commands
from nodeyard.engine.leases import names
from nodeyard.engine.state.caller import Caller
from nodeyard.engine.state.errors import Refused
from nodeyard.runtime.coordinator import Unavailable
from nodeyard.runtime.loop import EngineLoop
from nodeyard.sdk import DriverError
from nodeyard.services.base import Service
from nodeyard.services.jobs.attachment import Channel
from nodeyard.services.jobs.followers import Followers
from nodeyard.services.jobs.job_session import JobSession
from nodeyard.services.jobs.messages import Message
from nodeyard.services.jobs.request import Options, parse, parse_command
from nodeyard.services.jobs.session import Session
from nodeyard.util import limits
from nodeyard.util.fair_part import Holdings

_REQUEST_SECONDS = 30.0


class ExecService(Service):
    def __init__(self, engine: EngineLoop, followers: Followers) -> None:
        super().__init__(engine)
        self._followers = followers
        self._running = Holdings()

    async def serve(self, channel: Channel, node_id: str, caller: Caller) -> None:
        with self._running.holding(caller.account):
            if last := await self._outcome(channel, node_id, caller):
                await channel.finish(last)

    async def _outcome(self, channel: Channel, node_id: str, caller: Caller) -> Message | None:
        """Return the last message, or None if the connection is simply to be closed."""
        try:
            return await self._run(channel, node_id, caller)
        except Refused as error:
            return {"type": "error", "code": error.code, "detail": str(error)}
        except DriverError as error:
            return {"type": "error", "code": "provider-failed", "detail": str(error)}
        except Unavailable as error:
            return {"type": "error", "code": "unavailable", "detail": str(error)}

    async def _run(self, channel: Channel, node_id: str, caller: Caller) -> Message | None:
        try:
            first = await asyncio.wait_for(channel.receive(), _REQUEST_SECONDS)
        except TimeoutError:
            raise Refused("invalid-request", "no command was sent") from None
        options = parse(Options, first)
        # A client that attaches again may still have a connection that has not been seen to break.
        total = limits.RUNNING_COMMANDS * (2 if options.job else 1)
        if self._running.is_past_fair_part(caller.account, total):
            raise too_many_commands(caller, self._running[caller.account] - 1)
        if (options.job or options.timeout) and not options.key:
            raise Refused("invalid-request", "only a command with a `key` is a job")
        node_id = names.node_id(self.state, caller, node_id)
        session = Session(self.engine, channel, caller, node_id, options)
        if options.connect:
            return await session.connect(options.connect)
        command = parse_command(first.get("command"), first.get("env"))
        if options.key:
            return await JobSession(session, self._followers, options.key, command).run()
        return await session.run(command)
