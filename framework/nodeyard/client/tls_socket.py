"""A TLS socket that one thread may read while another writes, as websockets does.

OpenSSL allows one call at a time on a connection, and Python does not enforce that. Without this
lock, a few commands in a thousand hang as they start.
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
    def _lock(self) -> threading.Lock:
        """SSLSocket runs no __init__, so the lock is made when wrapping first sets the timeout."""
        return threading.Lock()

    def settimeout(self, value: float | None) -> None:
        with self._lock:
            super().settimeout(value)

    def recv(self, buflen: int = 1024, flags: int = 0) -> bytes:
        return self._call_locked(partial(super().recv, buflen, flags))

    def send(self, data: Any, flags: int = 0) -> int:
        return self._call_locked(partial(super().send, data, flags))

    def _call_locked(self, call: Callable[[], T]) -> T:
        """Run `call` under the lock, but wait outside it, so an idle reader blocks no writer."""
        while True:
            waiting = select.poll()
            with self._lock:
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
