"""Bounding what connections cost: how many there are, and how long a client may dawdle."""

import asyncio
from itertools import chain
from typing import Any, cast

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from nodeyard import limits

_PROGRESS_BYTES = 64 << 10
_FAREWELL_SECONDS = 0.5

GONE, WHEN_GONE = "nodeyard.gone", "nodeyard.when-gone"
"""Keys of a request's scope: that its client has left, and what to call when it does."""


class Connection(HttpToolsProtocol):
    """uvicorn times idle connections only: not a request that trickles, nor a reply left unread."""

    _received = 0
    _since_progress = 0
    _mark: object = None
    _watchdog: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        if len(self.connections) > limits.CONNECTIONS:
            transport.abort()
        else:
            self._look()

    def connection_lost(self, exc: Exception | None) -> None:
        if self._watchdog:
            self._watchdog.cancel()
        super().connection_lost(exc)
        if self.cycle:
            scope = cast(dict[str, Any], self.cycle.scope)
            scope[GONE] = True
            if WHEN_GONE in scope:
                scope[WHEN_GONE]()

    def shutdown(self) -> None:
        super().shutdown()
        # Closing waits for TLS's last word, which an idle client is not there to say.
        if self.scheme == "https" and self.transport.is_closing():
            self.loop.call_later(_FAREWELL_SECONDS, self.transport.abort)

    def data_received(self, data: bytes) -> None:
        self._received += len(data)
        # The parser itself bounds neither headers nor requests that are sent ahead.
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
            raise ValueError("too many requests were sent ahead")
        if len(self.url) + sum(map(len, chain(*self.headers))) > limits.HEAD_BYTES:
            raise ValueError("the head is too large")
        if not self.parser.should_upgrade():
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._since_progress = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        if not self.parser.should_upgrade():
            super().on_message_complete()
            if not self.pipeline:
                self.flow.resume_reading()  # a large body pauses it, and we would miss the close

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
                # Java and `curl --http2` offer h2c, and the parser then skips their bodies.
                version = self.parser.get_http_version().encode()
                lines = [b"%s: %s" % each for each in self.headers if each[0] != b"upgrade"]
                head = b"\r\n".join(
                    [b"%s %s HTTP/%s" % (method, self.url, version), *lines, b"", b""]
                )
                data = head + data[upgrade.args[0] :]
                self.parser = httptools.HttpRequestParser(self)
                self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # as uvicorn

    def _look(self) -> None:
        """Drop a client whose turn it was at the last look too, and that has hardly got on."""
        if self.transport.get_protocol() is not self:
            return  # it is a command's WebSocket now
        cycle, unsent = self.cycle, self.transport.get_write_buffer_size()
        owed = (
            not cycle or cycle.response_complete or (cycle.more_body and not self.flow.read_paused)
        )
        mark = (cycle, self._received // _PROGRESS_BYTES, unsent // _PROGRESS_BYTES)
        if (owed or unsent) and mark == self._mark:
            self.transport.abort()
            return
        self._mark = mark if owed or unsent else None
        self._watchdog = self.loop.call_later(limits.CLIENT_SECONDS, self._look)
