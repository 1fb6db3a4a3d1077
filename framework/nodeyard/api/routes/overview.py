"""The routes for the server's status, its events, its labels and explanations."""

from typing import Literal

from fastapi import APIRouter

from nodeyard.api.parameters import Paged, Tenant, Wait
from nodeyard.api.permissions import Anyone
from nodeyard.runtime.loop import EngineLoop
from nodeyard.services import overview
from nodeyard.wire import overview as wire
from nodeyard.wire.labels import LabelPage


def add_routes(router: APIRouter, engine: EngineLoop) -> None:
    @router.get("/v1/status")
    async def get_status(caller: Anyone) -> wire.Status:
        """Show the numbers of leases and nodes, the providers, and the current alarms."""
        return overview.status(engine.state, caller)

    @router.get("/v1/explain/{identifier}")
    async def explain(caller: Anyone, identifier: str) -> wire.Explanation:
        """Explain why a lease or a node is in its state, in words that may change."""
        return overview.explain(engine.coordinator.state_now(), identifier, caller)

    @router.get("/v1/events")
    async def list_events(
        caller: Anyone,
        paging: Paged,
        lease: str | None = None,
        node: str | None = None,
        provider: str | None = None,
        tenant: Tenant = None,
        order: Literal["oldest", "newest"] = "oldest",
        wait: Wait = 0,
    ) -> wire.EventPage:
        """List recent events. An event's id serves as a cursor, and `wait` waits for a next one."""
        wanted = {"lease": lease, "node": node, "provider": provider, "tenant": tenant}
        return await overview.events(engine, caller, paging, order == "newest", wait, **wanted)

    @router.get("/v1/labels")
    async def list_labels(caller: Anyone, paging: Paged) -> LabelPage:
        """List the labels that the caller may ask for, and how many nodes could start now."""
        return overview.label_page(engine.state, caller, paging)
