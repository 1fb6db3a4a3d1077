"""uvicorn's HTTP protocol, with limits on connections, header sizes and slow clients."""

import asyncio
from itertools import chain
from typing import Any, cast

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from nodeyard.util import limits

_PROGRESS_BYTES = 64 << 10
_TLS_CLOSE_SECONDS = 0.5

DISCONNECTED, ON_DISCONNECT = "nodeyard.disconnected", "nodeyard.on-disconnect"
"""Keys in a request's scope: a flag set when its client leaves, and a callback for that moment."""


class LimitedProtocol(HttpToolsProtocol):
    """uvicorn times out only idle connections. This also times out slow senders and readers."""

    _received = 0
    _since_progress = 0
    _last_progress: object = None
    _watchdog: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._check_progress()
        if len(self.connections) > limits.CONNECTIONS:
            # If the newcomer were refused, one client could lock all others out.
            others = (each for each in self.connections if isinstance(each, LimitedProtocol))
            idle = (each for each in others if each is not self and each._is_idle())
            next(idle, self).transport.abort()

    def _is_idle(self) -> bool:
        is_done = not self.cycle or self.cycle.response_complete
        return is_done and not self.transport.is_closing()

    def connection_lost(self, exc: Exception | None) -> None:
        if self._watchdog:
            self._watchdog.cancel()
        super().connection_lost(exc)
        if self.cycle:
            scope = cast(dict[str, Any], self.cycle.scope)
            scope[DISCONNECTED] = True
            if ON_DISCONNECT in scope:
                scope[ON_DISCONNECT]()

    def shutdown(self) -> None:
        super().shutdown()
        # Closing waits for the client's TLS close_notify, which an idle client does not send.
        if self.scheme == "https" and self.transport.is_closing():
            self.loop.call_later(_TLS_CLOSE_SECONDS, self.transport.abort)

    def data_received(self, data: bytes) -> None:
        self._received += len(data)
        # The parser limits neither the size of headers nor the number of pipelined requests.
        self._since_progress += len(data)
        self._unset_keepalive_if_required()
        try:
            self._parse(data)
        except httptools.HttpParserError:
            self.send_400_response("Invalid HTTP request received.")
        if self._since_progress > limits.HEAD_BYTES or len(self.pipeline) > limits.PIPELINED:
            self.transport.abort()

    def on_headers_complete(self) -> None:
        self._since_progress = 0
        if len(self.pipeline) > limits.PIPELINED:
            raise ValueError("too many requests were pipelined")
        if len(self.url) + sum(map(len, chain(*self.headers))) > limits.HEAD_BYTES:
            raise ValueError("the request's headers are too large")
        if not self.parser.should_upgrade():
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._since_progress = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        if not self.parser.should_upgrade():
            super().on_message_complete()
            if not self.pipeline:
                # A large body pauses reading, which would hide a disconnect.
                self.flow.resume_reading()

    def _parse(self, data: bytes) -> None:
        while True:
            try:
                self.parser.feed_data(data)
                return
            except httptools.HttpParserUpgrade as upgrade:
                method = self.parser.get_method()
                if method == b"CONNECT":
                    raise httptools.HttpParserError from None
                if self._should_upgrade():
                    self.scope["method"] = method.decode()
                    self.handle_websocket_upgrade()
                    return
                # Java and `curl --http2` offer an upgrade to h2c, which makes the parser skip the
                # body. Parse the request again without that header.
                version = self.parser.get_http_version().encode()
                lines = [b"%s: %s" % each for each in self.headers if each[0] != b"upgrade"]
                head = b"\r\n".join(
                    [b"%s %s HTTP/%s" % (method, self.url, version), *lines, b"", b""]
                )
                data = head + data[upgrade.args[0] :]
                self.parser = httptools.HttpRequestParser(self)
                self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # as uvicorn

    def _check_progress(self) -> None:
        """Close the connection if the client has kept the server waiting since the last check,
        and has made almost no progress.
        """
        if self.transport.get_protocol() is not self:
            return  # the connection was upgraded to a WebSocket
        cycle, unsent = self.cycle, self.transport.get_write_buffer_size()
        awaited = (
            not cycle or cycle.response_complete or (cycle.more_body and not self.flow.read_paused)
        )
        progress = (cycle, self._received // _PROGRESS_BYTES, unsent // _PROGRESS_BYTES)
        if (awaited or unsent) and progress == self._last_progress:
            self.transport.abort()
            return
        self._last_progress = progress if awaited or unsent else None
        self._watchdog = self.loop.call_later(limits.CLIENT_SECONDS, self._check_progress)
