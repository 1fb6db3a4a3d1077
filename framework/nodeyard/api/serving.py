"""The web server under the application."""

import asyncio
import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import uvicorn
from starlette.types import ASGIApp

from nodeyard import limits
from nodeyard.api.connections import Connection


class _HTTPServer(uvicorn.Server):
    def __init__(self, config: uvicorn.Config) -> None:
        super().__init__(config)
        self.stopped = asyncio.Event()

    async def main_loop(self) -> None:
        """Wake each second for the `Date` header, where uvicorn wakes ten times as often."""
        while not self.stopped.is_set():
            await self.on_tick(0)
            with suppress(TimeoutError):
                async with asyncio.timeout(1):
                    await self.stopped.wait()

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # they are ours to handle


def http_server(app: ASGIApp, tls: ssl.SSLContext | None = None) -> _HTTPServer:
    return _HTTPServer(
        uvicorn.Config(
            app,
            http=Connection,
            ssl_context_factory=(lambda *_: tls) if tls else None,
            proxy_headers=False,
            lifespan="off",
            log_config=None,
            access_log=False,
            server_header=False,
            timeout_graceful_shutdown=3,
            # Longer than clients keep idle connections, so that they close first.
            timeout_keep_alive=int(limits.CLIENT_SECONDS),
            ws="websockets-sansio",
            ws_max_size=limits.REQUEST_BYTES,
            # A client that is slow to take a command's output cannot answer pings.
            ws_ping_timeout=None,
            ws_per_message_deflate=False,
        )
    )
