"""Running a command on a node, for a client at the other end of a WebSocket."""

import asyncio
import json
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from signal import Signals
from typing import Any

from starlette.websockets import WebSocket, WebSocketDisconnect

from nodeyard import channel, limits
from nodeyard.engine import access
from nodeyard.engine.callers import Caller
from nodeyard.engine.errors import Refused
from nodeyard.engine.state import State
from nodeyard.model.codec import key_for
from nodeyard.model.records import Lease, Node, Token
from nodeyard.runtime.coordinator import Unavailable
from nodeyard.runtime.service import Service
from nodeyard.sdk import Command, DriverError, Process
from nodeyard.text import quote

_REQUEST_SECONDS = 30.0


class Commands:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._running = 0

    async def serve(self, socket: WebSocket, node_id: str, caller: Caller) -> None:
        await socket.accept()
        self._running += 1
        try:
            # Starlette raises RuntimeError for a socket that has closed.
            with suppress(WebSocketDisconnect, RuntimeError):
                await socket.send_json(await self._outcome(socket, node_id, caller))
                await _await_hang_up(socket)
        finally:
            self._running -= 1

    async def _outcome(self, socket: WebSocket, node_id: str, caller: Caller) -> dict[str, Any]:
        try:
            return {"type": "exit", "status": await self._run(socket, node_id, caller)}
        except Refused as refusal:
            return _error(refusal.code, refusal)
        except DriverError as error:
            return _error("provider-failed", error)
        except Unavailable as error:
            return _error("unavailable", error)

    async def _run(self, socket: WebSocket, node_id: str, caller: Caller) -> int:
        service = self._service
        if self._running > limits.RUNNING_COMMANDS:
            most = f"{limits.RUNNING_COMMANDS:,}"
            raise Refused("too-many-commands", f"the limit of {most} running commands is met")
        try:
            command = _parse_command(await asyncio.wait_for(_receive(socket), _REQUEST_SECONDS))
        except TimeoutError:
            raise Refused("invalid-request", "no command was sent") from None
        # Its words are not recorded, since they may hold secrets.
        ticket = await service.command(
            lambda state: access.admit(state, node_id, caller, "run a command")
        )
        backend = service.coordinator.backends[ticket.provider]
        process = await service.for_a_holder(backend, backend.execute, ticket.instance, command)
        return await _Session(service, socket, process, ticket).run()


class _Session:
    def __init__(
        self, service: Service, socket: WebSocket, process: Process, ticket: access.Ticket
    ) -> None:
        self._service = service
        self._socket = socket
        self._process = process
        self._ticket = ticket
        self._loop = asyncio.get_running_loop()
        self._input: asyncio.Queue[bytes | None] = asyncio.Queue(channel.WINDOW + 1)
        self._abandoned = False

    async def run(self) -> int:
        """Return the exit status. Whatever else ends the session also kills the command."""
        with suppress(WebSocketDisconnect, RuntimeError):
            await self._socket.send_json({"type": "started"})
        ticket = self._ticket
        output = asyncio.create_task(self._in_thread(self._send_output))
        tasks: list[asyncio.Task[Any]] = [
            output,
            asyncio.create_task(self._listen()),
            asyncio.create_task(self._feed_input()),
            asyncio.create_task(self._await_end(key_for(Node, ticket.node))),
            asyncio.create_task(self._await_end(key_for(Lease, ticket.lease or ""))),
            asyncio.create_task(self._await_end(key_for(Token, ticket.caller.name))),
        ]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            failures = [failure for task in done if (failure := task.exception())]
            # A command that died with its node has no status of its own.
            if self._service.coordinator.available:
                self._refuse_if_ended(self._service.state)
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
            return await self._service.in_thread(work)
        except Exception as error:
            raise DriverError(self._service.coordinator.assembler.redact(str(error))) from None

    def _refuse_if_ended(self, state: State) -> bool:
        if cause := access.why_ended(state, self._ticket):
            raise Refused("lease-ended", f"the command was ended: {cause}")
        return False

    async def _await_end(self, topic: str) -> None:
        service, caller = self._service, self._ticket.caller
        left = caller.expires_at and caller.expires_at - service.coordinator.clock.time()
        await service.wait_until(topic, self._refuse_if_ended, left)
        if service.stopping:
            raise Unavailable("the server is stopping")
        raise Refused("unauthorized", f"the command was ended: token {caller.name} has expired")

    def _send_output(self) -> int:
        """Runs in a thread, at the client's pace. It reads on to the end even if nobody listens."""
        for stream, data in self._process.output():
            for start in range(0, len(data), channel.CHUNK_BYTES):
                if not self._abandoned:
                    message = bytes([stream]) + data[start : start + channel.CHUNK_BYTES]
                    asyncio.run_coroutine_threadsafe(self._send(message), self._loop).result()
        if not isinstance(status := self._process.wait(), int) or not 0 <= status <= 255:
            raise TypeError(f"the driver gave {quote(status)} as the exit status")
        return status

    async def _send(self, message: bytes) -> None:
        with suppress(WebSocketDisconnect, RuntimeError):
            await self._socket.send_bytes(message)

    async def _listen(self) -> None:
        while True:
            match await _receive(self._socket):
                case bytes(data) if data[:1] == channel.STDIN and not self._input.full():
                    self._input.put_nowait(data[1:])
                case {"type": "eof"} if not self._input.full():
                    self._input.put_nowait(None)
                case {"type": "signal", "signal": str(name)} if name in Signals.__members__:
                    await self._in_thread(partial(self._process.signal, Signals[name]))
                case _:
                    raise Refused("invalid-request", "an unknown message, or input past the window")

    async def _feed_input(self) -> None:
        while True:
            if (data := await self._input.get()) is None:
                await self._in_thread(self._process.close_input)
            else:
                await self._in_thread(partial(self._process.write, data))
                await self._socket.send_json({"type": "ack"})


def _error(code: str, error: Exception) -> dict[str, Any]:
    return {"type": "error", "code": code, "detail": str(error)}


async def _await_hang_up(socket: WebSocket) -> None:
    """Let the client close. If we did, its next write would fail, and lose what it has not read."""
    try:
        async with asyncio.timeout(limits.WAIT_SECONDS):
            while (await socket.receive())["type"] != "websocket.disconnect":
                pass
    except TimeoutError:
        await socket.close()


async def _receive(socket: WebSocket) -> Any:
    """Return the bytes of a binary message, or the JSON of a text one."""
    message = await socket.receive()
    if message["type"] == "websocket.disconnect":
        raise WebSocketDisconnect(message["code"])
    if message.get("text") is None:
        return message["bytes"]
    try:
        return json.loads(message["text"])
    except (ValueError, RecursionError):
        raise Refused("malformed-json", "a text message must be JSON") from None


def _parse_command(request: Any) -> Command:
    # By hand, since arguments need not be valid Unicode and pydantic insists that they are.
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
