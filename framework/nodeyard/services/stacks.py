"""Applying, rearranging, showing and deleting stacks."""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any, TypeVar

from nodeyard.engine.auth import permissions
from nodeyard.engine.control import admin
from nodeyard.engine.stacks import commit, members, operations, stack_permissions
from nodeyard.engine.stacks.members import StackState
from nodeyard.engine.stacks.presearch import Presearch, SearchFirst
from nodeyard.engine.state import State
from nodeyard.engine.state.caller import Caller
from nodeyard.engine.state.errors import Refused
from nodeyard.engine.state.stacks import Draft, Stack
from nodeyard.model.codec import key_for
from nodeyard.model.records import Node, StackRecord
from nodeyard.placement.errors import Malformed
from nodeyard.placement.problem import Plan, Status
from nodeyard.placement.stack_file import read_stack, write_stack
from nodeyard.runtime.loop import EngineLoop, listing_of
from nodeyard.services.base import Service
from nodeyard.services.nodes import node_view
from nodeyard.services.paging import Paging, chosen_states
from nodeyard.util import limits
from nodeyard.util.fair_part import Holdings, past_fair_part
from nodeyard.wire import stacks as wire

T = TypeVar("T")

_Operation = Callable[[State, Presearch], Sequence[Draft]]
"""Returns the drafts of a change to a stack, in the order in which to try placing them."""

_LISTING_SECONDS = 30.0
_SEARCHES = 4


class StackService(Service):
    def __init__(self, engine: EngineLoop) -> None:
        super().__init__(engine)
        self._searches = Holdings()
        self._slots: dict[str, asyncio.Semaphore] = {}

    def page(
        self, caller: Caller, states: list[str] | None, tenant: str | None, paging: Paging
    ) -> wire.StackPage:
        state, chosen = self.state, chosen_states(states, StackState)
        numbered = (
            (each.record.serial, each)
            for each in state.stacks.values()
            if tenant in (None, each.record.tenant)
            and caller.sees(each.record.tenant)
            and members.condition(state, each) in chosen
        )
        return paging.page(wire.StackPage, numbered, partial(_stack_view, state))

    async def get(self, caller: Caller, name: str, wait: float) -> wire.Stack:
        def has_settled(state: State) -> bool:
            stack = stack_permissions.find_stack(state, caller, name)
            return members.condition(state, stack) != StackState.CHANGING

        await self.engine.wait_until(key_for(StackRecord, name), has_settled, wait)
        return _stack_view(self.state, stack_permissions.find_stack(self.state, caller, name))

    async def apply(self, caller: Caller, body: wire.ApplyRequest) -> wire.StackChange:
        async with self._search_slot(caller):
            try:
                spec = await self._in_thread(partial(read_stack, body.stack))
            except Malformed as error:
                raise Refused("invalid-request", str(error)) from None
            providers = operations.providers_for(self.state, spec, caller)
            await self._refresh([provider.name for provider in providers])
            return await self._place(
                lambda state, found: operations.apply(state, spec, caller, found), body
            )

    async def rearrange(
        self, caller: Caller, name: str, body: wire.ReplanRequest | wire.MigrateRequest
    ) -> wire.StackChange:
        """Replan the members that have not started, or migrate one member."""

        def operation(state: State, _: Presearch) -> Sequence[Draft]:
            # Authorize each time, since another tenant may have taken the name meanwhile.
            stack = stack_permissions.find_stack(state, caller, name)
            if not caller.is_admin:  # a move can make new nodes, so it needs an apply's rights
                operations.providers_for(state, stack.record.spec, caller)
            if isinstance(body, wire.ReplanRequest):
                return operations.replan(state, name, body.members, body.hosts)
            excluded = body.excluded_hosts
            return operations.migrate(state, name, body.member, excluded, may_replace=body.replace)

        async with self._search_slot(caller):
            stack = stack_permissions.find_stack(self.state, caller, name)
            await self._refresh([stack.record.provider])
            return await self._place(operation, body)

    async def delete(self, caller: Caller, name: str, wait: float) -> None:
        def delete(state: State) -> list[str]:
            stack = stack_permissions.find_stack(state, caller, name)
            permissions.authorize_change(state, caller, stack.record)
            return commit.delete(state, name)

        ids = await self.engine.command(delete)
        with suppress(TimeoutError):
            async with asyncio.timeout(wait):
                for node_id in ids:
                    await self.engine.wait_until(key_for(Node, node_id), partial(_is_gone, node_id))

    @asynccontextmanager
    async def _search_slot(self, caller: Caller) -> AsyncIterator[None]:
        """Wait until the caller's tenant may run another search."""
        account = caller.account
        if (held := self._searches[account]) >= limits.SEARCHES + limits.WAITING_SEARCHES:
            message = past_fair_part(caller.account_name, held, "placement searches")
            raise Refused("too-many-requests", message)
        with self._searches.holding(account):
            async with self._slots.setdefault(account, asyncio.Semaphore(limits.SEARCHES)):
                yield

    async def _in_thread(self, work: Callable[[], T], stop: threading.Event | None = None) -> T:
        """If the client leaves, tell the work to stop, and keep the slot until it has."""
        running = asyncio.ensure_future(self.engine.in_thread(work))
        try:
            return await asyncio.shield(running)
        except asyncio.CancelledError:
            if stop:
                stop.set()
            await asyncio.gather(running, return_exceptions=True)
            raise

    async def _refresh(self, providers: Sequence[str]) -> None:
        """Have the providers listed again, so that stale usage cannot cause a refusal."""

        def ask(state: State) -> None:
            for name in providers:
                admin.ask_for_listing(state, name)

        def has_answered(name: str, state: State) -> bool:
            provider = state.providers.get(name)
            return not (provider and provider.polling.asked and provider.configured)

        await self.engine.command(ask)
        with suppress(TimeoutError):
            async with asyncio.timeout(_LISTING_SECONDS):
                for name in providers:
                    await self.engine.wait_until(listing_of(name), partial(has_answered, name))

    async def _draft(self, operation: _Operation, presearch: Presearch) -> Sequence[Draft]:
        """Return the drafts, after running on a thread any pre-search that they need."""
        while True:
            try:
                return operation(self.state, presearch)
            except SearchFirst as need:
                await self._in_thread(need.search)

    async def _place(self, operation: _Operation, body: wire.PlanRequest) -> wire.StackChange:
        """Search for a plan on a thread, and commit it. Search again if it no longer fits."""

        def accept(tried: Draft, plan: Plan, state: State) -> wire.StackChange | None:
            try:
                fresh = operation(state, presearch)
            except SearchFirst:
                return None
            if (draft := commit.still_good(fresh, tried, plan)) is None:
                return None
            change = wire.StackChange.of(
                plan,
                stack=draft.record.id,
                provider=draft.record.provider,
                dry_run=body.dry_run,
                members=commit.changes(state, draft, plan),
                warnings=commit.warnings(draft),
            )
            if body.dry_run:
                commit.refuse_if_too_costly(state, draft, plan)
            else:
                commit.carry_out(state, draft, plan)
            return change

        engine, stop = self.engine, threading.Event()
        for _ in range(_SEARCHES):
            presearch = Presearch()
            drafts = await self._draft(operation, presearch)
            problems = [draft.problem for draft in drafts]
            search = partial(engine.coordinator.planner.search, problems, body.budget, stop)
            plans = await self._in_thread(search, stop)
            if plans[-1].status is not Status.PLACED:
                raise commit.why_unplaced(drafts, plans)
            if change := await engine.command(partial(accept, drafts[len(plans) - 1], plans[-1])):
                return change
        raise Refused("undecided", "the hosts changed during each search; try again")


