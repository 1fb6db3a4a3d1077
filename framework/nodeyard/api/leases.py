"""The routes for leases."""

from functools import partial
from typing import Any

from fastapi import APIRouter, Response

from nodeyard.api import views
from nodeyard.api.bodies import LeaseRequest, RenewRequest
from nodeyard.api.parameters import DEFAULT_LIMIT, Cursor, Limit, States, Wait, chosen_states, page
from nodeyard.api.routers import new_router
from nodeyard.engine import leases
from nodeyard.engine.errors import Refused
from nodeyard.model.codec import key_for
from nodeyard.model.ids import serial_of
from nodeyard.model.records import Lease, LeaseState, Request
from nodeyard.runtime.service import Service
from nodeyard.statedir import RUN_KEY_PREFIX

_TENANT = "default"


class Desk:
    """What can be asked of one lease, by the routes below or by the shortcut."""

    def __init__(self, service: Service, temporary: bool) -> None:
        """A server inside a run is `temporary`: it takes only runs' leases, which end with it."""
        self._service, self._temporary = service, temporary

    async def create(self, request: Request, key: str | None, wait: float) -> views.Lease:
        if self._temporary and not (key or "").startswith(RUN_KEY_PREFIX):
            message = "this server lives inside one `nodeyard run`; start `nodeyard serve`"
            raise Refused("temporary-server", message)
        lease = await self._service.command(
            lambda state: leases.create(
                state, _TENANT, request, key, ends_with_server=self._temporary
            )
        )
        return await self.show(lease.id, wait)

    async def show(self, lease_id: str, wait: float = 0) -> views.Lease:
        service = self._service
        if wait:
            await service.wait_until(
                key_for(Lease, lease_id),
                lambda state: state.find_lease(lease_id).state is not LeaseState.PENDING,
                wait,
            )
        return views.Lease.of(service.state, service.state.find_lease(lease_id))

    async def renew(self, lease_id: str, ttl: float | None) -> views.Lease:
        await self._service.command(lambda state: leases.renew(state, lease_id, ttl))
        return await self.show(lease_id)

    async def release(self, lease_id: str) -> views.Lease:
        await self._service.command(lambda state: leases.release(state, lease_id))
        return await self.show(lease_id)


def location(lease: views.Lease) -> str:
    return f"/v1/leases/{lease.id}"


def routes(service: Service, desk: Desk) -> APIRouter:
    router = new_router("/leases", "leases")

    @router.post("", status_code=201)
    async def create_lease(body: LeaseRequest, response: Response, wait: Wait = 0) -> views.Lease:
        """Ask for nodes. `wait` holds the reply until the lease is no longer pending."""
        lease = await desk.create(body.to_request(), body.key, wait)
        response.headers["Location"] = location(lease)
        return lease

    @router.get("", response_model=views.LeasePage)
    async def list_leases(
        states: States = None, limit: Limit = DEFAULT_LIMIT, cursor: Cursor = None
    ) -> Any:
        """List leases, oldest first. An ended lease is kept for a day."""
        state, chosen = service.state, chosen_states(states, LeaseState)
        found = (lease for lease in state.leases.values() if lease.state in chosen)
        numbered = ((serial_of(lease.id), lease) for lease in found)
        return page(numbered, partial(views.Lease.of, state), limit, cursor)

    @router.get("/{lease_id}")
    async def get_lease(lease_id: str, wait: Wait = 0) -> views.Lease:
        """Show a lease. `wait` holds the reply until it is no longer pending."""
        return await desk.show(lease_id, wait)

    @router.post("/{lease_id}/renew")
    async def renew_lease(lease_id: str, body: RenewRequest | None = None) -> views.Lease:
        """Start the lease's ttl afresh."""
        return await desk.renew(lease_id, body.ttl if body else None)

    @router.delete("/{lease_id}")
    async def release_lease(lease_id: str) -> views.Lease:
        """Release the lease, or cancel it if it is pending. Repeating this is fine."""
        return await desk.release(lease_id)

    return router
