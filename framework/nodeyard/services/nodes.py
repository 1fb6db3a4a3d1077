"""Listing, holding and deleting nodes, and reaching a node through its driver."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from nodeyard.engine.auth import node_access, permissions
from nodeyard.engine.control import admin
from nodeyard.engine.leases import names
from nodeyard.engine.nodes import holds
from nodeyard.engine.state import State
from nodeyard.engine.state.caller import Caller
from nodeyard.engine.state.errors import Refused
from nodeyard.model.ids import serial_of
from nodeyard.model.records import Node, NodeState
from nodeyard.runtime.drivers.adapter import DriverAdapter
from nodeyard.runtime.drivers.console_logs import Consoles
from nodeyard.runtime.loop import EngineLoop
from nodeyard.sdk import DriverError, Unsupported
from nodeyard.sdk import State as InstanceState
from nodeyard.services.base import Service
from nodeyard.services.paging import Paging, chosen_states, having
from nodeyard.util import limits
from nodeyard.util.fair_part import Holdings, past_fair_part
from nodeyard.wire import nodes as wire

T = TypeVar("T")


class NodeService(Service):
    def __init__(self, engine: EngineLoop) -> None:
        super().__init__(engine)
        self._calls = Holdings()

    def page(
        self, caller: Caller, states: list[str] | None, paging: Paging, **wanted: str | None
    ) -> wire.NodePage:
        chosen = chosen_states(states, NodeState)
        found = having(self.state.nodes.values(), wanted)
        numbered = (
            (serial_of(n.id), n) for n in found if n.state in chosen and caller.sees(n.tenant)
        )
        return paging.page(wire.NodePage, numbered, node_view)

    def get(self, caller: Caller, node_id: str) -> wire.Node:
        node_id = names.node_id(self.state, caller, node_id)
        return node_view(permissions.find_node(self.state, caller, node_id))

    async def hold(self, caller: Caller, node_id: str, body: wire.HoldRequest) -> wire.Node:
        node_id = names.node_id(self.state, caller, node_id)

        def hold(state: State) -> wire.Node:
            allowed = permissions.authorize_hold(state, caller, node_id, body.ttl)
            plan = holds.plan(state, node_id, body.ttl, allowed)
            if not body.dry_run:
                tenant = None if caller.is_admin else caller.tenant
                holds.hold(state, node_id, body.reason, plan.duration, tenant)
            view, end = node_view(state.nodes[node_id]), state.journal.wall + plan.duration
            view.hold = wire.Hold.of(
                body, ttl_seconds=plan.duration, expires_at=end, warning=plan.warning
            )
            return view

        return await self.engine.command(hold)

    async def delete(self, caller: Caller, node_id: str) -> wire.Node:
        node_id = names.node_id(self.state, caller, node_id)

        def delete(state: State) -> Node:
            permissions.authorize_delete(state, caller, node_id)
            return admin.delete(state, node_id, "an operator" if caller.is_admin else "a user")

        return node_view(await self.engine.command(delete))

    async def forget(self, caller: Caller, node_id: str) -> None:
        node_id = names.node_id(self.state, caller, node_id)
        await self.engine.command(lambda state: admin.forget(state, node_id))

    async def add_keys(self, caller: Caller, node_id: str, keys: list[str]) -> None:
        ticket = await self._admit(caller, node_id, "install SSH keys")
        await self._call_driver(ticket, DriverAdapter.grant, keys)

    async def make_credential(self, caller: Caller, node_id: str, ttl: float) -> wire.Credential:
        ticket = await self._admit(caller, node_id, "make a credential")
        credential = await self._call_driver(ticket, DriverAdapter.credential, ttl)
        if cause := node_access.why_ended(self.state, ticket):
            raise Refused("wrong-state", cause)
        return wire.Credential.of(credential)

    async def console(self, caller: Caller, node_id: str) -> wire.Console:
        node_id = names.node_id(self.state, caller, node_id)
        permissions.authorize_console(self.state, caller, node_id)
        consoles = Consoles(self.engine.coordinator.config.settings.state_dir)
        if text := await self.engine.in_thread(lambda: consoles.read(node_id)):
            return wire.Console(text=text, kept=True)
        ticket = node_access.read_only_ticket(self.state, node_id, caller)
        return wire.Console(text=await self._call_driver(ticket, DriverAdapter.console), kept=False)

    async def _admit(self, caller: Caller, node_id: str, purpose: str) -> node_access.Ticket:
        """Check that the caller may reach the node, and record the access as an event."""
        node_id = names.node_id(self.state, caller, node_id)
        admit = partial(node_access.admit, node_id=node_id, caller=caller, purpose=purpose)
        return await self.engine.command(admit)

    async def _call_driver(
        self, ticket: node_access.Ticket, call: Callable[..., T], *args: Any
    ) -> T:
        adapter, caller = self.engine.coordinator.adapters[ticket.provider], ticket.caller
        if self._calls.is_past_fair_part(caller.account, limits.DIRECT_CALLS, more=1):
            held, what = self._calls[caller.account], "requests for consoles, credentials and keys"
            raise Refused("too-many-requests", past_fair_part(caller.account_name, held, what))
        try:
            with self._calls.holding(caller.account):
                return await self.engine.call_driver(adapter, call, adapter, ticket.instance, *args)
        except DriverError as error:
            code = "unsupported" if isinstance(error, Unsupported) else "provider-failed"
            raise Refused(code, str(error)) from None


def node_view(node: Node) -> wire.Node:
    is_up = node.state not in (NodeState.LAUNCHING, NodeState.DELETING)
    return wire.Node.of(
        node,
        instance_state=(node.instance_state or InstanceState.RUNNING) if is_up else None,
        host=node.booking.host if node.booking else node.host,
        hold=node.hold and wire.Hold.of(node.hold, ttl_seconds=node.hold.duration),
    )
