"""The routes that tell how things stand."""

from typing import Any, Literal

from fastapi import APIRouter

from nodeyard.api import views
from nodeyard.api.parameters import DEFAULT_LIMIT, Cursor, Limit, page
from nodeyard.api.permissions import EVERYONE, Tenant, Who, open_to
from nodeyard.api.routers import new_router
from nodeyard.runtime.service import Service


def routes(service: Service) -> APIRouter:
    router = new_router("", "overview")

    @router.get("/status")
    @open_to(EVERYONE)
    async def get_status(caller: Who) -> views.Status:
        """Count leases and nodes, and show providers and alarms."""
        return views.Status.of(service.state, caller)

    @router.get("/explain/{identifier}")
    @open_to(EVERYONE)
    async def explain(caller: Who, identifier: str) -> views.Explanation:
        """Say why a lease or a node is as it is. The wording is for people, and may change."""
        return views.Explanation.of(service.state, identifier, caller)

    @router.get("/events", response_model=views.EventPage)
    @open_to(EVERYONE)
    async def list_events(
        caller: Who,
        lease: str | None = None,
        node: str | None = None,
        provider: str | None = None,
        tenant: Tenant = None,
        order: Literal["oldest", "newest"] = "oldest",
        limit: Limit = DEFAULT_LIMIT,
        cursor: Cursor = None,
    ) -> Any:
        """List the recent history. An event's id also serves as a cursor."""
        history, descending = service.state.journal.history, order == "newest"
        numbered = (
            (event.id, event)
            for event in (reversed(history) if descending else history)
            if lease in (None, event.lease)
            and node in (None, event.node)
            and provider in (None, event.provider)
            and tenant in (None, event.tenant)
            and caller.sees(event.tenant)
        )
        return page(numbered, views.Event.of, limit, cursor, descending=descending)

    return router
