"""A TCP connection to a pod's own `localhost`, through the API server's `portforward`."""

import threading
from collections.abc import Iterator
from contextlib import closing
from signal import Signals

from nodeyard.sdk import DriverError, Process, Stream
from nodeyard_kubernetes.channel import Channel

_DATA, _ERROR = 0, 1
# Each stream begins with the port's number.
_PREFIX_BYTES = 2
_CHUNK = 32768
# The protocol cannot close one direction. So after the end of the input, silence closes both.
_LINGER_SECONDS = 30.0


class PortForward(Process):
    def __init__(self, channel: Channel, port: int) -> None:
        self._channel = channel
        self._port = port
        self._failure = b""
        self._has_spoken = self._is_delivering = False
        self._input_open = True

    def write(self, data: bytes) -> None:
        for start in range(0, len(data), _CHUNK):
            self._channel.send(_DATA, data[start : start + _CHUNK])

    def close_input(self) -> None:
        if self._input_open:
            self._input_open, self._has_spoken = False, True
            self._close_if_silent()

    def output(self) -> Iterator[tuple[Stream, bytes]]:
        to_skip = dict.fromkeys((_DATA, _ERROR), _PREFIX_BYTES)
        with closing(self._channel):
            while message := self._channel.receive():
                number, data = message
                data, to_skip[number] = data[to_skip[number] :], 0
                if number == _ERROR:
                    self._failure += data
                elif data:
                    self._is_delivering = True
                    yield Stream.STDOUT, data
                    self._has_spoken, self._is_delivering = True, False

    def wait(self) -> int:
        cause = self._failure.decode(errors="replace")
        if "connection refused" in cause:
            raise DriverError(f"cannot connect to port {self._port}: Connection refused")
        if cause:
            raise DriverError(f"the connection to port {self._port} failed: {cause}")
        return 0

    def signal(self, signal: Signals) -> None:
        self._channel.close()

    def _close_if_silent(self) -> None:
        if not (self._has_spoken or self._is_delivering):
            self._channel.close()
            return
        self._has_spoken = False
        timer = threading.Timer(_LINGER_SECONDS, self._close_if_silent)
        timer.daemon = True
        timer.start()
