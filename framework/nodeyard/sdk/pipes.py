"""Pipes to the standard streams of a local process, such as `ssh`, that carries a command."""

import fcntl
import os
import select
import selectors
import threading
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager, suppress

from nodeyard.sdk.process import Stream

_USUAL_CAPACITY, _CHUNK = 64 << 10, 256 << 10
# After a command ends, a pipe holds at most this much of its output.
_PIPE_CAPACITY = 1 << 20


class Pipes:
    """The server's ends of three pipes, for building a `Process`. `output` closes them."""

    def __init__(self) -> None:
        self._stdin: int | None = None
        self._outputs: dict[int, Stream] = {}
        self._input_lock = threading.Lock()
        self._over = False

    @contextmanager
    def connect(self) -> Iterator[tuple[int, int, int]]:
        """Yield the descriptors for stdin, stdout and stderr. Start the process in the block."""
        with ExitStack() as theirs, ExitStack() as failing:
            failing.callback(self.close)
            given, self._stdin = os.pipe()
            ends = [given]
            theirs.callback(os.close, given)
            for stream in Stream:
                kept, given = os.pipe()
                self._outputs[kept] = stream
                ends.append(given)
                theirs.callback(os.close, given)
            for descriptor in (self._stdin, *self._outputs):
                os.set_blocking(descriptor, False)
            yield ends[0], ends[1], ends[2]
            failing.pop_all()

    def write(self, data: bytes) -> None:
        rest = memoryview(data)
        with self._input_lock, suppress(BrokenPipeError):
            if self._stdin is None:
                return
            writable = select.poll()
            writable.register(self._stdin, select.POLLOUT)
            while rest and not self._over:
                if writable.poll(100):
                    with suppress(BlockingIOError):
                        rest = rest[os.write(self._stdin, rest) :]

    def close_input(self) -> None:
        with self._input_lock:
            if self._stdin is not None:
                os.close(self._stdin)
                self._stdin = None

    def output(self, ended: int | None = None) -> Generator[tuple[Stream, bytes], None, None]:
        """Yield output until both pipes close, or until the descriptor `ended` is readable.

        Pass `ended` if a child that outlives the command could keep the pipes open for ever.
        """
        try:
            yield from self._read_until(ended)
            for descriptor, stream in self._outputs.items():
                with suppress(BlockingIOError):
                    if rest := os.read(descriptor, _PIPE_CAPACITY):
                        yield stream, rest
        finally:
            self.close()

    def _read_until(self, ended: int | None) -> Iterator[tuple[Stream, bytes]]:
        with selectors.DefaultSelector() as selector:
            for descriptor in (*self._outputs, *([] if ended is None else [ended])):
                selector.register(descriptor, selectors.EVENT_READ)
            while selector.get_map():
                for key, _ in selector.select():
                    if key.fd == ended:
                        return
                    if data := os.read(key.fd, _CHUNK):
                        if len(data) == _USUAL_CAPACITY:
                            _enlarge(key.fd)
                        yield self._outputs[key.fd], data
                    else:
                        selector.unregister(key.fd)

    def close(self) -> None:
        """Close the pipes, if `output` will not be read to its end. It is safe to call again."""
        self._over = True
        self.close_input()
        while self._outputs:
            os.close(self._outputs.popitem()[0])


def _enlarge(pipe: int) -> None:
    """Let a pipe that has filled up hold more. Each user may have only so many large pipes."""
    with suppress(OSError, AttributeError):  # only Linux can
        fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _CHUNK)
