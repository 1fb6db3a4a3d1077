"""The routes for nodes."""

from typing import Any

from fastapi import APIRouter, WebSocket

from nodeyard.api import views
from nodeyard.api.bodies import HoldRequest, KeysRequest
from nodeyard.api.commands import Commands
from nodeyard.api.parameters import DEFAULT_LIMIT, Cursor, Limit, States, chosen_states, page
from nodeyard.engine import access, holds, operators
from nodeyard.engine.errors import Refused
from nodeyard.model.ids import serial_of
from nodeyard.model.records import NodeState
from nodeyard.runtime.service import Service
from nodeyard.sdk import DriverError


def routes(service: Service) -> APIRouter:
    router, commands = APIRouter(prefix="/nodes", tags=["nodes"]), Commands(service)

    @router.get("", response_model=views.NodePage)
    async def list_nodes(
        states: States = None,
        provider: str | None = None,
        label: str | None = None,
        limit: Limit = DEFAULT_LIMIT,
        cursor: Cursor = None,
    ) -> Any:
        """List live nodes, oldest first."""
        chosen = chosen_states(states, NodeState)
        numbered = (
            (serial_of(node.id), node)
            for node in service.state.nodes.values()
            if node.state in chosen
            and provider in (None, node.provider)
            and label in (None, node.label)
        )
        return page(numbered, views.Node.of, limit, cursor)

    @router.get("/{node_id}")
    async def get_node(node_id: str) -> views.Node:
        return views.Node.of(service.state.find_node(node_id))

    @router.post("/{node_id}/hold")
    async def hold_node(node_id: str, body: HoldRequest) -> views.Node:
        """Keep the node for debugging, past the end of its lease."""
        node = await service.command(
            lambda state: holds.hold(state, node_id, body.reason, body.ttl)
        )
        return views.Node.of(node)

    @router.delete("/{node_id}")
    async def delete_node(node_id: str) -> views.Node:
        """Delete the node, in any state. A lease that is using it fails."""
        return views.Node.of(await service.command(lambda state: operators.delete(state, node_id)))

    @router.post("/{node_id}/forget", status_code=204)
    async def forget_node(node_id: str) -> None:
        """Drop the record without waiting for the provider. What is left is swept as a leak."""
        await service.command(lambda state: operators.forget(state, node_id))

    @router.post("/{node_id}/keys", status_code=204)
    async def add_keys(node_id: str, body: KeysRequest) -> None:
        """Install more SSH keys on a leased or held node, for as long as it lives."""
        ticket = access.admit(service.state, node_id)
        backend = service.coordinator.backends[ticket.provider]
        try:
            await service.for_a_holder(backend, backend.grant, ticket.instance, body.ssh_keys)
        except DriverError as error:
            raise Refused("provider-failed", str(error)) from None

    @router.websocket("/{node_id}/exec")
    async def run_command(socket: WebSocket, node_id: str) -> None:
        await commands.serve(socket, node_id)

    return router
