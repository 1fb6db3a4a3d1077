"""The server's listening socket, with its TLS certificate if it has one."""

import asyncio
import os
import socket
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager

from starlette.types import ASGIApp

from nodeyard.api.http.server import http_server
from nodeyard.api.http.tls import BadCertificate, Certificate
from nodeyard.config.settings import Settings, split_address
from nodeyard.runtime.logs import log
from nodeyard.util import state_files


class CannotListen(Exception):
    """The address cannot be bound."""


class Listener:
    def __init__(self, settings: Settings, *, temporary: bool) -> None:
        """A `temporary` server listens on any free loopback port, without TLS."""
        self._state_dir, self._temporary = settings.state_dir, temporary
        tls = None if temporary else settings.tls
        self._certificate = Certificate(tls, settings.state_dir) if tls else None
        self._socket = _bound("127.0.0.1:0" if temporary else settings.listen)
        host, port = self._socket.getsockname()[:2]
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        self.url = f"{'https' if tls else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"

    @asynccontextmanager
    async def serving(self, app: ASGIApp) -> AsyncIterator[None]:
        """Serve `app`, and write the URL into the state directory for local clients to find."""
        certificate = self._certificate
        http = http_server(app, certificate.context if certificate else None)
        task = asyncio.create_task(http.serve([self._socket]))
        cert = str(certificate.copy.absolute()) if certificate else None
        notice = state_files.Notice(self.url, os.getpid(), self._temporary, cert)
        try:
            with state_files.announce(self._state_dir, notice):
                yield
        finally:
            http.stopped.set()
            await task

    def reload(self) -> None:
        """Load the certificate again, in case it has been renewed."""
        try:
            if self._certificate:
                self._certificate.load()
        except BadCertificate as error:
            log.error("the certificate was not reloaded, and the last good one stays: %s", error)

    def close(self) -> None:
        self._socket.close()


def _bound(address: str) -> socket.socket:
    try:
        family, kind, protocol, _, where = socket.getaddrinfo(
            *split_address(address), type=socket.SOCK_STREAM
        )[0]
        # asyncio turns off Nagle's algorithm only for a socket that names its protocol.
        with ExitStack() as failing:
            listener = failing.enter_context(socket.socket(family, kind, protocol))
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind(where)
            listener.listen(socket.SOMAXCONN)
            failing.pop_all()
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", error)
        raise CannotListen(f"cannot listen on {address}: {cause}") from None
    return listener
