"""The uvicorn server that runs the application, and its settings."""

import asyncio
import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import uvicorn
from starlette.types import ASGIApp

from nodeyard.api.http.protocol import LimitedProtocol
from nodeyard.util import limits


class _HTTPServer(uvicorn.Server):
    def __init__(self, config: uvicorn.Config) -> None:
        super().__init__(config)
        self.stopped = asyncio.Event()

    async def main_loop(self) -> None:
        """Update the `Date` header once a second. uvicorn would wake ten times as often."""
        while not self.stopped.is_set():
            await self.on_tick(0)
            with suppress(TimeoutError):
                async with asyncio.timeout(1):
                    await self.stopped.wait()

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # Nodeyard installs its own signal handlers


def http_server(app: ASGIApp, tls: ssl.SSLContext | None = None) -> _HTTPServer:
    return _HTTPServer(
        uvicorn.Config(
            app,
            http=LimitedProtocol,
            ssl_context_factory=(lambda *_: tls) if tls else None,
            proxy_headers=False,
            lifespan="off",
            log_config=None,
            access_log=False,
            server_header=False,
            timeout_graceful_shutdown=3,
            # This is longer than clients keep an idle connection, so the client closes first.
            timeout_keep_alive=int(limits.CLIENT_SECONDS),
            ws="websockets-sansio",
            ws_max_size=limits.REQUEST_BYTES,
            # A client that is slow to take a command's output cannot answer pings.
            ws_ping_timeout=None,
            ws_per_message_deflate=False,
        )
    )
