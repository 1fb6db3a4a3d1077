"""A command that runs on a node."""

import enum
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from signal import Signals
from typing import final

from nodeyard.sdk.errors import DriverError
from nodeyard.sdk.field_docs import with_field_docs

_KEPT_BYTES = 1 << 20


@with_field_docs
@dataclass(frozen=True, kw_only=True, slots=True)
class Command:
    """A program and its arguments, which no shell may interpret."""

    argv: tuple[str, ...]
    """The program, and then its arguments."""
    env: Mapping[str, str] = field(default_factory=dict)
    """The variables to add to its environment."""


@with_field_docs
@dataclass(frozen=True, kw_only=True, slots=True)
class WindowSize:
    """The size of a terminal, in characters."""

    rows: int
    """Its height."""
    columns: int
    """Its width."""


class Stream(enum.IntEnum):
    STDOUT = 1
    STDERR = 2


class Process(ABC):
    """A running command. One thread writes, another reads and then waits, and any may signal."""

    @abstractmethod
    def write(self, data: bytes) -> None:
        """Send input, blocking until it is accepted. Drop it if the command no longer reads."""

    @abstractmethod
    def close_input(self) -> None:
        """Close the command's standard input. It must be safe to call again."""

    @abstractmethod
    def output(self) -> Iterator[tuple[Stream, bytes]]:
        """Yield output as it comes, until the command ends."""

    @abstractmethod
    def wait(self) -> int:
        """Return the exit status, or 128 + N after signal N. Called once `output` has ended.

        Raise DriverError unless the node itself reported how the command ended. A closed
        connection, or the status of a program such as `ssh`, says nothing about the command.
        """

    @abstractmethod
    def signal(self, signal: Signals) -> None:
        """Send a signal, unless the command has ended. SIGKILL must make `output` end."""

    def resize(self, size: WindowSize) -> None:  # noqa: B027
        """Change the size of the command's terminal. Only called after `open_terminal`."""

    @final
    def collect(self, timeout: float) -> tuple[int, bytes, bytes]:
        """Close the input, and return the status and the last MiB of stdout and of stderr.

        After `timeout` seconds it kills the command and raises TimeoutError.
        """
        kept = {stream: bytearray() for stream in Stream}
        with watchdog(timeout, lambda: self.signal(Signals.SIGKILL)) as late:
            try:
                self.close_input()
                for stream, data in self.output():
                    kept[stream] += data
                    del kept[stream][:-_KEPT_BYTES]
                status = exit_status(self)
            except DriverError:
                if not late.is_set():
                    raise
        if late.is_set():
            raise TimeoutError(f"the command did not end within {timeout:.3g}s")
        return status, bytes(kept[Stream.STDOUT]), bytes(kept[Stream.STDERR])


@contextmanager
def watchdog(seconds: float, action: Callable[[], None]) -> Iterator[threading.Event]:
    """If the block lasts over `seconds`, set the yielded event and then call `action`."""
    expired = threading.Event()

    def expire() -> None:
        expired.set()
        action()

    timer = threading.Timer(seconds, expire)
    timer.daemon = True
    timer.start()
    try:
        yield expired
    finally:
        timer.cancel()


def exit_status(process: Process) -> int:
    """Wait for a process. An invalid status raises, so that None cannot pass for success."""
    status = process.wait()
    if isinstance(status, bool) or not isinstance(status, int) or not 0 <= status <= 255:
        raise DriverError(f"the driver gave {status!r:.60} as the exit status")
    return status
