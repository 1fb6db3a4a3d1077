"""The routes through which the web page signs in and out, and fetches its data."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic_core import to_json

from nodeyard.api.parameters import NO_STORE, Wait
from nodeyard.api.permissions import Anyone
from nodeyard.api.request_guard import bearer
from nodeyard.runtime.loop import EngineLoop
from nodeyard.services.authentication import Authenticator
from nodeyard.services.dashboard import snapshots
from nodeyard.services.dashboard.filters import Filters
from nodeyard.services.usage import UsageService
from nodeyard.util import limits
from nodeyard.util.units import format_time

_Text = Annotated[str, Query(max_length=limits.FILTER_LENGTH)]


def add_sign_in_route(router: APIRouter, authenticator: Authenticator) -> None:
    @router.post("/page/sign-in")
    async def sign_in(request: Request, response: Response) -> dict[str, str]:
        """Exchange a sign-in link's code, sent as the bearer token, for a browser's token."""
        token, expires_at = authenticator.sign_in(bearer(request.headers))
        response.headers.update(NO_STORE)
        return {"token": token, "expires_at": format_time(expires_at)}

    @router.post("/page/sign-out")
    async def sign_out(request: Request) -> dict[str, bool]:
        """End the browser's token. Any other token stays valid, since others may share it."""
        authenticator.sign_out(bearer(request.headers))
        return {"ended": True}


def add_routes(
    router: APIRouter, engine: EngineLoop, authenticator: Authenticator, reports: UsageService
) -> None:
    @router.get("/page/api/{view}", include_in_schema=False)
    async def get_snapshot(
        view: str,
        caller: Anyone,
        request: Request,
        *,
        search: _Text = "",
        state: _Text = "",
        provider: _Text = "",
        label: _Text = "",
        tenant: _Text = "",
        page: Annotated[int, Query(ge=1)] = 1,
        period: _Text = "",
        by: _Text = "",
        show: _Text = "",
        after: _Text = "",
        wait: Wait = 0,
    ) -> Response:
        """With `wait`, reply once the state differs from the snapshot whose mark is `after`."""
        snapshots.check_view(view)
        if wait:
            await snapshots.wait_for_change(engine, after, wait)
            authenticator.identify(bearer(request.headers))  # the token may be revoked by now
        filters = Filters(caller, search, state, provider, label, tenant, page, period, by)
        body = to_json(await snapshots.snapshot(engine, reports, view, filters, show))
        return Response(body, headers=NO_STORE, media_type="application/json")
