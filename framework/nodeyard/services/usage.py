"""Reports from the usage history, and the list of past leases.

The history is read in small steps, between which the server does its other work.
"""

import asyncio
import heapq
import math
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from nodeyard.engine.state.caller import Caller
from nodeyard.engine.state.errors import Refused
from nodeyard.engine.usage import reading, report
from nodeyard.engine.usage.reading import Reading
from nodeyard.engine.usage.report import Group, Report
from nodeyard.model import usage_blocks
from nodeyard.model.ids import serial_of
from nodeyard.model.usage_blocks import BlockId
from nodeyard.model.usage_records import LeaseUse, NodeUse, Phase, UsageBlock, Use
from nodeyard.model.usage_totals import DAY
from nodeyard.runtime.allowance import meter
from nodeyard.runtime.logs import log
from nodeyard.runtime.loop import EngineLoop
from nodeyard.services.base import Service
from nodeyard.util import limits
from nodeyard.util.text import quote
from nodeyard.util.units import format_time, parse_past_time
from nodeyard.wire import usage as wire

_BLOCKS_IN_READ = 25
_USES_IN_STEP = 250

_Position = tuple[int, int]
"""A lease's place in the list: the millisecond at which it was asked for, and its serial."""


@dataclass(frozen=True, slots=True)
class Question:
    caller: Caller
    since: str
    until: str | None = None
    tenant: str | None = None

    def wants(self, tenant: str | None) -> bool:
        return self.caller.sees(tenant) and self.tenant in (None, tenant)


