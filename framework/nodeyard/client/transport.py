"""Retries and failover between servers. Every request may be repeated unless it is sent `once`."""

import json
import time
import urllib.parse
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

from nodeyard import __version__
from nodeyard.client.connections import Connections, Request
from nodeyard.client.errors import (
    APIError,
    Misdirected,
    NodeyardError,
    ReplyLost,
    Throttled,
    Unreachable,
)
from nodeyard.client.trust import Trust
from nodeyard.client.urls import checked_url
from nodeyard.util.state_files import Notice
from nodeyard.util.text import quote

T = TypeVar("T")

REPLY_SECONDS = 30.0

Body: TypeAlias = Mapping[str, Any] | Callable[[], Iterator[bytes]] | None
"""A JSON body, or a function that yields a file's content afresh for each attempt."""


def segment(text: str) -> str:
    """Escape `text` as a single segment of a URL's path."""
    if not text.strip(".") or "/" in text:
        raise APIError("not-found", f"there is nothing called {quote(text)}", 404)
    return urllib.parse.quote(text, safe="", errors="replace")


def _refusal(status: int, body: bytes) -> APIError:
    try:
        problem = json.loads(body)
        return APIError(problem["code"], problem["detail"], status)
    except (ValueError, KeyError, TypeError):
        return APIError("unknown", f"the HTTP {status} response is not from Nodeyard", status)


class Transport:
    def __init__(self, urls: str, token: str | None, ca: Path | None, patience: float) -> None:
        scheme = "https" if ca else "http"
        self.urls = [checked_url(url, scheme) for url in urls.strip(", ").split(",")]
        """The servers' URLs, starting with the one that last responded."""
        token = (token or "").strip()
        if not (token.isascii() and token.isprintable()):
            raise ValueError("a token is one line of plain ASCII")
        self.headers = {"Authorization": f"Bearer {token}"} if token else {}
        self.trust = Trust(ca if any(url.startswith("https:") for url in self.urls) else None)
        self._locate: Callable[[], Notice | None] = lambda: None
        self.patience = patience
        self.reconnect_timeout = patience
        """How long a job, or a copy that has begun, waits for a server."""
        self._has_connected = False
        self._connections = Connections()

    def close(self) -> None:
        self._connections.close()

    def follow(self, locate: Callable[[], Notice | None]) -> None:
        """Take the URL and certificate from `locate`, now and again after each failure."""
        self._locate = locate
        self._relocate()

    def request(
        self,
        method: str,
        path: str,
        *,
        query: Mapping[str, Any] | None = None,
        body: Body = None,
        timeout: float = REPLY_SECONDS,
        patience: float | None = None,
        once: bool = False,
    ) -> Any:
        """Return the response's JSON. `timeout` applies to each attempt."""
        headers = {**self.headers, "User-Agent": f"nodeyard/{__version__}"}
        content = json.dumps(_not_none(body)).encode() if isinstance(body, Mapping) else body
        if body is not None:
            headers["Content-Type"] = f"application/{'octet-stream' if callable(body) else 'json'}"
        request = Request(method, path + _query(query or {}), headers, content, timeout, once)
        return self.with_failover(lambda url: self._send(url, request), patience, once=once)

    def with_failover(
        self, attempt: Callable[[str], T], patience: float | None = None, *, once: bool = False
    ) -> T:
        """Call `attempt` with each server's URL in turn, until one does not raise Unreachable."""
        deadline, pause = None, 0.05
        while True:
            failures = []
            for url in list(self.urls):
                try:
                    return attempt(url)
                except ReplyLost as error:
                    self._has_connected = True
                    if once:
                        raise
                    failures.append(Unreachable(str(error)))
                except Unreachable as error:
                    failures.append(error)
            with suppress(ValueError):  # the certificate file may be half replaced
                if self._relocate():
                    continue
            # Wait only if a server has responded before. Otherwise the URL is probably wrong.
            wait = (self.patience if patience is None else patience) if self._has_connected else 0
            deadline = deadline or time.monotonic() + wait
            mistakes = [each for each in failures if isinstance(each, Misdirected)]
            if mistakes == failures or time.monotonic() + pause > deadline:
                for throttled in (each for each in failures if isinstance(each, Throttled)):
                    raise throttled.refusal
                raise Unreachable(str((mistakes or failures)[-1]))
            time.sleep(pause)
            pause = min(2 * pause, 1.0)

    def record_response(self, url: str, error_status: int | None = None, body: bytes = b"") -> None:
        """Record that `url` has responded, and raise the error that `error_status` stands for."""
        self._has_connected = True
        refused = _refusal(error_status, body) if error_status else None
        if refused:
            from_a_proxy = refused.code == "unknown" and error_status in (502, 504)
            if error_status == 503 or from_a_proxy:
                kind = ReplyLost if from_a_proxy else Unreachable
                raise kind(f"the server at {url} is unavailable: {refused}")
        self.urls = [url, *(other for other in self.urls if other != url)]
        if refused:
            raise Throttled(refused) if refused.code == "too-many-requests" else refused

    def _relocate(self) -> bool:
        """Look up the local server again, and return whether its URL or certificate changed."""
        if (notice := self._locate()) is None:
            return False
        trust = Trust(Path(notice.cert), pinned=True) if notice.cert else Trust(None)
        changed = notice.url not in self.urls or trust.certificates != self.trust.certificates
        self.urls, self.trust = [notice.url], trust
        return changed

    def _send(self, url: str, request: Request) -> Any:
        status, content = self._connections.exchange(url, request, self.trust)
        self.record_response(url, None if 200 <= status < 300 else status, content)
        try:
            return json.loads(content) if content else None
        except ValueError:
            raise NodeyardError(f"the server at {url} is not Nodeyard") from None


def _query(values: Mapping[str, Any]) -> str:
    words = {name: "true" if value is True else value for name, value in _not_none(values).items()}
    return f"?{urllib.parse.urlencode(words, errors='replace')}" if words else ""


def _not_none(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}
