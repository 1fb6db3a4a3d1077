"""What a standby serves: a page that leads a browser to the leader, and 503 for all else."""

from collections.abc import Callable
from urllib.parse import urlsplit

from fastapi import Request, Response
from fastapi.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from nodeyard.api.page import files
from nodeyard.api.parameters import NO_STORE
from nodeyard.api.problems import problem
from nodeyard.store.base import Leader


class Standby:
    def __init__(self, own: Leader, leader: Callable[[], Leader | None]) -> None:
        """`own` describes this server, as the store would if it led."""
        self._own, self._leader = own, leader

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_get = scope["type"] == "http" and scope["method"] == "GET"
        response = self._page(Request(scope)) if is_get else None
        await (response or problem("unavailable", "this server is a standby"))(scope, receive, send)

    def _page(self, request: Request) -> Response | None:
        path = request.scope["path"]
        if path == "/" and "text/html" in request.headers.get("Accept", ""):
            # The status stays 503 for health checks. The page redirects, since only the browser
            # can tell whether it came through a proxy.
            return files.serve_unavailable("standby.html")
        if path == "/page/leader":
            return JSONResponse(self._directions(), headers=NO_STORE)
        name = path.removeprefix("/page/")
        return files.serve(name, request) if files.has(name) else None

    def _directions(self) -> dict[str, object]:
        own, leader = self._own, self._leader()
        # A key that names this server is left from before its restart, and is about to expire.
        if leader is None or not leader.url or (leader.host, leader.url) == (own.host, own.url):
            return {"leader": None}
        return {
            "leader": {"url": leader.url, "host": leader.host, "is_here": leader.host == own.host},
            "own_port": urlsplit(own.url or "").port,
        }
