"""The responses of the routes for usage."""

from typing import Any, Self

from pydantic import Field

from nodeyard.model.usage_records import Phase
from nodeyard.model.usage_totals import HOUR, Totals
from nodeyard.wire.base import Amount, Time, View

_DETAILS_SINCE = "If the start of the period has only daily totals, when its details begin."


class UsageFigures(View):
    leases: int = Field(description="The leases that were asked for, except those still waiting.")
    unserved: int = Field(description="How many of them ended without getting their nodes.")
    warm_share: float | None = Field(description="The share of them, from 0 to 1, that began warm.")
    wait_p50: float | None = Field(description="The median wait, in seconds.")
    wait_p95: float | None
    launches: int
    node_hours: float = Field(description="The sum of the next five, which the provider bills.")
    busy_node_hours: float
    idle_node_hours: float = Field(description="Ready, and not leased.")
    booting_node_hours: float
    held_node_hours: float
    deleting_node_hours: float
    core_hours: float
    cost: float = Field(description="Of all of the node-hours that have a price.")
    idle_cost: float
    unpriced_node_hours: float

    @classmethod
    def of_totals(cls, totals: Totals, **given: Any) -> Self:
        def hours(seconds: float) -> float:
            return round(seconds / HOUR, 6)

        return cls.of(
            totals,
            warm_share=round(totals.warm / totals.leases, 6) if totals.leases else None,
            wait_p50=totals.wait(50),
            wait_p95=totals.wait(95),
            node_hours=hours(sum(totals.seconds.values())),
            **{f"{phase}_node_hours": hours(totals.seconds.get(phase, 0.0)) for phase in Phase},
            core_hours=hours(totals.core_seconds),
            cost=round(sum(totals.cost.values()), 6),
            idle_cost=round(totals.cost.get(Phase.IDLE, 0.0), 6),
            unpriced_node_hours=hours(totals.unpriced_seconds),
            **given,
        )


class UsageGroup(UsageFigures):
    group: dict[str, str | None] = Field(description="Its value for each name in `by`.")


class UsageReport(View):
    since: Time
    until: Time
    by: list[str]
    details_since: Time | None = Field(description=_DETAILS_SINCE)
    items: list[UsageGroup]
    total: UsageFigures
    damaged: int = Field(description="How many stored blocks cannot be read, and are left out.")


class PastNodes(View):
    label: str
    count: int
    provider: str | None
    cost: dict[str, Amount] | None = Field(description="The size of one of the nodes.")
    price: float | None
    launched_at: Time | None
    boot_time: float | None
    delete_time: float | None = Field(description="The mean for such nodes on that day.")


class PastLease(View):
    id: str
    time: Time = Field(description="When it was asked for.")
    tenant: str
    token: str | None
    metadata: dict[str, str]
    priority: int
    queue_timeout: float | None
    wait: float
    warm: bool
    duration: float | None = Field(description="Null if it was never served.")
    nodes: list[PastNodes]


class PastLeasePage(View):
    items: list[PastLease]
    next: str | None = Field(description="The `cursor` for the next page, if there is one.")
    details_since: Time | None = Field(description=_DETAILS_SINCE)
    damaged: int
