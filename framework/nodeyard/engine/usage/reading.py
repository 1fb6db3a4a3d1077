"""Which parts of the usage history a question needs, as they are at one moment."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from nodeyard.engine.state import State
from nodeyard.engine.state.usage import TenantUsage
from nodeyard.engine.usage import leases, meters
from nodeyard.model.usage_blocks import NO_TENANT, BlockId
from nodeyard.model.usage_records import Use
from nodeyard.model.usage_totals import DAY, Subtotal

Wanted = Callable[[str | None], bool]
"""Says whether a tenant's use is wanted. None is for the use that has no tenant."""


@dataclass(slots=True)
class Reading:
    """Its blocks never change, so they can be read later. Each use is in just one of its parts."""

    since: float
    until: float
    """The period, which is widened to a whole day at an end that has only daily totals."""
    blocks: list[BlockId] = field(default_factory=list)
    subtotals: list[tuple[BlockId, list[Subtotal]]] = field(default_factory=list)
    uses: list[Use] = field(default_factory=list)
    """They may reach outside the period. Those of nodes and leases that still run end now."""
    details_since: float | None = None
    """If details of the period have been dropped, the time from which all are kept."""


def begin(
    state: State, wall: float, wanted: Wanted, since: float, until: float, *, in_detail: bool
) -> Reading:
    """Whole days come from their totals, unless they are wanted `in_detail` and still have that."""
    tenants = [each for name, each in state.usage.tenants.items() if wanted(tenant_of(name))]
    days = (item for tenant in tenants for item in tenant.index.days.items())
    lacking = [day for day, blocks in days if not blocks.has_details and _meets(day, since, until)]
    reading = Reading(since, until)
    if lacking:
        reading.since = min(since, min(lacking) * DAY)
        reading.details_since = (max(lacking) + 1) * DAY
        reading.until = max(until, reading.details_since)
    for tenant in tenants:
        _add_tenant(reading, tenant, in_detail)
    reading.uses += _open_uses(state, wall, wanted)
    return reading


def tenant_of(index_id: str) -> str | None:
    return None if index_id == NO_TENANT else index_id


def _meets(day: int, since: float, until: float) -> bool:
    return since < (day + 1) * DAY and day * DAY < until


def _add_tenant(reading: Reading, tenant: TenantUsage, in_detail: bool) -> None:
    name = tenant.index.id
    for day, blocks in tenant.index.days.items():
        if not _meets(day, reading.since, reading.until):
            continue
        is_whole = reading.since <= day * DAY <= reading.until - DAY
        if blocks.has_details and (in_detail or not is_whole):
            reading.blocks += (BlockId(day, name, "details", n) for n in range(blocks.details))
            continue
        changing = tenant.open_totals.get(day)
        if changing:
            subtotals = copy.deepcopy(list(changing.subtotals.values()))
            reading.subtotals.append((changing.block, subtotals))
        ids = (BlockId(day, name, "totals", number) for number in range(blocks.totals))
        reading.blocks += (each for each in ids if not (changing and each == changing.block))
    reading.uses += (entry.use for entry in tenant.entries)


def _open_uses(state: State, wall: float, wanted: Wanted) -> Iterator[Use]:
    for node in state.nodes.values():
        is_wanted = node.meter and wanted(node.meter.payer.tenant)
        if is_wanted and (use := meters.use_of(state, node, wall)):
            yield use
    for lease in state.leases.values():
        if lease.served and wanted(lease.tenant):
            yield leases.use_of(lease, wall)
