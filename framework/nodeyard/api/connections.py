"""Bounding what connections cost: how many there are, and how long a client may dawdle."""

import asyncio
from typing import Any, cast

from uvicorn.protocols.http.h11_impl import H11Protocol

from nodeyard import limits

_PROGRESS_BYTES = 64 << 10

GONE, WHEN_GONE = "nodeyard.gone", "nodeyard.when-gone"
"""Keys of a request's scope: that its client has left, and what to call when it does."""


class Connection(H11Protocol):
    """uvicorn times idle connections only: not a request that trickles, nor a reply left unread."""

    _received = 0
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

    def data_received(self, data: bytes) -> None:
        self._received += len(data)
        super().data_received(data)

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
