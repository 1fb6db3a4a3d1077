"""A TLS socket that one thread may read while another writes, as websockets does.

OpenSSL allows one call at a time on a connection, and Python does not see to that. Left so, a few
commands in a thousand hang as they open.
"""

import select
import ssl
import threading
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, TypeVar

T = TypeVar("T")


class SharedSocket(ssl.SSLSocket):
    @cached_property
    def _turn(self) -> threading.Lock:
        """An SSLSocket runs no __init__. Wrapping makes this, since it sets the time-out."""
        return threading.Lock()

    def settimeout(self, value: float | None) -> None:
        with self._turn:
            super().settimeout(value)

    def recv(self, buflen: int = 1024, flags: int = 0) -> bytes:
        return self._in_turn(partial(super().recv, buflen, flags))

    def send(self, data: Any, flags: int = 0) -> int:
        return self._in_turn(partial(super().send, data, flags))

    def _in_turn(self, call: Callable[[], T]) -> T:
        """Never wait with the lock, or a reader with nothing to read would shut the writer out."""
        while True:
            waiting = select.poll()
            with self._turn:
                timeout = self.gettimeout()
                super().settimeout(0)
                try:
                    return call()
                except ssl.SSLWantReadError:
                    waiting.register(self, select.POLLIN)
                except ssl.SSLWantWriteError:
                    waiting.register(self, select.POLLOUT)
                finally:
                    super().settimeout(timeout)
            if not waiting.poll(None if timeout is None else 1000 * timeout):
                raise TimeoutError("timed out")
