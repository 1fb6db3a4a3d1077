"""Where a server can be reached: its socket, and its certificate if it has one."""

import asyncio
import os
import socket
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager

from starlette.types import ASGIApp

from nodeyard import statedir
from nodeyard.api.serving import http_server
from nodeyard.api.tls import BadCertificate, Certificate
from nodeyard.config.settings import Settings, split_address
from nodeyard.runtime.logs import log


class CannotListen(Exception):
    pass


class Listener:
    def __init__(self, settings: Settings, *, temporary: bool) -> None:
        """For a `temporary` server, it is any free port on loopback."""
        self._state_dir, self._temporary = settings.state_dir, temporary
        tls = None if temporary else settings.tls
        try:
            self._certificate = Certificate(tls, settings.state_dir) if tls else None
        except BadCertificate as error:
            raise CannotListen(str(error)) from None
        self._socket = _bound("127.0.0.1:0" if temporary else settings.listen)
        host, port = self._socket.getsockname()[:2]
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        self.url = f"{'https' if tls else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"

    @asynccontextmanager
    async def serving(self, app: ASGIApp) -> AsyncIterator[None]:
        """Serve `app`, and tell the clients on this machine where."""
        certificate = self._certificate
        http = http_server(app, certificate.context if certificate else None)
        task = asyncio.create_task(http.serve([self._socket]))
        cert = str(certificate.copy.absolute()) if certificate else None
        notice = statedir.Notice(self.url, os.getpid(), self._temporary, cert)
        try:
            with statedir.announce(self._state_dir, notice):
                yield
        finally:
            http.stopped.set()
            await task

    def reload(self) -> None:
        """Take up a renewed certificate."""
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
