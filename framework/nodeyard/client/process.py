"""A command that runs on a node, as the client's caller sees it."""

import logging
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, Self

from nodeyard.client.command_stream import CommandStream
from nodeyard.wire import exec_channel

log = logging.getLogger("nodeyard.client")


@dataclass(frozen=True, kw_only=True)
class CommandResult:
    status: int
    """The exit status: 128 + N after signal N, and 124 after a time-out."""
    stdout: bytes
    stderr: bytes


class RemoteProcess:
    """A running command, from `Client.start`. Closing it kills the command if it still runs.

    One thread reads `output`. Another may `write`, and any may `signal`. If the connection or the
    server goes away, a durable job goes on, and this object attaches to it again.
    """

    def __init__(
        self, stream: CommandStream, on_notice: Callable[[str], None] | None = None
    ) -> None:
        self._stream = stream
        self._on_notice = on_notice
        self.job: str | None = stream.started.get("job")
        """The id of the command's job."""
        self.durable: bool = stream.started.get("durable", False)
        """Whether the command outlives its connection."""
        self.status: int | None = None
        """The exit status, once `output` has ended."""
        self.stop_reason: str | None = None
        """Why the server stopped the command, if it timed out or was cancelled."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def connected(self) -> bool:
        """False while the client is trying to attach to the job again."""
        return self._stream.is_connected

    def output(self) -> Iterator[tuple[Literal["stdout", "stderr"], bytes]]:
        """Yield output as it comes, until the command ends. Raises APIError if its lease does."""
        try:
            while self.status is None:
                match self._stream.receive():
                    case (stream, bytes(data)):
                        yield "stdout" if stream == "stdout" else "stderr", data
                    case {"type": "notice", "detail": detail}:
                        (self._on_notice or _warn)(detail)
                    case {"state": "cancelled" | "timed-out", "status": status, "reason": reason}:
                        self.status, self.stop_reason = status, reason
                    case {"type": "exit", "status": status}:
                        self.status = status
        except GeneratorExit:  # the caller may read on later
            raise
        except BaseException:
            self._stream.stop_input()
            raise
        self._stream.stop_input()

    def write(self, data: bytes) -> None:
        """Send input. This blocks until the node takes it, so read `output` meanwhile."""
        for start in range(0, len(data), exec_channel.CHUNK_BYTES):
            if not self._stream.write(bytes(data[start : start + exec_channel.CHUNK_BYTES])):
                return

    def close_input(self) -> None:
        self._stream.close_input()

    def signal(self, number: int) -> None:
        self._stream.send({"type": "signal", "signal": signal.Signals(number).name})

    def resize(self, rows: int, columns: int) -> None:
        """Change the size of the command's terminal."""
        self._stream.send({"type": "resize", "rows": rows, "columns": columns})

    def communicate(
        self,
        chunks: Iterable[bytes],
        stdout: Callable[[bytes], object],
        stderr: Callable[[bytes], object],
    ) -> int:
        """Send `chunks` from another thread, pass the output on, and return the exit status."""
        failures: list[Exception] = []

        def feed() -> None:
            try:
                for chunk in chunks:
                    self.write(chunk)
                    if self._stream.is_over:
                        return
            except Exception as error:
                # Kill the command, because an end of file would make partial input look complete.
                failures.append(error)
                self.signal(signal.SIGKILL)
            else:
                self.close_input()

        threading.Thread(target=feed, name="nodeyard-input", daemon=True).start()
        for stream, data in self.output():
            (stdout if stream == "stdout" else stderr)(data)
        if failures:
            raise failures[0]
        assert self.status is not None
        return self.status

    def close(self) -> None:
        self._stream.close(cancel=self.status is None)


def _warn(notice: str) -> None:
    log.warning("%s", notice)
