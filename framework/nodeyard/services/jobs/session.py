"""One client's use of one node, which ends when the client loses its right to the node."""

from collections.abc import Awaitable, Callable
from contextlib import closing
from typing import Any, TypeVar

from nodeyard.engine.auth import node_access
from nodeyard.engine.auth.node_access import Ticket
from nodeyard.engine.state import State
from nodeyard.engine.state.caller import Caller
from nodeyard.engine.state.errors import Refused
from nodeyard.model.codec import key_for
from nodeyard.model.records import Lease, Node
from nodeyard.model.token_records import Token
from nodeyard.runtime.coordinator import Unavailable
from nodeyard.runtime.drivers.adapter import DriverAdapter
from nodeyard.runtime.loop import EngineLoop
from nodeyard.sdk import Command, DriverError, Process
from nodeyard.services.jobs import messages, notices
from nodeyard.services.jobs.attachment import Attachment, Channel
from nodeyard.services.jobs.direct import Relay
from nodeyard.services.jobs.request import Options
from nodeyard.util.tasks import first_of

T = TypeVar("T")


class Session:
    def __init__(
        self, engine: EngineLoop, channel: Channel, caller: Caller, node_id: str, options: Options
    ) -> None:
        self.engine = engine
        self.caller = caller
        self.node_id = node_id
        self.options = options
        self.client = Attachment(channel, options.received)

    async def run(self, command: Command) -> messages.Message:
        """Run a plain command, which has no record and ends with its connection."""
        # The event leaves out the arguments of the command, since they may hold secrets.
        ticket = await self._admit("run a command")
        return await self._relay(ticket, await self.start(ticket, command))

    async def connect(self, port: int | str) -> messages.Message:
        if port == "ssh":
            ticket = await self._admit("connect to its SSH server")
            process = await self._call(ticket, DriverAdapter.connect_to_sshd)
        else:
            ticket = await self._admit(f"connect to port {port}")
            process = await self._call(ticket, DriverAdapter.connect, port)
        return await self._relay(ticket, process)

    async def start(self, ticket: Ticket, command: Command) -> Process:
        if size := self.options.terminal:
            return await self._call(ticket, DriverAdapter.open_terminal, command, size.window())
        return await self._call(ticket, DriverAdapter.execute, command)

    async def guard(self, ticket: Ticket, work: Awaitable[T], *helpers: Awaitable[Any]) -> T:
        """Like `first_of`, but raise once the caller loses access to the node."""
        watched = {Node: ticket.node, Lease: ticket.lease or "", Token: ticket.caller.name}
        ends = [self._await_end(ticket, key_for(kind, name)) for kind, name in watched.items()]
        if self.options.terminal:
            ends.append(notices.warn_of_end(self.engine, self.client.channel, ticket))
        # If the lease or the node has ended, report that, and not the result that it caused.
        try:
            result = await first_of(work, *helpers, *ends)
        except DriverError:
            self._refuse_if_ended(ticket)
            raise
        self._refuse_if_ended(ticket)
        return result

    async def _relay(self, ticket: Ticket, process: Process) -> messages.Message:
        relay = Relay(self.engine, process, self.client, is_terminal=bool(self.options.terminal))
        async with relay:
            with closing(self.client):
                await self.client.send_started()
                status = await self.guard(ticket, relay.run(), self.client.listen())
        return {"type": "exit", "status": status}

    async def _admit(self, purpose: str) -> Ticket:
        return await self.engine.command(
            lambda state: node_access.admit(state, self.node_id, self.caller, purpose)
        )

    async def _call(self, ticket: Ticket, start: Callable[..., Process], *args: object) -> Process:
        adapter = self.engine.coordinator.adapters[ticket.provider]
        return await self.engine.call_driver(adapter, start, adapter, ticket.instance, *args)

    def _refuse_if_ended(self, ticket: Ticket) -> None:
        coordinator = self.engine.coordinator
        if coordinator.available and (cause := node_access.why_ended(coordinator.state, ticket)):
            raise Refused("lease-ended", messages.ended(cause))

    async def _await_end(self, ticket: Ticket, topic: str) -> None:
        """Raise once the caller loses access to the node, or the server stops."""

        def has_ended(state: State) -> bool:
            return bool(node_access.why_ended(state, ticket))

        engine, caller = self.engine, ticket.caller
        left = caller.expires_at and caller.expires_at - engine.coordinator.clock.time()
        while await engine.wait_until(topic, has_ended, left):
            self._refuse_if_ended(ticket)
        if engine.stopping:
            raise Unavailable("the server is stopping")
        raise Refused("unauthorized", messages.ended(f"token {caller.name} has expired"))
