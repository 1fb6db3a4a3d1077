"""The routes for stacks."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from fastapi import APIRouter, Response

from nodeyard.api import stackviews as views
from nodeyard.api.bodies import ApplyRequest, MigrateRequest, PlanRequest, ReplanRequest
from nodeyard.api.parameters import DEFAULT_LIMIT, Cursor, Limit, States, Wait, chosen_states, page
from nodeyard.api.permissions import EVERYONE, USERS, Tenant, Who, open_to
from nodeyard.api.routers import new_router
from nodeyard.engine import operators, rights
from nodeyard.engine.callers import Caller
from nodeyard.engine.errors import Refused
from nodeyard.engine.stacks import committing, members, orders
from nodeyard.engine.stacks.drafting import Draft
from nodeyard.engine.stacks.footholds import Footholds, SearchFirst
from nodeyard.engine.stacks.members import StackState
from nodeyard.engine.state import State
from nodeyard.placement.errors import Malformed
from nodeyard.placement.problem import Plan, Status
from nodeyard.placement.reading import read_stack
from nodeyard.runtime.service import ANY_CHANGE, Service

_Order = Callable[[State, Footholds], Sequence[Draft]]

_LISTING_SECONDS = 30.0
_SEARCHES = 4


def routes(service: Service) -> APIRouter:
    router = new_router("/stacks", "stacks")

    async def look_afresh(names: Sequence[str]) -> None:
        """Have the hosts listed, so that no refusal rests on what has since left them."""

        def ask(state: State) -> None:
            for name in names:
                operators.ask_for_listing(state, name)

        def answered(state: State) -> bool:
            asked = (each for each in state.providers.values() if each.name in names)
            return not any(each.polling.asked and each.configured for each in asked)

        await service.command(ask)
        await service.wait_until(ANY_CHANGE, answered, _LISTING_SECONDS)

    async def drafted(order: _Order, footholds: Footholds) -> Sequence[Draft]:
        while True:
            try:
                return order(service.state, footholds)
            except SearchFirst as need:
                await service.in_thread(need.search)

    async def carry_out(order: _Order, terms: PlanRequest) -> views.StackChange:
        """Search on a thread, and have the engine check the plan against what is there by then."""

        def accept(tried: Draft, plan: Plan, state: State) -> views.StackChange | None:
            try:
                fresh = order(state, footholds)
            except SearchFirst:
                return None
            if (draft := committing.still_good(fresh, tried, plan)) is None:
                return None
            change = views.StackChange.of(state, draft, plan, terms.dry_run)
            if not terms.dry_run:
                committing.carry_out(state, draft, plan)
            return change

        for _ in range(_SEARCHES):
            footholds = Footholds()
            drafts = await drafted(order, footholds)
            problems = [draft.problem for draft in drafts]
            search = partial(service.coordinator.planner.search, problems, terms.budget)
            plans = await service.in_thread(search)
            if plans[-1].status is not Status.PLACED:
                raise committing.why_unplaced(drafts, plans)
            if change := await service.command(partial(accept, drafts[len(plans) - 1], plans[-1])):
                return change
        raise Refused("undecided", "the hosts changed during each search; try again")

    async def rearrange(
        caller: Caller, name: str, order: Callable[[State], Sequence[Draft]], terms: PlanRequest
    ) -> views.StackChange:
        def checked(state: State, _: Footholds) -> Sequence[Draft]:
            # The name may have changed hands, and a move can make new nodes as an apply does.
            stack = rights.find_stack(state, caller, name)
            if not caller.is_admin:
                orders.providers_for(state, stack.record.spec, caller)
            return order(state)

        await look_afresh([rights.find_stack(service.state, caller, name).record.provider])
        return await carry_out(checked, terms)

    @router.post("")
    @open_to(USERS)
    async def apply_stack(caller: Who, body: ApplyRequest) -> views.StackChange:
        """Create or update a stack. All of it is booked, or none."""
        try:
            spec = await service.in_thread(partial(read_stack, body.stack))
        except Malformed as error:
            raise Refused("invalid-request", str(error)) from None
        await look_afresh([each.name for each in orders.providers_for(service.state, spec, caller)])
        return await carry_out(lambda state, found: orders.apply(state, spec, caller, found), body)

    @router.get("", response_model=views.StackPage)
    @open_to(EVERYONE)
    async def list_stacks(
        caller: Who,
        states: States = None,
        tenant: Tenant = None,
        limit: Limit = DEFAULT_LIMIT,
        cursor: Cursor = None,
    ) -> Any:
        """List stacks, oldest first."""
        state, chosen = service.state, chosen_states(states, StackState)
        found = (
            each
            for each in state.stacks.values()
            if tenant in (None, each.record.tenant)
            and caller.sees(each.record.tenant)
            and members.condition(state, each) in chosen
        )
        numbered = ((stack.record.serial, stack) for stack in found)
        return page(numbered, partial(views.Stack.of, state), limit, cursor)

    @router.get("/{name}")
    @open_to(EVERYONE)
    async def get_stack(caller: Who, name: str, wait: Wait = 0) -> views.Stack:
        """Show a stack. `wait` holds the reply until it is no longer changing."""
        find = partial(rights.find_stack, caller=caller, name=name)
        await service.wait_until(
            ANY_CHANGE,
            lambda state: members.condition(state, find(state)) != StackState.CHANGING,
            wait,
        )
        return views.Stack.of(service.state, find(service.state))

    @router.post("/{name}/replan")
    @open_to(USERS)
    async def replan_stack(caller: Who, name: str, body: ReplanRequest) -> views.StackChange:
        """Place anew the members that have not started."""
        return await rearrange(
            caller, name, lambda state: orders.replan(state, name, body.members, body.hosts), body
        )

    @router.post("/{name}/migrate")
    @open_to(USERS)
    async def migrate_member(caller: Who, name: str, body: MigrateRequest) -> views.StackChange:
        """Move a member off its host, keeping every rule."""
        return await rearrange(
            caller,
            name,
            lambda state: orders.migrate(
                state, name, body.member, body.excluded_hosts, may_replace=body.replace
            ),
            body,
        )

    @router.delete("/{name}", status_code=204)
    @open_to(USERS)
    async def delete_stack(caller: Who, name: str, wait: Wait = 0) -> Response:
        """Delete a stack and its nodes. `wait` holds the reply until they are gone."""
        going = await service.command(
            lambda state: committing.delete(state, rights.find_stack(state, caller, name).name)
        )
        await service.wait_until(
            ANY_CHANGE, lambda state: state.nodes.keys().isdisjoint(going), wait
        )
        return Response(status_code=204)

    return router
