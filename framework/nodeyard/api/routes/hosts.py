"""The routes for hosts."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from nodeyard.api.parameters import Paged, States
from nodeyard.api.permissions import GlobalReader
from nodeyard.services.hosts import HostService
from nodeyard.wire import hosts as wire

_Provider = Annotated[str | None, Query(description="Required if several providers have the host.")]


def add_routes(router: APIRouter, hosts: HostService) -> None:
    @router.get("/v1/hosts")
    async def list_hosts(
        caller: GlobalReader, paging: Paged, provider: str | None = None, states: States = None
    ) -> wire.HostPage:
        """List the hosts of every provider whose host inventory is in use."""
        return hosts.page(provider, states, paging)

    @router.get("/v1/hosts/{name}")
    async def get_host(caller: GlobalReader, name: str, provider: _Provider = None) -> wire.Host:
        """Show one host, with its capacity and the nodes that are on it."""
        return hosts.get(name, provider)

    @router.post("/v1/hosts/{name}/disable")
    async def disable_host(
        name: str, body: wire.DisableRequest | None = None, provider: _Provider = None
    ) -> wire.Host:
        """Stop placing nodes on a host, and optionally move stack members off it."""
        return await hosts.disable(name, provider, body or wire.DisableRequest())

    @router.post("/v1/hosts/{name}/enable")
    async def enable_host(name: str, provider: _Provider = None) -> wire.Host:
        """Put a disabled host back into service."""
        return await hosts.enable(name, provider)

    @router.post("/v1/hosts/{name}/heartbeat", status_code=204, response_class=Response)
    async def post_heartbeat(name: str, provider: _Provider = None) -> None:
        """Report that a host is alive. The heartbeat is timed on the server's clock."""
        await hosts.record_heartbeat(name, provider)
