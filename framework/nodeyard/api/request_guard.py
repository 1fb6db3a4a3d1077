"""Middleware that requires a valid token, and a body that is valid JSON of limited size."""

import json
from functools import partial
from typing import Any

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from nodeyard.api import problems
from nodeyard.api.request_limits import RequestLimits
from nodeyard.engine.state.caller import Caller
from nodeyard.engine.state.errors import Refused
from nodeyard.runtime.loop import actor
from nodeyard.services.authentication import Authenticator
from nodeyard.util import limits
from nodeyard.util.fair_part import Holdings
from nodeyard.util.text import quote
from nodeyard.util.units import format_size

CALLER = "nodeyard.caller"
"""The key under which the ASGI scope holds the request's `Caller`."""

_GUARDED = ("/v1", "/page/api/")


def bearer(headers: Headers) -> str:
    scheme, _, secret = headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer":
        raise Refused("unauthorized", "send the header `Authorization: Bearer TOKEN`")
    return secret.strip()


class RequestGuard:
    def __init__(self, app: ASGIApp, authenticator: Authenticator, limiter: RequestLimits) -> None:
        self._app = app
        self._authenticator = authenticator
        self._limiter = limiter
        self._arriving = Holdings()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or not scope["path"].startswith(_GUARDED):
            await self._app(scope, receive, send)
            return
        headers = Headers(scope=scope)
        try:
            scope[CALLER] = caller = self._authenticator.identify(bearer(headers))
            actor.set(caller)
            await self._limiter.serve(scope, caller, partial(self._respond, scope, receive, send))
        except problems.EXPECTED as error:
            await problems.for_error(error)(scope, receive, send)

    async def _respond(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and scope["method"] == "POST":
            body = await self._read_body(scope, receive)
            if body is None:
                return
            # Every body is read as JSON, since `curl -d` labels its body as a form.
            MutableHeaders(scope=scope)["content-type"] = "application/json"
            receive = _replay(_normalized(body), receive)
        await self._app(scope, receive, send)

    async def _read_body(self, scope: Scope, receive: Receive) -> bytes | None:
        """Return the body, or None if the client has gone."""
        body, announced = bytearray(), int(Headers(scope=scope).get("content-length", 0))
        caller: Caller = scope[CALLER]
        try:
            while max(len(body), announced) <= limits.REQUEST_BYTES:
                message = await receive()
                if message["type"] == "http.disconnect":
                    return None
                body += message.get("body", b"")
                self._arriving.change(caller.account, len(message.get("body", b"")))
                if not message.get("more_body") and len(body) <= limits.REQUEST_BYTES:
                    return bytes(body)
                if self._arriving.is_past_fair_part(caller.account, limits.ARRIVING_BYTES):
                    cause = f"too many large requests of {caller.account_name} are arriving at once"
                    raise Refused("too-many-requests", cause)
        finally:
            self._arriving.change(caller.account, -len(body))
        limit = format_size(limits.REQUEST_BYTES)
        raise Refused("too-large", f"the body is larger than the limit of {limit}")


def _normalized(body: bytes) -> bytes:
    """Return the JSON as plain UTF-8, whatever encoding and byte-order mark it had."""
    if not body.strip():
        return b""
    try:
        value = _DECODER.decode(body.decode(json.detect_encoding(body), "surrogatepass"))
        return _ENCODER.encode(value).encode()
    except RecursionError:
        raise Refused("malformed-json", "the body is nested too deeply") from None
    except UnicodeError:
        raise Refused("malformed-json", "the body is not valid Unicode; send UTF-8") from None
    except ValueError as error:
        raise Refused("malformed-json", f"the body is not valid JSON: {error}") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = {}
    for key, value in pairs:
        if key in result:
            raise ValueError(f"the key {quote(key)} is repeated")
        result[key] = value
    return result


_DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats)
_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False)


def _replay(body: bytes, receive: Receive) -> Receive:
    waiting: list[Message] = [{"type": "http.request", "body": body}]

    async def replay() -> Message:
        return waiting.pop() if waiting else await receive()

    return replay
