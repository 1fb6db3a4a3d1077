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
from nodeyard.model.records import Lease, LeaseState
from nodeyard.runtime.service import Service
from nodeyard.statedir import RUN_KEY_PREFIX

_TENANT = "default"


def routes(service: Service, temporary: bool) -> APIRouter:
    """A server inside a run is `temporary`: it takes only runs' leases, which end with it."""
    router = new_router("/leases", "leases")

    async def show(lease_id: str, wait: float = 0) -> views.Lease:
        if wait:
            await service.wait_until(
                key_for(Lease, lease_id),
                lambda state: state.find_lease(lease_id).state is not LeaseState.PENDING,
                wait,
            )
        return views.Lease.of(service.state, service.state.find_lease(lease_id))

    @router.post("", status_code=201)
    async def create_lease(body: LeaseRequest, response: Response, wait: Wait = 0) -> views.Lease:
        """Ask for nodes. `wait` holds the reply until the lease is no longer pending."""
        if temporary and not (body.key or "").startswith(RUN_KEY_PREFIX):
            message = "this server lives inside one `nodeyard run`; start `nodeyard serve`"
            raise Refused("temporary-server", message)
        request = body.to_request()
        lease = await service.command(
            lambda state: leases.create(
                state, _TENANT, request, body.key, ends_with_server=temporary
            )
        )
        response.headers["Location"] = f"/v1/leases/{lease.id}"
        return await show(lease.id, wait)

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
        return await show(lease_id, wait)

    @router.post("/{lease_id}/renew")
    async def renew_lease(lease_id: str, body: RenewRequest | None = None) -> views.Lease:
        """Start the lease's ttl afresh."""
        await service.command(
            lambda state: leases.renew(state, lease_id, body.ttl if body else None)
        )
        return await show(lease_id)

    @router.delete("/{lease_id}")
    async def release_lease(lease_id: str) -> views.Lease:
        """Release the lease, or cancel it if it is pending. Repeating this is fine."""
        await service.command(lambda state: leases.release(state, lease_id))
        return await show(lease_id)

    return router
