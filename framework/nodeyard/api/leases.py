"""The routes for leases."""

from functools import partial
from typing import Any

from fastapi import APIRouter, Response

from nodeyard.api import views
from nodeyard.api.bodies import LeaseRequest, RenewRequest
from nodeyard.api.parameters import DEFAULT_LIMIT, Cursor, Limit, States, Wait, chosen_states, page
from nodeyard.api.permissions import EVERYONE, USERS, Tenant, Who, open_to
from nodeyard.api.routers import new_router
from nodeyard.engine import leases, rights
from nodeyard.engine.callers import Caller
from nodeyard.engine.errors import Refused
from nodeyard.engine.state import State
from nodeyard.model.codec import key_for
from nodeyard.model.ids import serial_of
from nodeyard.model.records import Lease, LeaseState
from nodeyard.runtime.service import Service
from nodeyard.statedir import RUN_KEY_PREFIX


class Desk:
    """What can be asked of one lease, by the routes below or by the shortcut."""

    def __init__(self, service: Service, temporary: bool) -> None:
        """A server inside a run is `temporary`: it takes only runs' leases, which end with it."""
        self._service, self._temporary = service, temporary

    async def create(self, caller: Caller, body: LeaseRequest, wait: float) -> views.Lease:
        if self._temporary and not (body.key or "").startswith(RUN_KEY_PREFIX):
            message = "this server lives inside one `nodeyard run`; start `nodeyard serve`"
            raise Refused("temporary-server", message)

        def create(state: State) -> Lease:
            request = body.to_request(state.policy.usual_priority(caller.owner))
            if (caller.owner, body.key) not in state.keys:
                rights.vet_lease(state, caller, request)
            return leases.create(
                state,
                caller.owner,
                request,
                body.key,
                ends_with_server=self._temporary,
                restricted=not caller.is_admin,
            )

        return await self.show(caller, (await self._service.command(create)).id, wait)

    async def show(self, caller: Caller, lease_id: str, wait: float = 0) -> views.Lease:
        service, find = self._service, partial(rights.find_lease, caller=caller, lease_id=lease_id)
        if wait:
            await service.wait_until(
                key_for(Lease, lease_id),
                lambda state: find(state).state is not LeaseState.PENDING,
                wait,
            )
        return views.Lease.of(service.state, find(service.state))

    async def renew(self, caller: Caller, lease_id: str, ttl: float | None) -> views.Lease:
        rights.find_lease(self._service.state, caller, lease_id)
        rights.vet_ttl(self._service.state, caller, ttl)
        await self._service.command(lambda state: leases.renew(state, lease_id, ttl))
        return await self.show(caller, lease_id)

    async def release(self, caller: Caller, lease_id: str) -> views.Lease:
        lease = rights.find_lease(self._service.state, caller, lease_id)
        by = "its holder" if lease.tenant == caller.tenant else "an admin"
        await self._service.command(lambda state: leases.release(state, lease_id, by))
        return await self.show(caller, lease_id)


def location(lease: views.Lease) -> str:
    return f"/v1/leases/{lease.id}"


def routes(service: Service, desk: Desk) -> APIRouter:
    router = new_router("/leases", "leases")

    @router.post("", status_code=201)
    @open_to(USERS)
    async def create_lease(
        caller: Who, body: LeaseRequest, response: Response, wait: Wait = 0
    ) -> views.Lease:
        """Ask for nodes. `wait` holds the reply until the lease is no longer pending."""
        lease = await desk.create(caller, body, wait)
        response.headers["Location"] = location(lease)
        return lease

    @router.get("", response_model=views.LeasePage)
    @open_to(EVERYONE)
    async def list_leases(
        caller: Who,
        states: States = None,
        tenant: Tenant = None,
        limit: Limit = DEFAULT_LIMIT,
        cursor: Cursor = None,
    ) -> Any:
        """List leases, oldest first. An ended lease is kept for a day."""
        state, chosen = service.state, chosen_states(states, LeaseState)
        found = (
            lease
            for lease in state.leases.values()
            if lease.state in chosen
            and tenant in (None, lease.tenant)
            and caller.sees(lease.tenant)
        )
        numbered = ((serial_of(lease.id), lease) for lease in found)
        return page(numbered, partial(views.Lease.of, state), limit, cursor)

    @router.get("/{lease_id}")
    @open_to(EVERYONE)
    async def get_lease(caller: Who, lease_id: str, wait: Wait = 0) -> views.Lease:
        """Show a lease. `wait` holds the reply until it is no longer pending."""
        return await desk.show(caller, lease_id, wait)

    @router.post("/{lease_id}/renew")
    @open_to(USERS)
    async def renew_lease(
        caller: Who, lease_id: str, body: RenewRequest | None = None
    ) -> views.Lease:
        """Start the lease's ttl afresh."""
        return await desk.renew(caller, lease_id, body.ttl if body else None)

    @router.delete("/{lease_id}")
    @open_to(USERS)
    async def release_lease(caller: Who, lease_id: str) -> views.Lease:
        """Release the lease, or cancel it if it is pending. Repeating this is fine."""
        return await desk.release(caller, lease_id)

    return router
