"""One exec or portforward session: a WebSocket whose messages begin with a stream's number.

The `kubernetes` library's client is not used, because it connects with no time-out, buffers without
limit, and patches a client that other threads share. Each channel has an event loop on its own
thread, because one TLS connection cannot be read and written from two threads.
"""

import asyncio
import threading
from collections.abc import Coroutine, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any, TypeVar
from urllib.parse import urlencode

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException
from websockets.typing import Subprotocol

from nodeyard.sdk import Unsupported
from nodeyard_kubernetes.api import Session
from nodeyard_kubernetes.errors import error_for
from nodeyard_kubernetes.options import CONTAINER

T = TypeVar("T")

STDIN, STDOUT, STDERR, STATUS, RESIZE, CLOSE = 0, 1, 2, 3, 4, 255

# Only v5 can close a command's input. v4 is offered so that an old server gets a clear error.
_V5, _V4 = Subprotocol("v5.channel.k8s.io"), Subprotocol("v4.channel.k8s.io")


def open_exec(
    session: Session, pod: str, argv: Sequence[str], timeout: float, *, tty: bool = False
) -> "Channel":
    streams = dict.fromkeys(("stdin", "stdout", "tty" if tty else "stderr"), "true")
    query = urlencode({"container": CONTAINER, "command": argv} | streams, doseq=True)
    return Channel(session, f"{pod}/exec?{query}", [_V5, _V4], timeout)


def open_port(session: Session, pod: str, port: int, timeout: float) -> "Channel":
    return Channel(session, f"{pod}/portforward?ports={port}", [_V4], timeout)


class Channel:
    """A thread-safe connection. Once it is closed, it sends and receives nothing."""

    def __init__(
        self, session: Session, path: str, protocols: Sequence[Subprotocol], timeout: float
    ) -> None:
        self._lock = threading.Lock()
        self._closed = False
        self._socket: ClientConnection | None = None
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._serve, name="kubernetes-exec", daemon=True).start()
        try:
            self._run(self._open(session, path, protocols, timeout))
        except BaseException:
            self.close()
            raise

    def send(self, stream: int, data: bytes) -> None:
        """Block until the server takes it."""
        assert self._socket
        self._run(self._socket.send(bytes([stream]) + data))

    def receive(self) -> tuple[int, bytes] | None:
        """Return the next stream and its data, or None at the end."""
        assert self._socket
        while (message := self._run(self._socket.recv(decode=False))) is not None:
            if len(message) > 1:
                return message[0], message[1:]
        return None

    def close(self) -> None:
        with self._lock:
            if not self._closed:
                self._closed = True
                self._loop.call_soon_threadsafe(self._loop.stop)

    async def _open(
        self, session: Session, path: str, protocols: Sequence[Subprotocol], timeout: float
    ) -> None:
        transport = session.transport
        tls: dict[str, Any] = {}
        if transport.server.startswith("https:"):
            tls["ssl"] = transport.tls
            if transport.server_name:
                tls["server_hostname"] = transport.server_name
        if transport.proxy_tls:
            tls["proxy_ssl"] = transport.proxy_tls
        try:
            self._socket = await connect(
                f"ws{transport.server.removeprefix('http')}{path}",
                additional_headers=session.headers(),
                user_agent_header="nodeyard",
                subprotocols=protocols,
                proxy=transport.proxy.python_url() if transport.proxy else None,
                compression=None,
                open_timeout=timeout,
                close_timeout=1,
                # Pings keep load balancers connected, but a slow reader can delay the replies.
                ping_timeout=None,
                **tls,
            )
        except InvalidStatus as error:
            answer = error.response
            retry_after = answer.headers.get("Retry-After")
            raise error_for(answer.status_code, bytes(answer.body), retry_after) from None
        except (OSError, WebSocketException) as error:
            raise transport.failure(error) from None
        if self._socket.subprotocol != protocols[0]:
            raise Unsupported("running commands needs Kubernetes 1.30 or later")

    def _run(self, work: Coroutine[Any, Any, T]) -> T | None:
        with self._lock:
            if self._closed:
                work.close()
                return None
            future = asyncio.run_coroutine_threadsafe(work, self._loop)
        with suppress(ConnectionClosed, CancelledError):
            return future.result()
        return None

    def _serve(self) -> None:
        # On leaving, the runner cancels the calls that still wait.
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            self._loop.run_forever()
            runner.run(self._hang_up())

    async def _hang_up(self) -> None:
        if self._socket:
            await self._socket.close()
