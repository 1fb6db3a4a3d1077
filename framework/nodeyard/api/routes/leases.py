"""The routes for leases."""

from fastapi import APIRouter, Response

from nodeyard.api.parameters import Paged, States, Tenant, Wait
from nodeyard.api.permissions import Anyone, User
from nodeyard.services.leases import LeaseService
from nodeyard.wire import leases as wire


def add_routes(router: APIRouter, leases: LeaseService) -> None:
    @router.post("/v1/leases", status_code=201)
    async def create_lease(
        caller: User, body: wire.LeaseRequest, response: Response, wait: Wait = 0
    ) -> wire.Lease:
        """Create a lease for nodes. `wait` delays the reply until it is no longer pending."""
        lease = await leases.create(caller, body, wait)
        response.headers["Location"] = f"/v1/leases/{lease.id}"
        return lease

    @router.get("/v1/leases")
    async def list_leases(
        caller: Anyone, paging: Paged, states: States = None, tenant: Tenant = None
    ) -> wire.LeasePage:
        """List leases, oldest first. An ended lease stays in the list for a day."""
        return leases.page(caller, states, tenant, paging)

    @router.get("/v1/leases/{lease_id}")
    async def get_lease(caller: Anyone, lease_id: str, wait: Wait = 0) -> wire.Lease:
        """Show a lease. `wait` delays the reply until the lease is no longer pending."""
        return await leases.get(caller, lease_id, wait)

    @router.post("/v1/leases/{lease_id}/renew")
    async def renew_lease(
        caller: User, lease_id: str, body: wire.RenewRequest | None = None
    ) -> wire.Lease:
        """Renew a lease, so that its ttl counts again from now."""
        return await leases.renew(caller, lease_id, body.ttl if body else None)

    @router.delete("/v1/leases/{lease_id}")
    async def release_lease(caller: User, lease_id: str) -> wire.Lease:
        """Release a lease, or cancel it if it is pending. The request is safe to repeat."""
        return await leases.release(caller, lease_id)
