"""The routes for hosts."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Response

from nodeyard.api import stackviews as views
from nodeyard.api.bodies import DisableRequest
from nodeyard.api.parameters import DEFAULT_LIMIT, Cursor, Limit, States, chosen_states, page
from nodeyard.api.permissions import OVERSEERS, open_to
from nodeyard.api.routers import new_router
from nodeyard.engine.hosts import maintenance
from nodeyard.engine.hosts.fleet import Health
from nodeyard.engine.state import State
from nodeyard.runtime.service import Service

_Provider = Annotated[str | None, Query(description="Needed if several have a host of the name.")]


def routes(service: Service) -> APIRouter:
    router = new_router("/hosts", "hosts")

    def show(name: str, provider: str | None) -> views.Host:
        return views.Host.of(service.state, maintenance.find(service.state, name, provider), name)

    @router.get("", response_model=views.HostPage)
    @open_to(OVERSEERS)
    async def list_hosts(
        provider: str | None = None,
        states: States = None,
        limit: Limit = DEFAULT_LIMIT,
        cursor: Cursor = None,
    ) -> Any:
        """List the hosts of the providers whose inventory is in use."""
        state, chosen = service.state, chosen_states(states, Health)
        found = sorted(
            (known.serial, (each, name))
            for each in ([state.find_provider(provider)] if provider else state.providers.values())
            for name, known in each.fleet.hosts.items()
            if known.health in chosen
        )
        return page(found, lambda item: views.Host.of(state, *item), limit, cursor)

    @router.get("/{name}")
    @open_to(OVERSEERS)
    async def get_host(name: str, provider: _Provider = None) -> views.Host:
        """Show a host."""
        return show(name, provider)

    @router.post("/{name}/disable")
    async def disable_host(
        name: str, body: DisableRequest | None = None, provider: _Provider = None
    ) -> views.Host:
        """Give a host nothing new, and perhaps move stacks off it."""
        terms = (body or DisableRequest()).model_dump()
        await service.command(
            lambda state: maintenance.disable(
                state, maintenance.find(state, name, provider), name, **terms
            )
        )
        return show(name, provider)

    @router.post("/{name}/enable")
    async def enable_host(name: str, provider: _Provider = None) -> views.Host:
        """Put a disabled host back into service."""

        def enable(state: State) -> views.Host:
            owner = maintenance.find(state, name, provider)
            maintenance.enable(state, owner, name)
            return views.Host.of(state, owner, name)

        return await service.command(enable)

    @router.post("/{name}/heartbeat", status_code=204)
    async def post_heartbeat(name: str, provider: _Provider = None) -> Response:
        """Say that a host is alive. It is timed on the server's clock."""
        await service.command(
            lambda state: maintenance.beat(state, maintenance.find(state, name, provider), name)
        )
        return Response(status_code=204)

    return router
