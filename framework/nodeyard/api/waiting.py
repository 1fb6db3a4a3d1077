"""Requests that ask for their reply to be held: only so many, and only while the client stays."""

import asyncio
from contextlib import suppress
from functools import partial

from starlette.datastructures import QueryParams
from starlette.types import ASGIApp, Receive, Scope, Send

from nodeyard import limits
from nodeyard.api.connections import GONE, WHEN_GONE
from nodeyard.api.problems import problem


class Waiting:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._count = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        query = scope["query_string"] if scope["type"] == "http" else b""
        if not (query.startswith(b"wait=") or (query and "wait" in QueryParams(query))):
            await self._app(scope, receive, send)
        elif self._count >= limits.WAITING_REQUESTS:
            message = f"the limit of {limits.WAITING_REQUESTS:,} waiting requests is met"
            await problem("unavailable", message)(scope, receive, send)
        else:
            self._count += 1
            try:
                await self._serve_while_there(scope, receive, send)
            finally:
                self._count -= 1

    async def _serve_while_there(self, scope: Scope, receive: Receive, send: Send) -> None:
        """A command that was given is carried out all the same; only the waiting ends."""
        with suppress(TimeoutError):
            async with asyncio.timeout(None) as patience:
                scope[WHEN_GONE] = partial(patience.reschedule, 0)
                try:
                    if scope.get(GONE):
                        patience.reschedule(0)
                    await self._app(scope, receive, send)
                finally:
                    del scope[WHEN_GONE]
