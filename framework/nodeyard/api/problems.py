"""Errors as RFC 9457 problem documents."""

from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Any

from fastapi import Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from nodeyard.engine.state.errors import Refused
from nodeyard.runtime.coordinator import Unavailable
from nodeyard.util.text import printable, shorten
from nodeyard.wire.problem import Problem

MEDIA_TYPE = "application/problem+json"

STATUSES = {
    "malformed-json": 400,
    "unauthorized": 401,
    "forbidden": 403,
    "not-found": 404,
    "method-not-allowed": 405,
    "key-conflict": 409,
    "name-taken": 409,
    "lease-ended": 409,
    "wrong-state": 409,
    "temporary-server": 409,
    "store-copy": 409,
    "impossible": 409,
    "undecided": 409,
    "no-room": 409,
    "too-large": 413,
    "invalid-request": 422,
    "unservable": 422,
    "unsupported": 422,
    "file-not-found": 422,
    "bad-config": 422,
    "queue-full": 429,
    "tenant-limit": 429,
    "too-many-requests": 429,
    "too-many-commands": 429,
    "internal-error": 500,
    "provider-failed": 502,
    "unavailable": 503,
}
EXPECTED = (Refused, Unavailable)
_HEADERS = {
    "unauthorized": {"WWW-Authenticate": "Bearer"},
    "too-many-requests": {"Retry-After": "1"},
    "unavailable": {"Retry-After": "1"},
}


def problem(code: str, detail: str, headers: Mapping[str, str] | None = None) -> JSONResponse:
    status = STATUSES[code]
    body = Problem(
        title=HTTPStatus(status).phrase, status=status, detail=printable(detail), code=code
    )
    return JSONResponse(body.model_dump(), status, headers or _HEADERS.get(code), MEDIA_TYPE)


def _describe(errors: Sequence[Any]) -> str:
    """Join the first five of pydantic's errors into one message."""
    causes = []
    for error in errors[:5]:
        steps = [step for step in error["loc"] if step not in ("body", "query", "[key]")]
        place = ".".join(shorten(str(step), 70) for step in steps) or "the body"
        cause = error["msg"].removeprefix("Value error, ")
        causes.append(
            f"{place}: {cause}" if steps or error["type"] != "missing" else "send a JSON body"
        )
    return "; ".join(causes)


def for_error(error: Exception) -> JSONResponse:
    if isinstance(error, Refused):
        return problem(error.code, str(error))
    if isinstance(error, Unavailable):
        return problem("unavailable", str(error))
    if isinstance(error, RequestValidationError):
        return problem("invalid-request", _describe(error.errors()))
    return problem("internal-error", "the server failed; its log has the cause")


async def _handle(request: Request, error: Exception) -> JSONResponse:
    if not isinstance(error, HTTPException):
        return for_error(error)
    code = {404: "not-found", 405: "method-not-allowed"}.get(error.status_code)
    if code is None:
        return problem("malformed-json", error.detail)
    route = f"{request.method} {shorten(request.scope['path'], 200)}"
    return problem(code, f"there is no route {route}", error.headers)


HANDLERS = dict.fromkeys((*EXPECTED, RequestValidationError, HTTPException, Exception), _handle)
