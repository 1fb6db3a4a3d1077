"""Adding to the usage history, packing it into blocks, and keeping it within its bounds.

A use enters in the same commit that removes it from its node or its lease, and moves into a block
in the same commit that drops its entry. So no crash can lose it or count it twice.
"""

from collections import defaultdict

from nodeyard.engine.state import State
from nodeyard.engine.state.usage import OpenTotals, TenantUsage
from nodeyard.model import usage_blocks
from nodeyard.model.codec import Stored, key_of
from nodeyard.model.usage_blocks import NO_TENANT, BlockId
from nodeyard.model.usage_records import NodeUse, UsageDay, UsageEntry, UsageIndex, Use
from nodeyard.model.usage_totals import DAY, HOUR, Subtotal, Totals, sources_of, split

ENTRIES_IN_BLOCK = 250


def recover(state: State, stored: Stored) -> None:
    for index in stored.all(UsageIndex):
        state.usage.of(index.id).index = index
    for entry in sorted(stored.all(UsageEntry), key=lambda entry: entry.id):
        _take_in(state, entry)


def add(state: State, use: Use) -> None:
    if isinstance(use, NodeUse) and not (use.is_launch or any(use.seconds.values())):
        return
    for part in split(use, DAY):
        state.journal.save(entry := UsageEntry(id=state.usage.last_entry + 1, use=part))
        if len((tenant := _take_in(state, entry)).entries) >= ENTRIES_IN_BLOCK:
            _pack(state, tenant)


def _take_in(state: State, entry: UsageEntry) -> TenantUsage:
    tenant = state.usage.of(entry.use.payer.tenant or NO_TENANT)
    if not tenant.entries:
        state.after(HOUR, ("usage", tenant.index.id), _pack, tenant)
    tenant.entries.append(entry)
    state.usage.last_entry = entry.id
    return tenant


def _pack(state: State, tenant: TenantUsage) -> None:
    if key_of(tenant.index) in state.unreadable:
        return  # new blocks would overwrite those that the damaged index counts
    state.timers.cancel(("usage", tenant.index.id))
    by_day: defaultdict[int, list[Use]] = defaultdict(list)
    for entry in tenant.entries:
        by_day[int(entry.use.time // DAY)].append(entry.use)
        state.journal.drop(entry)
    tenant.entries = []
    begins_day = not by_day.keys() <= tenant.index.days.keys()
    for day, uses in by_day.items():
        blocks = tenant.index.days.setdefault(day, UsageDay())
        _add_to_totals(state, tenant, day, uses)
        if blocks.has_details:
            block_id = BlockId(day, tenant.index.id, "details", blocks.details)
            state.journal.save(block := usage_blocks.pack_details(block_id, uses))
            blocks.details += 1
            blocks.size += len(block.data)
    # Use for an earlier day is rare, and begins another block of totals.
    for day in sorted(tenant.open_totals)[:-2]:
        del tenant.open_totals[day]
    state.journal.save(tenant.index)
    if state.policy.permanent and state.config_grace is not None:
        return  # the bounds in a new config may be a mistake
    _drop_oldest_details(state, tenant)
    if begins_day:
        _drop_oldest_days(state)


def _add_to_totals(state: State, tenant: TenantUsage, day: int, uses: list[Use]) -> None:
    if day not in tenant.open_totals:
        blocks = tenant.index.days[day]
        tenant.open_totals[day] = OpenTotals(BlockId(day, tenant.index.id, "totals", blocks.totals))
        blocks.totals += 1
    block, subtotals = tenant.open_totals[day].block, tenant.open_totals[day].subtotals
    for use in uses:
        sources, token = key = sources_of(use), use.payer.token
        if key not in subtotals:
            subtotals[key] = Subtotal(sources=sources, token=token, totals=Totals())
        subtotals[key].totals.count(use)
    state.journal.save(usage_blocks.pack_totals(block, list(subtotals.values())))


def _drop_oldest_details(state: State, tenant: TenantUsage) -> None:
    excess = sum(each.size for each in tenant.index.days.values()) - state.policy.usage.max_size
    for day in sorted(tenant.index.days) if excess > 0 else ():
        excess -= tenant.index.days[day].size
        _drop_details(state, tenant, day)
        if excess <= 0:
            return


def _drop_details(state: State, tenant: TenantUsage, day: int) -> None:
    blocks = tenant.index.days[day]
    for number in range(blocks.details):
        state.journal.drop_key(BlockId(day, tenant.index.id, "details", number).key)
    blocks.details, blocks.size, blocks.has_details = 0, 0, False


def _drop_oldest_days(state: State) -> None:
    """Days are counted, and not compared with today, so that a wrong clock erases nothing."""
    tenants = state.usage.tenants.values()
    days = sorted({day for tenant in tenants for day in tenant.index.days})
    for day in days[: -state.policy.usage.days - 1]:  # today is not a whole day
        for tenant in [each for each in tenants if day in each.index.days]:
            _drop_details(state, tenant, day)
            for number in range(tenant.index.days.pop(day).totals):
                state.journal.drop_key(BlockId(day, tenant.index.id, "totals", number).key)
            tenant.open_totals.pop(day, None)
            state.journal.save(tenant.index)
            if not (tenant.index.days or tenant.entries):
                state.journal.drop(state.usage.tenants.pop(tenant.index.id).index)
