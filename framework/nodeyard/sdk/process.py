"""A command that runs on a node."""

import enum
import os
import select
import selectors
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from signal import Signals

_CHUNK = 65536
# After a command ends, a pipe holds at most this much of its output.
_PIPE_CAPACITY = 1 << 20


@dataclass(frozen=True, kw_only=True, slots=True)
class Command:
    """A program and its arguments, which no shell may interpret."""

    argv: tuple[str, ...]
    env: Mapping[str, str] = field(default_factory=dict)


class Stream(enum.IntEnum):
    STDOUT = 1
    STDERR = 2


class Process(ABC):
    """A running command. One thread writes, one reads then waits, and any may signal."""

    @abstractmethod
    def write(self, data: bytes) -> None:
        """Send input, blocking until it is taken. Input that nobody reads any more is dropped."""

    @abstractmethod
    def close_input(self) -> None:
        """End the input. Repeatable."""

    @abstractmethod
    def output(self) -> Iterator[tuple[Stream, bytes]]:
        """Yield output as it comes, until the command ends."""

    @abstractmethod
    def wait(self) -> int:
        """Return the exit status once `output` has ended: 128 + N after signal N."""

    @abstractmethod
    def signal(self, signal: Signals) -> None:
        """Send a signal. SIGKILL must make `output` end. Does nothing after the end."""


class PipedProcess(Process):
    """A `Process` behind three pipes on this machine. Subclasses add `wait` and `signal`.

    It takes over the three descriptors. `ended` is one more, which stays the subclass's and
    turns readable when the command ends: a child left behind may keep the pipes open for ever.
    """

    def __init__(self, *, stdin: int, stdout: int, stderr: int, ended: int) -> None:
        self._stdin: int | None = stdin
        self._outputs = {stdout: Stream.STDOUT, stderr: Stream.STDERR}
        self._ended = ended
        self._input_lock = threading.Lock()
        self._over = False
        for descriptor in (stdin, stdout, stderr):
            os.set_blocking(descriptor, False)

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

    def output(self) -> Iterator[tuple[Stream, bytes]]:
        try:
            yield from self._read_until_ended()
            for descriptor, stream in self._outputs.items():
                with suppress(BlockingIOError):
                    rest = os.read(descriptor, _PIPE_CAPACITY)
                    for start in range(0, len(rest), _CHUNK):
                        yield stream, rest[start : start + _CHUNK]
        finally:
            self._over = True
            self.close_input()
            for descriptor in self._outputs:
                os.close(descriptor)

    def _read_until_ended(self) -> Iterator[tuple[Stream, bytes]]:
        with selectors.DefaultSelector() as selector:
            for descriptor in (*self._outputs, self._ended):
                selector.register(descriptor, selectors.EVENT_READ)
            while True:
                for key, _ in selector.select():
                    if key.fd == self._ended:
                        return
                    if data := os.read(key.fd, _CHUNK):
                        yield self._outputs[key.fd], data
                    else:
                        selector.unregister(key.fd)
