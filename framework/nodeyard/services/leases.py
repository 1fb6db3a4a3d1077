"""Creating, listing, renewing and releasing leases."""

import math
from functools import partial

from nodeyard.engine.auth import permissions
from nodeyard.engine.leases import leases, names
from nodeyard.engine.state import State
from nodeyard.engine.state.caller import Caller
from nodeyard.engine.state.errors import Refused
from nodeyard.model.codec import key_for
from nodeyard.model.ids import serial_of
from nodeyard.model.records import Lease, LeaseState, Request
from nodeyard.model.token_records import Role
from nodeyard.runtime.loop import EngineLoop
from nodeyard.services.base import Service
from nodeyard.services.nodes import node_view
from nodeyard.services.paging import Paging, chosen_states
from nodeyard.util.state_files import RUN_KEY_PREFIX
from nodeyard.wire import leases as wire


class LeaseService(Service):
    def __init__(self, engine: EngineLoop, temporary: bool) -> None:
        """A `temporary` server runs within `nodeyard run`, and its leases end when it stops."""
        super().__init__(engine)
        self._temporary = temporary

    async def create(self, caller: Caller, body: wire.LeaseRequest, wait: float) -> wire.Lease:
        if self._temporary and not (body.key or "").startswith(RUN_KEY_PREFIX):
            message = "this server is only for `nodeyard run`; start `nodeyard serve`"
            raise Refused("temporary-server", message)

        def create(state: State) -> Lease:
            fields = body.model_dump(exclude={"key"})
            fields["ssh_keys"] = tuple(body.ssh_keys)
            if body.priority is None:
                fields["priority"] = state.policy.usual_priority(caller.owner)
            request = Request(**fields)
            if (caller.owner, body.key) not in state.keys:
                permissions.authorize_lease(state, caller, request)
            return leases.create(
                state,
                caller.owner,
                request,
                body.key,
                ends_with_server=self._temporary,
                restricted=not caller.is_admin,
            )

        return await self.get(caller, (await self.engine.command(create)).id, wait)

    def page(
        self, caller: Caller, states: list[str] | None, tenant: str | None, paging: Paging
    ) -> wire.LeasePage:
        chosen = chosen_states(states, LeaseState)
        seen = self.state.leases if caller.sees_all else self.state.leases_of[caller.owner].by_id
        numbered = (
            (serial_of(each.id), each)
            for each in seen.values()
            if each.state in chosen and tenant in (None, each.tenant)
        )
        return paging.page(wire.LeasePage, numbered, partial(lease_view, self.state))

    async def get(self, caller: Caller, lease_id: str, wait: float = 0) -> wire.Lease:
        lease_id = names.lease_id(self.state, caller, lease_id)

        def is_decided(state: State) -> bool:
            return permissions.find_lease(state, caller, lease_id).state is not LeaseState.PENDING

        if wait:
            await self.engine.wait_until(key_for(Lease, lease_id), is_decided, wait)
        return lease_view(self.state, permissions.find_lease(self.state, caller, lease_id))

    async def renew(self, caller: Caller, lease_id: str, ttl: float | None) -> wire.Lease:
        lease_id = names.lease_id(self.state, caller, lease_id)
        permissions.authorize_renewal(self.state, caller, lease_id, ttl)
        await self.engine.command(lambda state: leases.renew(state, lease_id, ttl))
        return await self.get(caller, lease_id)

    async def release(self, caller: Caller, lease_id: str) -> wire.Lease:
        lease_id = names.lease_id(self.state, caller, lease_id)
        lease = permissions.find_lease(self.state, caller, lease_id)
        permissions.authorize_change(self.state, caller, lease)
        other = "an admin" if caller.is_admin else f"{caller.name}, another token of its tenant"
        by = "its holder" if lease.created_by == caller.name else other
        await self.engine.command(lambda state: leases.release(state, lease_id, by))
        return await self.get(caller, lease_id)


def is_vital(engine: EngineLoop, caller: Caller, lease_id: str, *, is_renewal: bool) -> bool:
    """Say whether the caller may release or renew the lease, and has not just done so."""
    state = engine.state
    lease = state.leases.get(names.lease_id(state, caller, lease_id))
    if lease is None or lease.closed_at is not None or caller.role is Role.VIEWER:
        return False
    try:
        permissions.authorize_change(state, caller, permissions.find_lease(state, caller, lease.id))
    except Refused:
        return False
    if not is_renewal:
        return True
    return leases.is_due_for_renewal(state, lease, engine.coordinator.clock.monotonic())


def lease_view(state: State, lease: Lease, *, with_nodes: bool = True) -> wire.Lease:
    ended = lease.closed_at is not None
    nodes = state.members.get(lease.id, {}).values() if ended else state.nodes_of(lease)
    shown = sorted(nodes, key=lambda node: serial_of(node.id)) if with_nodes else []
    latest = min(lease.closed_at or math.inf, lease.end.expires_at if lease.end else math.inf)
    expiry = lease.expires_at and min(lease.expires_at, latest)
    if not ended and any(state.hooks.keeps_lease(state, lease)):
        expiry = lease.end.expires_at if lease.end else None
    return wire.Lease.of(
        lease,
        expires_at=expiry,
        nodes=[node_view(node) for node in shown],
        name=lease.request.name,
        requested=lease.request.nodes,
        host=lease.request.host,
        priority=lease.request.priority,
        ttl_seconds=lease.ttl,
        metadata=lease.request.metadata,
        ended_at=lease.closed_at,
    )
