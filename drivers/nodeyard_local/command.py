"""The server's end of a command that a keeper runs. keeper.py describes the protocol."""

import json
import os
import socket
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from signal import Signals

from nodeyard.sdk import DriverError, PipedProcess


class LocalProcess(PipedProcess):
    def __init__(self, keeper: socket.socket, argv: Sequence[str], env: Mapping[str, str]) -> None:
        """Start the command. Takes over the connection to `keeper`."""
        request = json.dumps({"argv": list(argv), "env": dict(env)}).encode()
        with ExitStack() as theirs, ExitStack() as ours:
            ours.enter_context(keeper)
            given, kept = [], []
            for command_end in (0, 1, 1):
                pipe = os.pipe()
                given.append(pipe[command_end])
                kept.append(pipe[1 - command_end])
                theirs.callback(os.close, given[-1])
                ours.callback(os.close, kept[-1])
            socket.send_fds(keeper, [len(request).to_bytes(4)], given)
            keeper.sendall(request)
            ours.pop_all()
        keeper.settimeout(None)
        self._keeper = keeper
        super().__init__(stdin=kept[0], stdout=kept[1], stderr=kept[2], ended=keeper.fileno())

    def wait(self) -> int:
        with self._keeper, suppress(ConnectionError):
            if status := self._keeper.recv(1):
                return status[0]
        raise DriverError("the node ended while the command ran")

    def signal(self, signal: Signals) -> None:
        with suppress(OSError):
            self._keeper.send(bytes([signal]), socket.MSG_DONTWAIT)
