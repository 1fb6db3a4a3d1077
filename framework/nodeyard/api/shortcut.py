"""Plain requests about one lease, served without FastAPI, which would double their cost.

Whatever is unusual or invalid goes on to the routes, so those alone word the errors of input.
"""

import re
from collections.abc import Awaitable

from pydantic import ValidationError
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from nodeyard import limits
from nodeyard.api import problems, views
from nodeyard.api.bodies import LeaseRequest, RenewRequest
from nodeyard.api.guard import BODY, CALLER
from nodeyard.api.leases import Desk, location
from nodeyard.model.records import Role

_PATH = re.compile(r"/v1/leases(?:/(l-[a-z0-9-]+)(/renew)?)?")
_QUERY = re.compile(rb"(?:wait=([0-9]{1,5}(?:\.[0-9]{1,20})?))?")


class Shortcut:
    """It stands behind the guard."""

    def __init__(self, app: ASGIApp, desk: Desk) -> None:
        self._app, self._desk = app, desk

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            answer = self._answer(scope) if scope["type"] == "http" else None
        except ValidationError:
            answer = None
        if answer is None:
            await self._app(scope, receive, send)
            return
        try:
            lease = await answer
        except Exception as error:
            await problems.of(error)(scope, receive, send)
            if isinstance(error, problems.EXPECTED):
                return
            raise  # for the log
        created = scope["path"] == "/v1/leases"
        status, headers = (201, {"Location": location(lease)}) if created else (200, None)
        reply = Response(lease.model_dump_json(), status, headers, "application/json")
        await reply(scope, receive, send)

    def _answer(self, scope: Scope) -> Awaitable[views.Lease] | None:
        path, query = _PATH.fullmatch(scope["path"]), _QUERY.fullmatch(scope["query_string"])
        if not (path and query) or (wait := float(query[1] or 0)) > limits.WAIT_SECONDS:
            return None
        if (caller := scope[CALLER]).role is Role.VIEWER:
            return None
        match scope["method"], path[1], path[2], query[1]:
            case "POST", None, None, _:
                return self._desk.create(caller, LeaseRequest.model_validate(scope[BODY]), wait)
            case "GET", str(lease_id), None, _:
                return self._desk.show(caller, lease_id, wait)
            case "POST", str(lease_id), "/renew", None:
                ttl = None if scope[BODY] is None else RenewRequest.model_validate(scope[BODY]).ttl
                return self._desk.renew(caller, lease_id, ttl)
            case "DELETE", str(lease_id), None, None:
                return self._desk.release(caller, lease_id)
        return None
