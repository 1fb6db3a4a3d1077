"""A shell on a node, in which the server calls the functions of session.sh."""

import asyncio
import os
import secrets
import shlex
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from signal import Signals

from nodeyard.runtime.jobs.scripts import script
from nodeyard.runtime.loop import EngineLoop
from nodeyard.sdk import Command, DriverError, Process, Stream
from nodeyard.sdk.process import exit_status
from nodeyard.util.marks import MarkedStream

COMMAND = Command(argv=("sh", "-s"))

_SILENCE_SECONDS = 30.0
_EXIT_SECONDS = 5.0
# Output is handed to the event loop in pieces of about this size, since each hand-over is costly.
_BATCH_BYTES = 128 << 10

Part = bytes | str
"""Bytes that a function has printed, or the text of a mark."""


class ShellFailed(DriverError):
    """The shell itself ended or did not answer, as opposed to a connection that broke."""


class Shell:
    def __init__(
        self,
        engine: EngineLoop,
        process: Process,
        on_output: Callable[[list[Part]], Awaitable[None]],
        on_over: Callable[[], None],
    ) -> None:
        """`on_output` gets all that a call prints before `done`. While it waits, so does the node.

        `on_over` is called when the job's supervisor has ended.
        """
        self._engine, self._process = engine, process
        self._on_output, self._on_over = on_output, on_over
        self._loop = asyncio.get_running_loop()
        self._token = secrets.token_hex(12)
        self._prologue = f"token={self._token}\n{script('session.sh')}"
        self._reply: asyncio.Future[str] = self._loop.create_future()
        self._heard_at = time.monotonic()
        self._handling: asyncio.Future[None] | None = None
        self._is_closed = False
        self._reader = asyncio.ensure_future(engine.in_thread(self._read))

    async def call(self, *words: object) -> str:
        """Call a function, and return the text of its `done`. Raises DriverError."""
        # With the braces, the shell runs no part of a call that was cut off.
        line, self._prologue = f"{self._prologue}{{ {shlex.join(map(str, words))}; }}\n", ""
        return await self.send(os.fsencode(line))

    async def send(self, data: bytes) -> str:
        """Send raw input, and wait for the next `done`."""
        self._reply, self._heard_at = self._loop.create_future(), time.monotonic()
        self._engine.start_thread(partial(self._write, data))
        # A large input takes its time on a slow link, and nothing is heard meanwhile.
        patience = _SILENCE_SECONDS + len(data) / 20_000
        while True:
            awaited = (self._reply, self._reader)
            await asyncio.wait(awaited, timeout=1, return_when=asyncio.FIRST_COMPLETED)
            if self._reply.done():
                return self._reply.result()
            if self._reader.done():
                raise self._reader.result()
            if not self._handling and time.monotonic() > self._heard_at + patience:
                raise ShellFailed(f"its shell did not answer for {patience:.0f}s")

    def close(self) -> None:
        """End the shell. The job goes on."""
        self._is_closed = True
        if self._handling:
            self._handling.cancel()

        def kill() -> None:
            if not self._reader.done():
                self._engine.start_thread(
                    partial(self._attempt, self._process.signal, Signals.SIGKILL)
                )

        self._engine.start_thread(partial(self._attempt, self._process.close_input))
        self._loop.call_later(_EXIT_SECONDS, kill)

    def _write(self, data: bytes) -> None:
        self._attempt(self._process.write, data)

    def _attempt(self, call: Callable[..., None], *arguments: object) -> None:
        with suppress(Exception):  # the reader reports a broken session
            call(*arguments)

    def _read(self) -> DriverError:
        """Read until the shell ends, on a thread. Return why it ended."""
        streams = {stream: MarkedStream(self._token) for stream in Stream}
        batch: list[Part] = []
        size, complaint = 0, b""
        try:
            for stream, data in self._process.output():
                self._heard_at = time.monotonic()
                for part in () if self._is_closed else streams[stream].feed(data):
                    if stream is Stream.STDOUT:
                        batch.append(part)
                        size += len(part) + 100
                        if size >= _BATCH_BYTES or (isinstance(part, str) and part[:4] == "done"):
                            asyncio.run_coroutine_threadsafe(
                                self._handle(batch), self._loop
                            ).result()
                            batch, size = [], 0
                    elif isinstance(part, str):
                        self._loop.call_soon_threadsafe(self._on_over)
                    else:
                        complaint = (complaint + part)[-500:]
            status = exit_status(self._process)
        except Exception as error:
            self._attempt(self._process.signal, Signals.SIGKILL)
            return DriverError(self._engine.coordinator.factory.redact(str(error)))
        cause = " ".join(complaint.decode(errors="replace").split()) or f"exit status {status}"
        return ShellFailed(f"its shell ended: {cause}")

    async def _handle(self, batch: list[Part]) -> None:
        last = batch[-1]
        reply = last[5:] if isinstance(last, str) and last[:4] == "done" else None
        if output := batch if reply is None else batch[:-1]:
            self._handling = asyncio.ensure_future(self._on_output(output))
            try:
                await asyncio.wait([self._handling])
                if not self._handling.cancelled():
                    self._handling.result()
            finally:
                self._handling, self._heard_at = None, time.monotonic()
        if reply is not None and not self._reply.done():
            self._reply.set_result(reply)
