"""Non-blocking output: writes go to a bounded buffer, which a thread flushes.

logging's QueueHandler is not enough. It does not capture `print`, it limits records rather than
bytes, and its listener cannot be stopped while a write hangs.
"""

import atexit
import io
import os
import select
import threading
from collections.abc import Callable
from typing import Any, TextIO

BUFFER_BYTES = 8 << 20
_RETRY_SECONDS = 1.0
_EXIT_SECONDS = 2.0


def queued(stream: TextIO, loss_notice: Callable[[int], str]) -> TextIO:
    """Return a stream to use in place of `stream` for the rest of the process's life."""
    raw = QueuedWriter(stream.fileno(), loss_notice)
    text = io.TextIOWrapper(raw, stream.encoding, "backslashreplace", line_buffering=True)
    atexit.register(raw.drain, _EXIT_SECONDS)
    atexit.register(text.flush)  # the last to be registered runs first
    return text


class QueuedWriter(io.RawIOBase):
    """While the buffer is full, lines are dropped. A `loss_notice` later takes their place."""

    def __init__(
        self, descriptor: int, loss_notice: Callable[[int], str], capacity: int = BUFFER_BYTES
    ) -> None:
        self.name = self._descriptor = descriptor
        self._loss_notice = loss_notice
        self._capacity = capacity
        self._changed = threading.Condition()
        self._buffer = bytearray()
        self._lost = 0
        self._writing = self._failing = False
        threading.Thread(target=self._run, name="output", daemon=True).start()

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._descriptor

    def write(self, data: Any) -> int:
        with self._changed:
            if len(self._buffer) < self._capacity:
                self._buffer += data
            else:
                self._lost += bytes(data).count(b"\n")
            self._failing = False  # makes the thread retry at once
            self._changed.notify_all()
        return len(data)

    def drain(self, seconds: float) -> None:
        """Wait until all is written, writing fails, or the time is up."""
        with self._changed:
            self._changed.wait_for(
                lambda: self._failing or not (self._buffer or self._writing), seconds
            )

    def _run(self) -> None:
        while True:
            with self._changed:
                self._writing = False
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._buffer)
                data, self._buffer = self._buffer, bytearray()
                lost, self._lost = self._lost, 0
                self._writing = True
            if lost:
                data += f"{self._loss_notice(lost)}\n".encode()
            self._write_all(data)

    def _write_all(self, data: bytearray) -> None:
        # Bypass Python's stream: a hung write would hold its lock, which is needed at exit.
        while data:
            try:
                del data[: os.write(self._descriptor, data)]
            except BlockingIOError:
                select.select([], [self._descriptor], [])
            except OSError:  # retry, since a full disk can be cleared and a named pipe reopened
                with self._changed:
                    self._failing = True
                    self._changed.notify_all()
                    self._changed.wait_for(lambda: not self._failing, _RETRY_SECONDS)
                    self._failing = False
