"""Relaying a process that ends with its connection: a plain command, a terminal or a port."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from signal import Signals
from typing import TypeVar

from nodeyard.runtime.jobs.log import Log
from nodeyard.runtime.loop import EngineLoop
from nodeyard.sdk import DriverError, Process, Stream
from nodeyard.sdk.process import exit_status
from nodeyard.services.jobs.attachment import Attachment
from nodeyard.util.tasks import first_of

T = TypeVar("T")

# Ctrl-D ends a line without its newline, and a second one ends the input.
_END_OF_TERMINAL_INPUT = b"\x04\x04"


class Relay:
    """Use it in an `async with` block, after which the process is killed."""

    def __init__(
        self,
        engine: EngineLoop,
        process: Process,
        client: Attachment,
        log: Log | None = None,
        *,
        is_terminal: bool,
    ) -> None:
        self._engine = engine
        self._process = process
        self._client = client
        self._log = log
        self._loop = asyncio.get_running_loop()
        self._is_terminal = is_terminal
        self._is_reading = self._abandoned = False

    async def __aenter__(self) -> None:
        if self._log:
            self._log.note_current()

    async def __aexit__(self, *_: object) -> None:
        self._abandoned = True
        if not self._is_reading:  # a driver frees a process when its output has been read
            self._engine.start_thread(self._discard_output)
        with suppress(DriverError):
            await self.signal(Signals.SIGKILL)

    async def run(self) -> int:
        """Return the exit status."""
        helpers = self._feed_input(), self._pass_signals(), self._pass_sizes()
        return await first_of(self._read(), *helpers)

    async def _read(self) -> int:
        self._is_reading = True
        return await self._in_thread(self._send_output)

    async def signal(self, signal: Signals) -> None:
        await self._in_thread(partial(self._process.signal, signal))

    async def _in_thread(self, work: Callable[[], T]) -> T:
        try:
            return await self._engine.in_thread(work)
        except Exception as error:
            raise DriverError(self._engine.coordinator.factory.redact(str(error))) from None

    def _discard_output(self) -> None:
        with suppress(Exception):
            self._send_output()

    def _send_output(self) -> int:
        """Relay output at the client's pace, on a thread. Drain it even if the client has left."""
        for stream, data in self._process.output():
            if not self._abandoned:
                asyncio.run_coroutine_threadsafe(self._send(stream, data), self._loop).result()
        return exit_status(self._process)

    async def _send(self, stream: Stream, data: bytes) -> None:
        offset = self._client.sent[stream]
        if self._log and not self._abandoned:
            self._log.append(stream, offset, data)
        await self._client.send_output(stream, offset, data)

    async def _feed_input(self) -> None:
        client, is_line_open = self._client, False
        while True:
            while not client.input:
                await client.changed.wait()
                client.changed.clear()
            if (data := client.input[0]) is not None:
                await self._in_thread(partial(self._process.write, data))
                is_line_open = not data.endswith((b"\n", b"\r")) if data else is_line_open
            elif self._is_terminal:
                end = _END_OF_TERMINAL_INPUT[: 1 + is_line_open]
                await self._in_thread(partial(self._process.write, end))
            else:
                await self._in_thread(self._process.close_input)
            await client.acknowledge()

    async def _pass_signals(self) -> None:
        while True:
            await self.signal(await self._client.signals.get())

    async def _pass_sizes(self) -> None:
        """While one size is being sent, later ones replace each other."""
        while await self._client.resized.wait():
            self._client.resized.clear()
            if size := self._client.size:
                await self._in_thread(partial(self._process.resize, size))
