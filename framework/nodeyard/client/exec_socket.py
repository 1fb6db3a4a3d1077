"""One WebSocket to a command on a node."""

import json
import socket
from contextlib import ExitStack, suppress
from typing import Any

from nodeyard.client.errors import ReplyLost
from nodeyard.client.transport import Transport, segment
from nodeyard.client.trust import refuse_if_tls
from nodeyard.client.urls import proxy_for
from nodeyard.wire import exec_channel

_OPEN_SECONDS = 10.0


class ExecSocket:
    def __init__(self, transport: Transport, url: str, node_id: str) -> None:
        """Connect, or raise Unreachable or APIError."""
        # Imported here, so that commands which only make requests start sooner.
        from websockets.exceptions import InvalidStatus, WebSocketException
        from websockets.sync.client import connect

        self._errors = (OSError, WebSocketException)
        self._opened = ExitStack()
        proxy, trust = proxy_for(url), transport.trust
        try:
            self._socket = self._opened.enter_context(
                connect(
                    f"ws{url.removeprefix('http')}/v1/nodes/{segment(node_id)}/exec",
                    additional_headers=transport.headers,
                    ssl=trust.context if url.startswith("https:") else None,
                    proxy=f"http://{proxy.netloc}" if proxy else None,
                    compression=None,
                    open_timeout=_OPEN_SECONDS,
                    # Pongs queue behind unread output, so a slow reader must not time out.
                    ping_timeout=None,
                    close_timeout=1,
                )
            )
        except self._errors as error:
            if isinstance(error, InvalidStatus):
                answer = error.response
                transport.record_response(url, answer.status_code, bytes(answer.body))
            if not proxy and not isinstance(error, TimeoutError):
                refuse_if_tls(url)
            raise trust.failure(url, error, proxied=bool(proxy)) from None
        self._socket.recv_bufsize = exec_channel.CHUNK_BYTES
        transport.record_response(url)

    def send(self, message: bytes | dict[str, Any]) -> bool:
        """Return False if the connection is broken."""
        try:
            self._socket.send(message if isinstance(message, bytes) else json.dumps(message))
        except self._errors:
            return False
        return True

    def receive(self, timeout: float | None) -> Any:
        """Return bytes or a JSON value. Raises ReplyLost if the connection is broken or silent."""
        try:
            message = self._socket.recv(timeout)
        except self._errors:
            raise ReplyLost("the server went away while the command ran") from None
        return message if isinstance(message, bytes) else json.loads(message)

    def abort(self) -> None:
        """Close at once, which also frees a thread that is blocked in `send`."""
        with suppress(OSError):
            socket.socket.shutdown(self._socket.socket, socket.SHUT_RDWR)
        self.close()

    def close(self) -> None:
        self._opened.close()
