"""The routes for nodes."""

from collections.abc import Callable
from typing import Any, TypeVar

from fastapi import APIRouter, Response, WebSocket

from nodeyard.api import views
from nodeyard.api.bodies import CredentialRequest, HoldRequest, KeysRequest
from nodeyard.api.commands import Commands
from nodeyard.api.parameters import DEFAULT_LIMIT, Cursor, Limit, States, chosen_states, page
from nodeyard.api.permissions import EVERYONE, USERS, Tenant, Who, open_to
from nodeyard.api.routers import new_router
from nodeyard.engine import access, holds, operators, rights
from nodeyard.engine.errors import Refused
from nodeyard.engine.state import State
from nodeyard.model.ids import serial_of
from nodeyard.model.records import Node, NodeState
from nodeyard.runtime.backend import Backend
from nodeyard.runtime.consoles import Consoles
from nodeyard.runtime.service import Service
from nodeyard.sdk import DriverError, Unsupported
from nodeyard.units import format_time

T = TypeVar("T")


def routes(service: Service) -> APIRouter:
    router, commands = new_router("/nodes", "nodes"), Commands(service)
    consoles = Consoles(service.coordinator.config.settings.state_dir)

    async def ask_driver(ticket: access.Ticket, method: Callable[..., T], *args: Any) -> T:
        backend = service.coordinator.backends[ticket.provider]
        try:
            return await service.for_a_holder(backend, method, backend, ticket.instance, *args)
        except DriverError as error:
            code = "unsupported" if isinstance(error, Unsupported) else "provider-failed"
            raise Refused(code, str(error)) from None

    @router.get("", response_model=views.NodePage)
    @open_to(EVERYONE)
    async def list_nodes(
        caller: Who,
        states: States = None,
        provider: str | None = None,
        label: str | None = None,
        tenant: Tenant = None,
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
            and tenant in (None, node.tenant)
            and caller.sees(node.tenant)
        )
        return page(numbered, views.Node.of, limit, cursor)

    @router.get("/{node_id}")
    @open_to(EVERYONE)
    async def get_node(caller: Who, node_id: str) -> views.Node:
        return views.Node.of(rights.find_node(service.state, caller, node_id))

    @router.post("/{node_id}/hold")
    @open_to(USERS)
    async def hold_node(caller: Who, node_id: str, body: HoldRequest) -> views.Node:
        """Keep the node for debugging, past the end of its lease."""

        def hold(state: State) -> Node:
            ttl = rights.vet_hold(state, caller, node_id, body.ttl)
            tenant = None if caller.is_admin else caller.tenant
            return holds.hold(state, node_id, body.reason, ttl, tenant)

        return views.Node.of(await service.command(hold))

    @router.delete("/{node_id}")
    @open_to(USERS)
    async def delete_node(caller: Who, node_id: str) -> views.Node:
        """Delete the node, in any state. A lease that is using it fails."""

        def delete(state: State) -> Node:
            rights.vet_delete(state, caller, node_id)
            return operators.delete(state, node_id, "an operator" if caller.is_admin else "a user")

        return views.Node.of(await service.command(delete))

    @router.post("/{node_id}/forget", status_code=204)
    async def forget_node(node_id: str) -> None:
        """Drop the record without waiting for the provider. What is left is swept as a leak."""
        await service.command(lambda state: operators.forget(state, node_id))

    @router.post("/{node_id}/keys", status_code=204)
    @open_to(USERS)
    async def add_keys(caller: Who, node_id: str, body: KeysRequest) -> None:
        """Install more SSH keys on a leased or held node, for as long as it lives."""
        ticket = await service.command(
            lambda state: access.admit(state, node_id, caller, "install SSH keys")
        )
        await ask_driver(ticket, Backend.grant, body.ssh_keys)

    @router.post("/{node_id}/credential")
    @open_to(USERS)
    async def make_credential(
        caller: Who, node_id: str, response: Response, body: CredentialRequest | None = None
    ) -> views.Credential:
        """Make an expiring secret for a leased or held node. It is not stored."""
        ticket = await service.command(
            lambda state: access.admit(state, node_id, caller, "make a credential")
        )
        made = await ask_driver(ticket, Backend.credential, (body or CredentialRequest()).ttl)
        if cause := access.why_ended(service.state, ticket):
            raise Refused("wrong-state", cause)
        response.headers["Cache-Control"] = "no-store"
        expires_at = format_time(made.expires_at)
        return views.Credential(type=made.type, content=made.content, expires_at=expires_at)

    @router.get("/{node_id}/console")
    @open_to(USERS)
    async def get_console(caller: Who, node_id: str) -> views.Console:
        """Read the console log of a live node, or the one that was kept after a failed boot."""
        rights.vet_console(service.state, caller, node_id)
        if text := await service.in_thread(lambda: consoles.read(node_id)):
            return views.Console(text=text, kept=True)
        text = await ask_driver(access.look_at(service.state, node_id, caller), Backend.console)
        return views.Console(text=text, kept=False)

    @router.websocket("/{node_id}/exec")
    @open_to(USERS)
    async def run_command(caller: Who, socket: WebSocket, node_id: str) -> None:
        await commands.serve(socket, node_id, caller)

    return router
