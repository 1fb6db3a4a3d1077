"""A pseudo-terminal for a local command. It takes the place of the SDK's `Pipes`."""

import os
import select
import termios
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from nodeyard.sdk import Stream, WindowSize


class Terminal:
    def __init__(self, size: WindowSize) -> None:
        self._size = size
        self._master: int | None = None
        self._lock = threading.Lock()
        """Keeps the descriptor from being closed, and so reused, while another thread has it."""

    @contextmanager
    def connect(self) -> Iterator[tuple[int, int, int]]:
        self._master, slave = os.openpty()
        try:
            os.set_blocking(self._master, False)
            self.resize(self._size)
            yield slave, slave, slave
        except BaseException:
            self._close()
            raise
        finally:
            os.close(slave)

    def resize(self, size: WindowSize) -> None:
        with self._lock:
            if self._master is not None:
                termios.tcsetwinsize(self._master, (size.rows, size.columns))

    def write(self, data: bytes) -> None:
        while data:
            with self._lock:
                if self._master is None:
                    return
                try:
                    data = data[os.write(self._master, data) :]
                except BlockingIOError:
                    _poll({self._master: select.POLLOUT}, 0.05)
                except OSError:
                    return

    def close_input(self) -> None:
        """A terminal has no end of input. Closing it would hang up on the command."""

    def output(self, ended: int) -> Iterator[tuple[Stream, bytes]]:
        """Yield output until the descriptor `ended` is readable, or nothing has the terminal."""
        assert self._master is not None
        waiting = dict.fromkeys((self._master, ended), select.POLLIN)
        try:
            # Linux raises EIO once the other end is closed.
            with suppress(OSError):
                while ended not in _poll(waiting, None):
                    with suppress(BlockingIOError):
                        yield Stream.STDOUT, os.read(self._master, 65536)
                # A leftover child may write for ever, and the terminal holds less than this.
                for _ in range(32):
                    yield Stream.STDOUT, os.read(self._master, 65536)
            _poll({ended: select.POLLIN}, None)
        finally:
            self._close()

    def _close(self) -> None:
        with self._lock:
            if self._master is not None:
                os.close(self._master)
                self._master = None


def _poll(events: dict[int, int], seconds: float | None) -> list[int]:
    poll = select.poll()
    for descriptor, event in events.items():
        poll.register(descriptor, event)
    return [descriptor for descriptor, _ in poll.poll(seconds and seconds * 1000)]
