"""The server's side of a command that a node's keeper process runs. See keeper.py."""

import json
import socket
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from signal import Signals

from nodeyard.sdk import DriverError, Pipes, Process, Stream, WindowSize
from nodeyard_local.terminal import Terminal


class LocalProcess(Process):
    def __init__(
        self,
        keeper: socket.socket,
        argv: Sequence[str],
        env: Mapping[str, str],
        pipes: Pipes | Terminal,
    ) -> None:
        """Start the command. Takes over the connection to `keeper`."""
        request = json.dumps({"argv": list(argv), "env": dict(env)}).encode()
        self._pipes = pipes
        with ExitStack() as failing:
            self._keeper = failing.enter_context(keeper)
            with self._pipes.connect() as streams:
                socket.send_fds(keeper, [len(request).to_bytes(4)], streams)
                keeper.sendall(request)
            failing.pop_all()
        keeper.settimeout(None)

    def write(self, data: bytes) -> None:
        self._pipes.write(data)

    def close_input(self) -> None:
        self._pipes.close_input()

    def output(self) -> Iterator[tuple[Stream, bytes]]:
        return self._pipes.output(ended=self._keeper.fileno())

    def wait(self) -> int:
        with self._keeper, suppress(ConnectionError):
            if status := self._keeper.recv(1):
                return status[0]
        raise DriverError("the node ended while the command ran")

    def resize(self, size: WindowSize) -> None:
        if isinstance(self._pipes, Terminal):
            self._pipes.resize(size)

    def signal(self, signal: Signals) -> None:
        with suppress(OSError):
            self._keeper.send(bytes([signal]), socket.MSG_DONTWAIT)
