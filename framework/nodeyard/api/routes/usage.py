"""The routes for the usage history."""

from typing import Annotated

from fastapi import APIRouter, Query

from nodeyard.api.parameters import Tenant
from nodeyard.api.permissions import Anyone
from nodeyard.services.usage import Question, UsageService
from nodeyard.wire import usage as wire

_TIME = "How long ago, such as `30d`, or an ISO 8601 date or time, which is in UTC by default."
_Since = Annotated[str, Query(max_length=100, description=_TIME, examples=["30d"])]
_Until = Annotated[str | None, Query(max_length=100, description=f"{_TIME} By default, now.")]
_By = Annotated[
    list[str] | None,
    Query(description="tenant, label, provider, token, metadata.KEY, day or hour. It can repeat."),
]
_Cursor = Annotated[
    str | None,
    Query(pattern=r"^[0-9]{1,18}-[0-9]{1,18}$", description="`next` from the previous page."),
]


def add_routes(router: APIRouter, usage: UsageService) -> None:
    @router.get("/v1/usage")
    async def get_usage(
        caller: Anyone,
        since: _Since = "30d",
        until: _Until = None,
        by: _By = None,
        tenant: Tenant = None,
    ) -> wire.UsageReport:
        """Add up the leases, waits, node-hours and cost of a period, by tenant or as `by` says."""
        return await usage.report(Question(caller, since, until, tenant), by or ["tenant"])

    @router.get("/v1/usage/leases")
    async def list_past_leases(
        caller: Anyone,
        since: _Since = "30d",
        until: _Until = None,
        tenant: Tenant = None,
        cursor: _Cursor = None,
    ) -> wire.PastLeasePage:
        """List the leases that were asked for in a period, oldest first, unless they still wait."""
        return await usage.leases(Question(caller, since, until, tenant), cursor)
