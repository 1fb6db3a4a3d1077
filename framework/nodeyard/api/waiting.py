"""Requests that ask for their reply to be held: only so many, and only while the client stays."""

import asyncio
from contextlib import suppress

from starlette.datastructures import QueryParams
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from nodeyard import limits
from nodeyard.api.problems import problem


class Waiting:
    """It stands behind the guard, which has read any JSON body by now."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._count = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        query = scope["query_string"] if scope["type"] == "http" else b""
        if not query or "wait" not in QueryParams(query):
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
        messages = [await receive()]

        async def replay() -> Message:
            return messages.pop() if messages else {"type": "http.disconnect"}

        async def end_when_gone(patience: asyncio.Timeout) -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            patience.reschedule(0)

        with suppress(TimeoutError):
            async with asyncio.timeout(None) as patience:
                watching = asyncio.create_task(end_when_gone(patience))
                try:
                    await self._app(scope, replay, send)
                finally:
                    watching.cancel()
