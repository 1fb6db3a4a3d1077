"""Running a command on a node, and relaying its input and output to a client."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from signal import Signals
from typing import Any, Protocol

from nodeyard.engine.auth import node_access
from nodeyard.engine.state import State
from nodeyard.engine.state.caller import Caller
from nodeyard.engine.state.errors import Refused
from nodeyard.model.codec import key_for
from nodeyard.model.records import Lease, Node, Token
from nodeyard.runtime.coordinator import Unavailable
from nodeyard.runtime.loop import EngineLoop
from nodeyard.sdk import Command, DriverError, Process
from nodeyard.sdk.process import exit_status
from nodeyard.services.base import Service
from nodeyard.util import limits
from nodeyard.wire import exec_channel

_REQUEST_SECONDS = 30.0


class Channel(Protocol):
    """The connection to the client. A message is either bytes or a JSON value."""

    async def send(self, message: bytes | dict[str, Any]) -> None:
        """Send a message, or drop it if the client has left."""

    async def receive(self) -> Any:
        """Return the next message. Raise an exception if the client has left."""

    async def finish(self, message: dict[str, Any]) -> None:
        """Send the last message, and wait for the client to close the connection."""


class ExecService(Service):
    _running = 0

    async def serve(self, channel: Channel, node_id: str, caller: Caller) -> None:
        self._running += 1
        try:
            await channel.finish(await self._outcome(channel, node_id, caller))
        finally:
            self._running -= 1

    async def _outcome(self, channel: Channel, node_id: str, caller: Caller) -> dict[str, Any]:
        try:
            return {"type": "exit", "status": await self._run(channel, node_id, caller)}
        except Refused as error:
            return {"type": "error", "code": error.code, "detail": str(error)}
        except DriverError as error:
            return {"type": "error", "code": "provider-failed", "detail": str(error)}
        except Unavailable as error:
            return {"type": "error", "code": "unavailable", "detail": str(error)}

    async def _run(self, channel: Channel, node_id: str, caller: Caller) -> int:
        engine = self.engine
        if self._running > limits.RUNNING_COMMANDS:
            message = f"the limit of {limits.RUNNING_COMMANDS:,} running commands has been reached"
            raise Refused("too-many-commands", message)
        try:
            command = _parse_command(await asyncio.wait_for(channel.receive(), _REQUEST_SECONDS))
        except TimeoutError:
            raise Refused("invalid-request", "no command was sent") from None
        # The event leaves out the arguments of the command, since they may hold secrets.
        ticket = await engine.command(
            lambda state: node_access.admit(state, node_id, caller, "run a command")
        )
        adapter = engine.coordinator.adapters[ticket.provider]
        process = await engine.call_driver(adapter, adapter.execute, ticket.instance, command)
        return await _Session(engine, channel, process, ticket).run()


class _Session:
    def __init__(
        self, engine: EngineLoop, channel: Channel, process: Process, ticket: node_access.Ticket
    ) -> None:
        self._engine = engine
        self._channel = channel
        self._process = process
        self._ticket = ticket
        self._loop = asyncio.get_running_loop()
        self._input: asyncio.Queue[bytes | None] = asyncio.Queue(exec_channel.WINDOW + 1)
        self._abandoned = False

    async def run(self) -> int:
        """Return the exit status. If the session ends for any other reason, kill the command."""
        await self._channel.send({"type": "started"})
        ticket = self._ticket
        watched = {Node: ticket.node, Lease: ticket.lease or "", Token: ticket.caller.name}
        ends = [self._await_end(key_for(kind, name)) for kind, name in watched.items()]
        output = asyncio.create_task(self._in_thread(self._send_output))
        tasks = [output, *map(asyncio.create_task, (self._listen(), self._feed_input(), *ends))]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            failures = [failure for task in done if (failure := task.exception())]
            # If the lease or the node has ended, report that, and not the status that it caused.
            if self._engine.coordinator.available:
                self._refuse_if_ended(self._engine.state)
            if failures:
                raise failures[0]
            return int(output.result())
        finally:
            self._abandoned = True
            for task in tasks:
                task.cancel()
            with suppress(DriverError):
                await self._in_thread(partial(self._process.signal, Signals.SIGKILL))

    async def _in_thread(self, work: Callable[[], Any]) -> Any:
        try:
            return await self._engine.in_thread(work)
        except Exception as error:
            raise DriverError(self._engine.coordinator.factory.redact(str(error))) from None

    def _refuse_if_ended(self, state: State) -> bool:
        if cause := node_access.why_ended(state, self._ticket):
            raise Refused("lease-ended", f"the command was ended: {cause}")
        return False

    async def _await_end(self, topic: str) -> None:
        """Raise once the caller loses access to the node, or the server stops."""
        engine, caller = self._engine, self._ticket.caller
        left = caller.expires_at and caller.expires_at - engine.coordinator.clock.time()
        await engine.wait_until(topic, self._refuse_if_ended, left)
        if engine.stopping:
            raise Unavailable("the server is stopping")
        raise Refused("unauthorized", f"the command was ended: token {caller.name} has expired")

    def _send_output(self) -> int:
        """Relay output at the client's pace, on a thread. Drain it even if the client has left."""
        for stream, data in self._process.output():
            for start in range(0, len(data), exec_channel.CHUNK_BYTES):
                if not self._abandoned:
                    message = bytes([stream]) + data[start : start + exec_channel.CHUNK_BYTES]
                    sending = self._channel.send(message)
                    asyncio.run_coroutine_threadsafe(sending, self._loop).result()
        return exit_status(self._process)

    async def _listen(self) -> None:
        while True:
            match await self._channel.receive():
                case bytes(data) if data[:1] == exec_channel.STDIN and not self._input.full():
                    self._input.put_nowait(data[1:])
                case {"type": "eof"} if not self._input.full():
                    self._input.put_nowait(None)
                case {"type": "signal", "signal": str(name)} if name in Signals.__members__:
                    await self._in_thread(partial(self._process.signal, Signals[name]))
                case _:
                    message = (
                        "the message is unknown, or more input was sent than the window allows"
                    )
                    raise Refused("invalid-request", message)

    async def _feed_input(self) -> None:
        while True:
            if (data := await self._input.get()) is None:
                await self._in_thread(self._process.close_input)
            else:
                await self._in_thread(partial(self._process.write, data))
                await self._channel.send({"type": "ack"})


def _parse_command(request: Any) -> Command:
    # pydantic is not used here, since it refuses arguments that are not valid Unicode.
    def is_text(value: object) -> bool:
        return isinstance(value, str) and "\0" not in value

    argv = request.get("command") if isinstance(request, dict) else None
    if not isinstance(argv, list) or not argv or not all(map(is_text, argv)) or not argv[0]:
        raise Refused("invalid-request", "command must be a program and its arguments, as text")
    env = request.get("env") or {}
    if not isinstance(env, dict) or not all(
        is_text(name) and name and "=" not in name and is_text(value) for name, value in env.items()
    ):
        raise Refused("invalid-request", "env must map names without '=' to text")
    return Command(argv=tuple(argv), env=env)
