"""Getting a request to a server that answers. Every request that we send is safe to repeat."""

import ipaddress
import json
import time
import urllib.parse
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias, TypeVar

import httpx

from nodeyard.client.errors import APIError, NodeyardError, Unreachable
from nodeyard.text import quote

T = TypeVar("T")

_CONNECT_SECONDS = 5.0
REPLY_SECONDS = 30.0

Body: TypeAlias = Mapping[str, Any] | Callable[[], Iterator[bytes]] | None
"""JSON, or something that yields a file's content for each try."""


def segment(text: str) -> str:
    """Make `text` one step of a path, whatever it holds."""
    if not text.strip(".") or "/" in text:
        raise APIError("not-found", f"there is nothing called {quote(text)}", 404)
    return urllib.parse.quote(text, safe="", errors="replace")


def is_local(url: str) -> bool:
    host = httpx.URL(url).host
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _refusal(status: int, body: bytes) -> APIError:
    try:
        problem = json.loads(body)
        return APIError(problem["code"], problem["detail"], status)
    except (ValueError, KeyError, TypeError):
        return APIError("unknown", f"the answer was HTTP {status}, and not Nodeyard's", status)


def _checked_url(url: str) -> str:
    url = url.strip().rstrip("/")
    url = url if "://" in url else f"http://{url}"
    try:
        parsed = httpx.URL(url)
        valid = parsed.scheme in ("http", "https") and parsed.host and (parsed.port or 0) < 65536
    except (httpx.InvalidURL, UnicodeError):
        valid = False
    if not valid or parsed.userinfo:
        raise ValueError("a server's URL looks like http://HOST:PORT")
    return url


class Transport:
    def __init__(self, urls: str, token: str | None, patience: float) -> None:
        self.urls = [_checked_url(url) for url in urls.strip(", ").split(",")]
        """The one that last answered comes first."""
        token = (token or "").strip()
        if not (token.isascii() and token.isprintable()):
            raise ValueError("a token is one line of plain ASCII")
        self.headers = {"Authorization": f"Bearer {token}"} if token else {}
        self.relocate: Callable[[], str | None] = lambda: None
        """Says where the server is now, if it may have come back on another port."""
        self._patience = patience
        self._has_connected = False
        self._http = httpx.Client(
            headers=self.headers,
            # A proxy cannot reach this machine's loopback, and should not see the token.
            trust_env=not all(map(is_local, self.urls)),
            # Loading the certificates takes longer than most commands do.
            verify=any(url.startswith("https:") for url in self.urls),
            follow_redirects=False,
            limits=httpx.Limits(max_connections=None),
        )

    def close(self) -> None:
        self._http.close()

    def request(
        self,
        method: str,
        path: str,
        *,
        query: Mapping[str, Any] | None = None,
        body: Body = None,
        timeout: float = REPLY_SECONDS,
        patience: float | None = None,
    ) -> Any:
        """Return the answer's JSON. `timeout` is for each try."""
        return self.on_a_server(
            lambda url: self._send(url, method, path, query or {}, body, timeout), patience
        )

    def on_a_server(self, attempt: Callable[[str], T], patience: float | None = None) -> T:
        """Give `attempt` each server's URL in turn, for as long as it raises Unreachable."""
        give_up, pause = None, 0.05
        while True:
            for url in list(self.urls):
                try:
                    return attempt(url)
                except Unreachable as error:
                    failure = error
            if (moved := self.relocate()) and moved not in self.urls:
                self.urls = [moved]
                continue
            # A server that was there may be restarting. One that never was is a mistake.
            wait = (self._patience if patience is None else patience) if self._has_connected else 0
            give_up = give_up or time.monotonic() + wait
            if time.monotonic() + pause > give_up:
                raise failure
            time.sleep(pause)
            pause = min(2 * pause, 1.0)

    def take_answer(self, url: str, error_status: int | None = None, body: bytes = b"") -> None:
        """Note that `url` has answered, and raise what an `error_status` means."""
        self._has_connected = True
        refused = _refusal(error_status, body) if error_status else None
        if refused:
            from_a_proxy = refused.code == "unknown" and error_status in (502, 504)
            if error_status == 503 or from_a_proxy:
                raise Unreachable(f"the server at {url} is unavailable: {refused}")
        self.urls = [url, *(other for other in self.urls if other != url)]
        if refused:
            raise refused

    def items(self, path: str, query: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
        """Yield the items of every page of a list."""
        cursor = None
        while True:
            page = self.request("GET", path, query={"limit": 1000, **query, "cursor": cursor})
            yield from page["items"]
            if (cursor := page["next"]) is None:
                return

    def _send(
        self,
        url: str,
        method: str,
        path: str,
        query: Mapping[str, Any],
        body: Body,
        timeout: float,
    ) -> Any:
        content: str | Iterator[bytes] | None = None
        headers = {}
        if callable(body):
            content, headers = body(), {"Content-Type": "application/octet-stream"}
        elif body is not None:
            content, headers = json.dumps(_given(body)), {"Content-Type": "application/json"}
        try:
            response = self._http.request(
                method,
                url + path,
                params=_given(query),
                content=content,
                headers=headers,
                timeout=httpx.Timeout(timeout, connect=min(timeout, _CONNECT_SECONDS)),
            )
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            raise Unreachable(f"cannot reach a Nodeyard server at {url}: {error}") from None
        except httpx.TransportError as error:
            self._has_connected = True
            cause = str(error) or type(error).__name__
            raise Unreachable(f"no answer from {url}: {cause}") from None
        self.take_answer(
            url, None if response.is_success else response.status_code, response.content
        )
        try:
            return response.json() if response.content else None
        except ValueError:
            raise NodeyardError(f"the server at {url} is not Nodeyard") from None


def _given(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}
