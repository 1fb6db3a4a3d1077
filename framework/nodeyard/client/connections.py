"""Single HTTP requests over pooled connections. `transport` decides what is retried.

This uses `http.client` because importing urllib3 makes every command about a quarter slower.
"""

import base64
import ssl
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from typing import NamedTuple
from urllib.parse import SplitResult, unquote, urlsplit

from nodeyard.client.errors import ReplyLost
from nodeyard.client.trust import Trust, refuse_if_tls
from nodeyard.client.urls import proxy_for

_CONNECT_SECONDS = 5.0
# Well below the time after which servers and firewalls drop an idle connection.
_IDLE_SECONDS = 5.0
_MOST_IDLE = 32
_HUNG_UP = (ConnectionError, ssl.SSLEOFError, ssl.SSLZeroReturnError)


class Request(NamedTuple):
    method: str
    target: str
    """The path and the query."""
    headers: Mapping[str, str]
    content: bytes | Callable[[], Iterator[bytes]] | None
    timeout: float
    """The limit in seconds for each read and write."""
    once: bool
    """Whether it is unsafe to repeat."""


class _ContentFailed(Exception):
    """Reading the upload failed. It wraps the OSError, which would look like a network error."""

    def __init__(self, error: OSError) -> None:
        self.error = error


class Connections:
    """A thread-safe pool. Each connection serves one request at a time, and is then reused."""

    def __init__(self) -> None:
        self._idle: dict[str, list[tuple[HTTPConnection, float]]] = {}
        self._closed = False
        self._lock = threading.Lock()

    def close(self) -> None:
        with self._lock:
            self._closed, idle, self._idle = True, self._idle, {}
        for kept in idle.values():
            for connection, _ in kept:
                connection.close()

    def exchange(self, url: str, request: Request, trust: Trust) -> tuple[int, bytes]:
        """Return the status and the body, or raise Unreachable."""
        if self._closed:
            raise RuntimeError("the client is closed")
        parts, proxy = urlsplit(url), proxy_for(url)
        if proxy and parts.scheme == "http":
            headers = {**request.headers, **_proxy_login(proxy)}
            request = request._replace(target=url + request.target, headers=headers)
        else:
            request = request._replace(target=parts.path + request.target)
        try:
            if not request.once and (kept := self._take(url)):
                with suppress(*_HUNG_UP):  # the server may have closed it meanwhile
                    return self._use(kept, url, request)
            return self._use(_open(url, proxy, trust, request.timeout), url, request)
        except _ContentFailed as failure:
            raise failure.error from None
        except (OSError, HTTPException) as error:
            if not proxy and not isinstance(error, TimeoutError):
                refuse_if_tls(url)
            cause = error if isinstance(error, OSError) else "the response was not complete HTTP"
            raise ReplyLost(f"no answer from {url}: {cause}") from None

    def _take(self, url: str) -> HTTPConnection | None:
        with self._lock:
            while self._idle.get(url):
                connection, since = self._idle[url].pop()
                if time.monotonic() - since < _IDLE_SECONDS:
                    return connection
                connection.close()
        return None

    def _keep(self, url: str, connection: HTTPConnection) -> bool:
        with self._lock:
            kept = self._idle.setdefault(url, [])
            if has_capacity := not self._closed and len(kept) < _MOST_IDLE:
                kept.append((connection, time.monotonic()))
            return has_capacity

    def _use(self, connection: HTTPConnection, url: str, request: Request) -> tuple[int, bytes]:
        kept = False
        try:
            connection.sock.settimeout(request.timeout)
            sent = _send(connection, request)
            with connection.getresponse() as response:
                body = response.read()
            kept = sent and not response.will_close and self._keep(url, connection)
            return response.status, body
        finally:
            if not kept:
                connection.close()


def _open(url: str, proxy: SplitResult | None, trust: Trust, timeout: float) -> HTTPConnection:
    parts, seconds = urlsplit(url), min(timeout, _CONNECT_SECONDS)
    connection: HTTPConnection
    if parts.scheme == "https":
        address = _address(proxy or parts)
        connection = HTTPSConnection(*address, timeout=seconds, context=trust.context)
        if proxy:
            connection.set_tunnel(*_address(parts), _proxy_login(proxy))
    else:
        connection = HTTPConnection(*_address(proxy or parts), timeout=seconds)
    try:
        connection.connect()
    except (OSError, HTTPException) as error:
        connection.close()
        raise trust.failure(url, error, proxied=bool(proxy)) from None
    return connection


def _address(url: SplitResult) -> tuple[str, int]:
    return url.hostname or "", url.port or (443 if url.scheme == "https" else 80)


def _proxy_login(proxy: SplitResult) -> dict[str, str]:
    if proxy.username is None:
        return {}
    pair = unquote(f"{proxy.username}:{proxy.password or ''}").encode(errors="replace")
    return {"Proxy-Authorization": f"Basic {base64.b64encode(pair).decode()}"}


def _send(connection: HTTPConnection, request: Request) -> bool:
    """Return whether all was sent. A server that refuses an upload responds and stops reading."""
    content = _chunks(request.content) if callable(request.content) else request.content
    try:
        connection.request(request.method, request.target, content, request.headers)
    except _HUNG_UP:
        return False
    return True


def _chunks(content: Callable[[], Iterator[bytes]]) -> Iterator[bytes]:
    try:
        yield from content()
    except OSError as error:
        raise _ContentFailed(error) from None
