"""Errors as RFC 9457 problem documents."""

from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException

from nodeyard.engine.errors import Refused
from nodeyard.runtime.coordinator import Unavailable
from nodeyard.text import printable, shorten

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
    "impossible": 409,
    "undecided": 409,
    "no-room": 409,
    "too-large": 413,
    "invalid-request": 422,
    "unservable": 422,
    "unsupported": 422,
    "file-not-found": 422,
    "queue-full": 429,
    "too-many-commands": 429,
    "internal-error": 500,
    "provider-failed": 502,
    "unavailable": 503,
}
EXPECTED = (Refused, Unavailable)
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}


class Problem(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    detail: str
    code: str = Field(description="Stable. Programs branch on this.")


def problem(code: str, detail: str, headers: Mapping[str, str] | None = None) -> JSONResponse:
    status = STATUSES[code]
    body = Problem(
        title=HTTPStatus(status).phrase, status=status, detail=printable(detail), code=code
    )
    return JSONResponse(body.model_dump(), status, headers or _HEADERS.get(status), MEDIA_TYPE)


def describe(errors: Sequence[Any]) -> str:
    """Put pydantic's errors into one sentence."""
    causes = []
    for error in errors[:5]:
        steps = [step for step in error["loc"] if step not in ("body", "query", "[key]")]
        place = ".".join(shorten(str(step), 70) for step in steps) or "the body"
        cause = error["msg"].removeprefix("Value error, ")
        causes.append(
            f"{place}: {cause}" if steps or error["type"] != "missing" else "send a JSON body"
        )
    return "; ".join(causes)


def of(error: Exception) -> JSONResponse:
    if isinstance(error, Refused):
        return problem(error.code, str(error))
    if isinstance(error, Unavailable):
        return problem("unavailable", str(error))
    return problem("internal-error", "the server failed; its log has the cause")


def install(app: FastAPI) -> None:
    async def failed(_: Request, error: Exception) -> JSONResponse:
        return of(error)

    for kind in (*EXPECTED, Exception):
        app.add_exception_handler(kind, failed)

    @app.exception_handler(RequestValidationError)
    async def invalid(_: Request, error: RequestValidationError) -> JSONResponse:
        return problem("invalid-request", describe(error.errors()))

    @app.exception_handler(HTTPException)
    async def unrouted(request: Request, error: HTTPException) -> JSONResponse:
        code = {404: "not-found", 405: "method-not-allowed"}.get(error.status_code)
        if code is None:
            return problem("malformed-json", error.detail)
        route = f"{request.method} {shorten(request.scope['path'], 200)}"
        return problem(code, f"there is no route {route}", error.headers)
