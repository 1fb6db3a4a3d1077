"""Middleware that limits the requests with `wait`, and ends each when its client leaves."""

import asyncio
from contextlib import suppress
from functools import partial

from starlette.datastructures import QueryParams
from starlette.types import ASGIApp, Receive, Scope, Send

from nodeyard.api.http.protocol import DISCONNECTED, ON_DISCONNECT
from nodeyard.api.problems import problem
from nodeyard.util import limits


class LongPollLimiter:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._count = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        query = scope["query_string"] if scope["type"] == "http" else b""
        if not (query.startswith(b"wait=") or (query and "wait" in QueryParams(query))):
            await self._app(scope, receive, send)
        elif self._count >= limits.WAITING_REQUESTS:
            message = f"the limit of {limits.WAITING_REQUESTS:,} waiting requests has been reached"
            await problem("unavailable", message)(scope, receive, send)
        else:
            self._count += 1
            try:
                await self._serve_while_connected(scope, receive, send)
            finally:
                self._count -= 1

    async def _serve_while_connected(self, scope: Scope, receive: Receive, send: Send) -> None:
        """A disconnect ends only the waiting. A command that the engine already has still runs."""
        with suppress(TimeoutError):
            async with asyncio.timeout(None) as timeout:
                scope[ON_DISCONNECT] = partial(timeout.reschedule, 0)
                try:
                    if scope.get(DISCONNECTED):
                        timeout.reschedule(0)
                    await self._app(scope, receive, send)
                finally:
                    del scope[ON_DISCONNECT]
