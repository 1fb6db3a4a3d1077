"""The routes for stacks."""

from fastapi import APIRouter, Response

from nodeyard.api.parameters import Paged, States, Tenant, Wait
from nodeyard.api.permissions import Anyone, User
from nodeyard.services.stacks import StackService
from nodeyard.wire import stacks as wire


def add_routes(router: APIRouter, stacks: StackService) -> None:
    @router.post("/v1/stacks")
    async def apply_stack(caller: User, body: wire.ApplyRequest) -> wire.StackChange:
        """Create or update a stack, reserving capacity for all of its members or for none."""
        return await stacks.apply(caller, body)

    @router.get("/v1/stacks")
    async def list_stacks(
        caller: Anyone, paging: Paged, states: States = None, tenant: Tenant = None
    ) -> wire.StackPage:
        """List the stacks that the caller may see, oldest first."""
        return stacks.page(caller, states, tenant, paging)

    @router.get("/v1/stacks/{name}")
    async def get_stack(caller: Anyone, name: str, wait: Wait = 0) -> wire.Stack:
        """Show a stack. `wait` delays the reply until the stack is no longer changing."""
        return await stacks.get(caller, name, wait)

    @router.post("/v1/stacks/{name}/replan")
    async def replan_stack(caller: User, name: str, body: wire.ReplanRequest) -> wire.StackChange:
        """Choose hosts again for the members of a stack that have not started."""
        return await stacks.rearrange(caller, name, body)

    @router.post("/v1/stacks/{name}/migrate")
    async def migrate_member(
        caller: User, name: str, body: wire.MigrateRequest
    ) -> wire.StackChange:
        """Move one member of a stack to another host, keeping all of the stack's rules."""
        return await stacks.rearrange(caller, name, body)

    @router.delete("/v1/stacks/{name}", status_code=204, response_class=Response)
    async def delete_stack(caller: User, name: str, wait: Wait = 0) -> None:
        """Delete a stack and its nodes. `wait` delays the reply until the nodes are gone."""
        await stacks.delete(caller, name, wait)