def _is_gone(node_id: str, state: State) -> bool:
    return node_id not in state.nodes


def stack_summary(state: State, stack: Stack) -> dict[str, Any]:
    """Return the fields that a stack's view shares with its card on the web page."""
    return {
        "name": stack.name,
        "provider": stack.record.provider,
        "tenant": stack.record.tenant,
        "state": members.condition(state, stack),
        "reason": "; ".join(stack.troubles) or None,
    }


def _stack_view(state: State, stack: Stack) -> wire.Stack:
    record, summary = stack.record, stack_summary(state, stack)
    views = [member_view(state, stack, name) for name in record.members]
    return wire.Stack.of(record, members=views, spec=write_stack(record.spec), **summary)


def member_view(state: State, stack: Stack, name: str) -> wire.Member:
    lease, provider = stack.lease_of(name), state.providers.get(stack.record.provider)
    node = members.node_of(state, lease)
    booking = lease.site.booking if lease and lease.site else None
    known = provider.hosts.by_name.get(booking.host) if provider and booking else None
    condition, reason = members.standing(state, stack, name)
    return wire.Member(
        name=name,
        label=commit.entry(stack.record.spec, name).label or "",
        state=wire.MemberState(condition),
        reason=reason or None,
        zone=known.seen.host.zone if known else node.zone if node else None,
        rack=known.seen.host.rack if known else None,
        host=booking.host if booking else node.host if node else None,
        moving_to=members.target_of(state, stack, name),
        allocation=booking.allocation if booking else {},
        lease=lease.id if lease else None,
        node=node_view(node) if node else None,
    )
