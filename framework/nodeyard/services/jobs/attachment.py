"""A client that is attached to a command: what it has sent, and what it has been sent."""

import asyncio
from collections import deque
from contextlib import suppress
from signal import Signals
from typing import Any, Protocol

from nodeyard.engine.state.errors import Refused
from nodeyard.sdk import Stream, WindowSize
from nodeyard.services.jobs.request import Received, Size, parse
from nodeyard.wire import exec_channel

_WAITING_SIGNALS = 64
# Many WebSocket clients refuse a message of over 1 MiB.
_LARGEST_MESSAGE = 512 << 10


class Channel(Protocol):
    """The connection to the client. A message is either bytes or a JSON value."""

    async def send(self, message: bytes | dict[str, Any]) -> None:
        """Send a message, or drop it if the client has left."""

    async def receive(self) -> Any:
        """Return the next message. Raise an exception if the client has left."""

    async def finish(self, message: dict[str, Any]) -> None:
        """Send the last message, and wait for the client to close the connection."""


class Cancelled(Refused):
    """The client wants neither the command nor its output any more."""


class Attachment:
    def __init__(self, channel: Channel, received: Received) -> None:
        self.channel = channel
        self.is_started = False
        self.messages = 0
        """How many messages the client has sent."""
        self.received = received.by_stream()
        """How much of each stream the client has acknowledged."""
        self.sent = received.by_stream()
        self.input: deque[bytes | None] = deque()
        """The messages that await their `ack`. None is the end of the input."""
        self.signals: asyncio.Queue[Signals] = asyncio.Queue(_WAITING_SIGNALS)
        self.size: WindowSize | None = None
        self.resized = asyncio.Event()
        self.changed = asyncio.Event()
        """Set when there is new input, or a new acknowledgement."""
        self.outcome: asyncio.Future[dict[str, Any]] = asyncio.get_running_loop().create_future()
        """The last message, or the error that replaces it."""

    def end(self, outcome: dict[str, Any] | Exception) -> None:
        if self.outcome.done():
            return
        if isinstance(outcome, Exception):
            self.outcome.set_exception(outcome)
            self.outcome.exception()  # the session may have ended for another reason
        else:
            self.outcome.set_result(outcome)

    def close(self) -> None:
        """Send nothing more."""
        self.end({})

    async def listen(self) -> None:
        """Take the client's messages. It ends only by raising, as when the client leaves."""
        while True:
            message = await self.channel.receive()
            self.messages, has_room = self.messages + 1, len(self.input) <= exec_channel.WINDOW
            match message:
                case bytes(data) if data[:1] == exec_channel.STDIN and has_room:
                    self.input.append(data[1:])
                case {"type": "eof"} if has_room:
                    self.input.append(None)
                case {"type": "signal", "signal": str(name)} if name in Signals.__members__:
                    with suppress(asyncio.QueueFull):  # the kernel would merge so many, too
                        self.signals.put_nowait(Signals[name])
                case {"type": "cancel"}:
                    raise Cancelled("wrong-state", "its client has cancelled it")
                case {"type": "resize"}:
                    self.size = parse(Size, message).window()
                    self.resized.set()
                case {"type": "received"}:
                    for stream, size in parse(Received, message).by_stream().items():
                        self.received[stream] = min(size, self.sent[stream])
                case _:
                    cause = "the message is unknown, or more input was sent than the window allows"
                    raise Refused("invalid-request", cause)
            self.changed.set()

    async def acknowledge(self, count: int = 1) -> None:
        """Drop the oldest messages of input, since they have been delivered."""
        for _ in range(count):
            if self.input.popleft() is not None:
                await self._send({"type": "ack"})

    async def send_output(self, stream: Stream, offset: int, data: bytes) -> None:
        """Send what the client does not have yet, at its pace."""
        if offset > self.sent[stream]:
            cause = f"the node no longer has the output from byte {self.sent[stream]:,} on"
            self.end(Refused("invalid-request", cause))
        view, prefix = memoryview(data), bytes([stream])
        for start in range(self.sent[stream] - offset, len(data), _LARGEST_MESSAGE):
            if not self.outcome.done():
                piece = view[start : start + _LARGEST_MESSAGE]
                self.sent[stream] += len(piece)
                await self._send(prefix + piece)

    async def send_started(self, **facts: object) -> None:
        self.is_started = True
        await self._send({"type": "started", **facts})

    async def _send(self, message: bytes | dict[str, Any]) -> None:
        """Stop waiting when the attachment ends, since a dead client can block a send for long."""
        if not self.outcome.done():
            sending = asyncio.ensure_future(self.channel.send(message))
            try:
                await asyncio.wait((sending, self.outcome), return_when=asyncio.FIRST_COMPLETED)
            finally:
                sending.cancel()
