"""A command that runs on a node."""

import enum
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from signal import Signals
from typing import final

_KEPT_BYTES = 1 << 20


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

    @final
    def collect(self, timeout: float) -> tuple[int, bytes, bytes]:
        """Give no input, and return the status and the last MiB each of stdout and stderr.

        After `timeout` seconds it kills the command and raises TimeoutError.
        """
        late, kept = threading.Event(), {stream: bytearray() for stream in Stream}

        def kill() -> None:
            late.set()
            self.signal(Signals.SIGKILL)

        timer = threading.Timer(timeout, kill)
        timer.daemon = True
        timer.start()
        try:
            self.close_input()
            for stream, data in self.output():
                kept[stream] += data
                del kept[stream][:-_KEPT_BYTES]
            status = self.wait()
        finally:
            timer.cancel()
        if late.is_set():
            raise TimeoutError(f"the command did not end within {timeout:.3g}s")
        return status, bytes(kept[Stream.STDOUT]), bytes(kept[Stream.STDERR])
