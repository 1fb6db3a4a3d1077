"""A TCP connection in the form of a `Process`, for `NodeLauncher.connect`."""

import socket
from collections.abc import Iterator
from contextlib import suppress
from signal import Signals

from nodeyard.sdk.errors import DriverError
from nodeyard.sdk.process import Process, Stream


def connect_tcp(address: str, port: int, timeout: float) -> Process:
    """Connect from the server's own machine, within `timeout` seconds."""
    try:
        return _Connection(socket.create_connection((address, port), timeout))
    except OSError as error:
        cause = error.strerror or error
        raise DriverError(f"cannot connect to {address} port {port}: {cause}") from None


class _Connection(Process):
    def __init__(self, peer: socket.socket) -> None:
        peer.settimeout(None)
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._peer = peer
        self._failure: str | None = None

    def write(self, data: bytes) -> None:
        with suppress(OSError):
            self._peer.sendall(data)

    def close_input(self) -> None:
        with suppress(OSError):
            self._peer.shutdown(socket.SHUT_WR)

    def output(self) -> Iterator[tuple[Stream, bytes]]:
        try:
            while data := self._peer.recv(65536):
                yield Stream.STDOUT, data
        except OSError as error:
            self._failure = error.strerror
        finally:
            self.signal(Signals.SIGKILL)  # a blocked `write` must return
            self._peer.close()

    def wait(self) -> int:
        if self._failure:
            raise DriverError(f"the connection broke: {self._failure}")
        return 0

    def signal(self, signal: Signals) -> None:
        with suppress(OSError):
            self._peer.shutdown(socket.SHUT_RDWR)
