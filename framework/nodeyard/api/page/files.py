"""The routes for the page's files. They hold no data, so they need no token."""

import hashlib
from functools import cache
from importlib import resources
from pathlib import PurePath

from fastapi import APIRouter, Request, Response

from nodeyard.engine.state.errors import Refused
from nodeyard.util.text import quote

_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_POLICY = (
    "default-src 'none'",
    *(f"{kind}-src 'self'" for kind in ("script", "style", "img", "connect")),
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    # These two make the browser refuse to parse any string as markup, as `innerHTML` does.
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    # The browser revalidates on each load, so an upgrade never mixes old modules with new.
    "Cache-Control": "no-cache",
}


@cache
def _files() -> dict[str, bytes]:
    found = (resources.files(__package__) / "static").iterdir()
    return {each.name: each.read_bytes() for each in found if PurePath(each.name).suffix in _TYPES}


def has(name: str) -> bool:
    return name in _files()


def serve_unavailable(name: str) -> Response:
    headers = _HEADERS | {"Cache-Control": "no-store", "Retry-After": "1"}
    return Response(_files()[name], 503, headers, _TYPES[PurePath(name).suffix])


def serve(name: str, request: Request) -> Response:
    if (content := _files().get(name)) is None:
        raise Refused("not-found", f"the page has no file {quote(name)}")
    headers = _HEADERS | {"ETag": f'"{hashlib.sha256(content).hexdigest()[:16]}"'}
    if request.headers.get("If-None-Match") == headers["ETag"]:
        return Response(status_code=304, headers=headers)
    return Response(content, headers=headers, media_type=_TYPES[PurePath(name).suffix])


def add_routes(router: APIRouter) -> None:
    @router.get("/")
    async def get_page(request: Request) -> Response:
        return serve("index.html", request)

    @router.get("/page/{file}")
    async def get_page_file(file: str, request: Request) -> Response:
        return serve(file, request)
