"""The routes for the server's status, its events and explanations."""

from typing import Literal

from fastapi import APIRouter

from nodeyard.api.parameters import Paged, Tenant
from nodeyard.api.permissions import Anyone
from nodeyard.runtime.loop import EngineLoop
from nodeyard.services import overview
from nodeyard.wire import overview as wire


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
    ) -> wire.EventPage:
        """List recent events. An event's id also serves as a cursor."""
        wanted = {"lease": lease, "node": node, "provider": provider, "tenant": tenant}
        return overview.events(engine.state, caller, paging, order == "newest", **wanted)
