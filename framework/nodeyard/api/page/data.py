"""The route that the page follows."""

import time
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response
from pydantic_core import to_json

from nodeyard import limits
from nodeyard.api.keyring import Keyring, bearer
from nodeyard.api.page.filters import Filters
from nodeyard.api.page.snapshots import VIEWS, snapshot
from nodeyard.api.parameters import Wait, refuse_unknown_parameters
from nodeyard.api.permissions import EVERYONE, Who, open_to
from nodeyard.engine.errors import Refused
from nodeyard.engine.state import State
from nodeyard.runtime.service import ANY_CHANGE, Service
from nodeyard.text import quote, suggestion
from nodeyard.units import format_time

_Text = Annotated[str, Query(max_length=limits.FILTER_LENGTH)]

_LEAST_REST, _MOST_REST = 1.0, 30.0
_REST_PER_SECOND_OF_WORK = 50


def rest_after(work: float) -> float:
    """Return how long a page is to stay away, so that it takes a small share of the loop."""
    return min(max(work * _REST_PER_SECOND_OF_WORK, _LEAST_REST), _MOST_REST)


def _mark(state: State) -> str:
    """Return something that every batch changes."""
    return f"{state.journal.wall:.6f}"


def routes(service: Service, keyring: Keyring) -> APIRouter:
    router = APIRouter(
        prefix="/page/api",
        include_in_schema=False,
        dependencies=[Depends(refuse_unknown_parameters)],
    )

    @router.get("/{view}")
    @open_to(EVERYONE)
    async def get_snapshot(
        view: str,
        caller: Who,
        request: Request,
        *,
        search: _Text = "",
        state: _Text = "",
        provider: _Text = "",
        label: _Text = "",
        tenant: _Text = "",
        page: Annotated[int, Query(ge=1)] = 1,
        show: _Text = "",
        after: _Text = "",
        wait: Wait = 0,
    ) -> Response:
        """`wait` holds the reply while the state is that of the snapshot whose mark is `after`."""
        if view not in VIEWS:
            raise Refused("not-found", f"there is no view {quote(view)}{suggestion(view, VIEWS)}")
        if wait:
            await service.wait_until(ANY_CHANGE, lambda now: _mark(now) != after, wait)
            keyring.identify(bearer(request.headers))  # it may have been revoked meanwhile
        began = time.thread_time()
        filters = Filters(
            caller,
            words=list(dict.fromkeys(search.lower().split())),
            state=state or None,
            provider=provider or None,
            label=label or None,
            tenant=tenant or None,
            page=page,
        )
        body = snapshot(service.state, view, filters, show) | {
            "mark": _mark(service.state),
            "now": format_time(service.coordinator.clock.time()),
            "rest": rest_after(time.thread_time() - began),
        }
        headers = {"Cache-Control": "no-store"}
        return Response(to_json(body), headers=headers, media_type="application/json")

    return router
