"""The routes for nodes."""

from fastapi import APIRouter, Response

from nodeyard.api.parameters import NO_STORE, Paged, States, Tenant
from nodeyard.api.permissions import Admin, Anyone, User
from nodeyard.services.nodes import NodeService
from nodeyard.wire import nodes as wire


def add_routes(router: APIRouter, nodes: NodeService) -> None:
    @router.get("/v1/nodes")
    async def list_nodes(
        caller: Anyone,
        paging: Paged,
        states: States = None,
        provider: str | None = None,
        label: str | None = None,
        tenant: Tenant = None,
    ) -> wire.NodePage:
        """List the live nodes that the caller may see, oldest first."""
        return nodes.page(caller, states, paging, provider=provider, label=label, tenant=tenant)

    @router.get("/v1/nodes/{node_id}")
    async def get_node(caller: Anyone, node_id: str) -> wire.Node:
        """Show one node, with its state and how to connect to it."""
        return nodes.get(caller, node_id)

    @router.post("/v1/nodes/{node_id}/hold")
    async def hold_node(caller: User, node_id: str, body: wire.HoldRequest) -> wire.Node:
        """Keep a node for `ttl` from now, even if its lease ends. No hold is ever shortened."""
        return await nodes.hold(caller, node_id, body)

    @router.delete("/v1/nodes/{node_id}")
    async def delete_node(caller: User, node_id: str) -> wire.Node:
        """Delete a node in any state, which fails the lease that is using it."""
        return await nodes.delete(caller, node_id)

    @router.post("/v1/nodes/{node_id}/forget", status_code=204)
    async def forget_node(caller: Admin, node_id: str) -> None:
        """Remove a node's record without waiting for the provider to delete it.

        Whatever remains at the provider is later cleaned up as a leak.
        """
        await nodes.forget(caller, node_id)

    @router.post("/v1/nodes/{node_id}/keys", status_code=204)
    async def add_keys(caller: User, node_id: str, body: wire.KeysRequest) -> None:
        """Install more SSH keys on a leased or held node, for the rest of its life."""
        await nodes.add_keys(caller, node_id, body.ssh_keys)

    @router.post("/v1/nodes/{node_id}/credential")
    async def make_credential(
        caller: User, node_id: str, response: Response, body: wire.CredentialRequest | None = None
    ) -> wire.Credential:
        """Create a short-lived credential for a leased or held node, without storing it."""
        response.headers.update(NO_STORE)
        return await nodes.make_credential(caller, node_id, (body or wire.CredentialRequest()).ttl)

    @router.get("/v1/nodes/{node_id}/console")
    async def get_console(caller: User, node_id: str) -> wire.Console:
        """Read the console log of a live node, or the log saved after a failed boot."""
        return await nodes.console(caller, node_id)
