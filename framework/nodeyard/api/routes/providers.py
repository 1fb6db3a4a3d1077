"""The routes for providers."""

from fastapi import APIRouter

from nodeyard.api.parameters import Paged, States, Wait
from nodeyard.api.permissions import Anyone
from nodeyard.services.providers import ProviderService
from nodeyard.wire import providers as wire


def add_routes(router: APIRouter, providers: ProviderService) -> None:
    @router.get("/v1/providers")
    async def list_providers(
        caller: Anyone, paging: Paged, states: States = None
    ) -> wire.ProviderPage:
        """List the providers in order of priority, with their health and quota."""
        return providers.page(states, paging)

    @router.get("/v1/providers/{name}")
    async def get_provider(caller: Anyone, name: str) -> wire.Provider:
        """Show one provider, with its health and quota."""
        return providers.get(name)

    @router.post("/v1/providers/{name}/pause")
    async def pause_provider(name: str, body: wire.PauseRequest | None = None) -> wire.Provider:
        """Stop new leases and launches on a provider. Its existing nodes keep running."""
        return await providers.pause(name, (body or wire.PauseRequest()).reason)

    @router.post("/v1/providers/{name}/resume")
    async def resume_provider(name: str) -> wire.Provider:
        """Resume a provider that is paused or suspended, or whose leak clean-up has halted."""
        return await providers.resume(name)

    @router.post("/v1/providers/{name}/purge")
    async def purge_provider(name: str, body: wire.PurgeRequest, wait: Wait = 0) -> wire.Purge:
        """Show or delete strays, or the resources that another installation left.

        With `wait`, the reply is delayed until the provider no longer lists any of them.
        """
        return await providers.purge(name, body, wait)