class UsageService(Service):
    def __init__(self, engine: EngineLoop) -> None:
        super().__init__(engine)
        self._turns = defaultdict[str, asyncio.Semaphore](
            lambda: asyncio.Semaphore(limits.USAGE_QUERIES)
        )
        """By account. A query takes memory for as long as it runs, so the others wait."""

    async def report(self, question: Question, by: Sequence[str]) -> wire.UsageReport:
        async with self._turns[question.caller.account]:
            return await self._report(question, by)

    async def leases(self, question: Question, cursor: str | None) -> wire.PastLeasePage:
        async with self._turns[question.caller.account]:
            return await self._leases_after(question, cursor)

    async def _report(self, question: Question, by: Sequence[str]) -> wire.UsageReport:
        by = list(dict.fromkeys(name for each in by for name in each.split(",")))
        report.check_names(by)
        since, until = self._period(question)
        found = self._begin(question, since, until, in_detail=report.needs_details(by))
        totals = Report(by, found.since, found.until)
        for block, subtotals in found.subtotals:
            totals.add_subtotals(block, subtotals)
        damaged = await self._read(found, totals.add_uses, totals.add_block)
        items = []
        for group in sorted(totals.groups, key=_order):
            names = {name: _shown(name, value) for name, value in zip(by, group, strict=True)}
            items.append(wire.UsageGroup.of_totals(totals.groups[group], group=names))
            if not len(items) % _USES_IN_STEP:
                await _take_turn()
        return wire.UsageReport.of(
            found,
            until=min(found.until, max(self._now(), found.since)),
            by=by,
            items=items,
            total=wire.UsageFigures.of_totals(totals.total),
            damaged=damaged,
        )

    async def _leases_after(self, question: Question, cursor: str | None) -> wire.PastLeasePage:
        """Read day by day. A lease belongs to the day on which it was asked for."""
        since, until = self._period(question)
        millisecond, _, serial = (cursor or "0-0").partition("-")
        page = _Page(since, until, after=(int(millisecond), int(serial)))
        found = self._begin(question, since, until, in_detail=True)
        days: defaultdict[int, Reading] = defaultdict(lambda: Reading(since, until))
        for block in (each for each in found.blocks if each.kind == "details"):
            days[block.day].blocks.append(block)
        for use in found.uses:
            days[int(use.time // DAY)].uses.append(use)
        damaged = 0
        for day in sorted(each for each in days if each >= page.after[0] // 1000 // DAY):
            if not page.is_full:
                damaged += await self._read(days[day], page.add_uses, page.add_block)
        leases, items = page.first_leases(), []
        for lease in leases[: limits.USAGE_PAGE_ITEMS]:
            items.append(page.view(lease))
            if not len(items) % _USES_IN_STEP:
                await _take_turn()
        following = "{}-{}".format(*_position(leases[len(items) - 1])) if page.is_full else None
        return wire.PastLeasePage.of(found, items=items, next=following, damaged=damaged)

    def _now(self) -> float:
        coordinator = self.engine.coordinator
        return self.state.journal.wall if coordinator.is_copy else coordinator.clock.time()

    def _period(self, question: Question) -> tuple[float, float]:
        now, caller = self._now(), question.caller
        if question.tenant and not caller.sees(question.tenant):
            raise Refused("forbidden", f"{caller.name} may see only the usage of {caller.tenant}")
        try:
            since = max(parse_past_time(question.since, now), 0.0)
            until = parse_past_time(question.until, now) if question.until else math.inf
        except ValueError as error:
            raise Refused("invalid-request", str(error)) from None
        if since >= min(until, now):
            end = format_time(until) if until < now else "now"
            cause = f"`since` is {quote(question.since)}, which is not before {end}"
            raise Refused("invalid-request", f"the period is empty: {cause}")
        return since, until

    def _begin(self, question: Question, since: float, until: float, *, in_detail: bool) -> Reading:
        state = self.engine.coordinator.state_now()
        return reading.begin(state, self._now(), question.wants, since, until, in_detail=in_detail)

    async def _read(
        self,
        found: Reading,
        add_uses: Callable[[list[Use]], None],
        add_block: Callable[[BlockId, UsageBlock], None],
    ) -> int:
        """Return the number of damaged blocks. One that has been dropped meanwhile is skipped."""
        for start in range(0, len(found.uses), _USES_IN_STEP):
            add_uses(found.uses[start : start + _USES_IN_STEP])
            await _take_turn()
        damaged = 0
        for start in range(0, len(found.blocks), _BLOCKS_IN_READ):
            ids = {str(each): each for each in found.blocks[start : start + _BLOCKS_IN_READ]}
            stored = self.engine.coordinator.read_usage([each.key for each in ids.values()])
            for block in stored.all(UsageBlock):
                try:
                    add_block(ids[block.id], block)
                except ValueError:
                    stored.unreadable[ids[block.id].key] = "its data is damaged"
                await _take_turn()
            for key, cause in stored.unreadable.items():
                log.warning("the record %s cannot be read: %s", key, cause)
            damaged += len(stored.unreadable)
        return damaged


class _Page:
    """Keeps the earliest leases after a position, and how long deletes took on their days."""

    def __init__(self, since: float, until: float, after: _Position) -> None:
        self._since, self._until, self.after = since, until, after
        self._leases: list[LeaseUse] = []
        self._deletes: dict[tuple[int, str, str | None], tuple[int, float]] = {}

    @property
    def is_full(self) -> bool:
        return len(self._leases) > limits.USAGE_PAGE_ITEMS

    def add_block(self, _: BlockId, block: UsageBlock) -> None:
        self.add_uses(usage_blocks.unpack_details(block))

    def add_uses(self, uses: Iterable[Use]) -> None:
        for use in uses:
            if isinstance(use, LeaseUse):
                if self._since <= use.time < self._until and _position(use) > self.after:
                    self._leases.append(use)
            else:
                self._note_delete(use)
        if len(self._leases) > 2 * limits.USAGE_PAGE_ITEMS:
            self._leases = self.first_leases()

    def first_leases(self) -> list[LeaseUse]:
        return heapq.nsmallest(limits.USAGE_PAGE_ITEMS + 1, self._leases, key=_position)

    def view(self, lease: LeaseUse) -> wire.PastLease:
        nodes = []
        for part in lease.parts:
            key = (int(lease.time // DAY), part.label, part.provider)
            count, seconds = self._deletes.get(key, (0, 0.0))
            mean = round(seconds / count, 3) if count else None
            nodes.append(wire.PastNodes.of(part, delete_time=mean))
        payer = lease.payer
        return wire.PastLease.of(
            lease,
            tenant=payer.tenant,
            token=payer.token,
            metadata=payer.metadata or {},
            warm=lease.is_warm,
            nodes=nodes,
        )

    def _note_delete(self, use: NodeUse) -> None:
        if Phase.DELETING in use.seconds and Phase.BUSY in use.seconds:
            key = (int(use.time // DAY), use.label, use.provider)
            count, seconds = self._deletes.get(key, (0, 0.0))
            self._deletes[key] = count + 1, seconds + use.seconds[Phase.DELETING]


def _position(lease: LeaseUse) -> _Position:
    return round(lease.time * 1000), serial_of(lease.id)


def _take_turn() -> Awaitable[None]:
    """A tenant's request also waits until its request rate has paid for the time that it took."""
    own = meter.get()
    return asyncio.sleep(own.wait() if own else 0)


def _order(group: Group) -> list[tuple[bool, bool, str | float]]:
    return [(value is None, not isinstance(value, str), value or "") for value in group]


def _shown(name: str, value: str | float | None) -> str | None:
    if value is None or isinstance(value, str):
        return value
    moment = datetime.fromtimestamp(value, UTC)
    return moment.strftime("%Y-%m-%d" if name == "day" else "%Y-%m-%dT%H:%M:%SZ")
