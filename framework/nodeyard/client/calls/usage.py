"""Calls about the usage history."""

import logging
from collections.abc import Iterator, Sequence
from datetime import date, datetime
from typing import TypeAlias

from nodeyard.client.calls.base import Duration, _Calls, duration, joined
from nodeyard.client.responses import parse
from nodeyard.client.usage_types import PastLease, UsageReport

log = logging.getLogger("nodeyard.client")

PastTime: TypeAlias = Duration | date
"""How long ago; a datetime; or a date or ISO 8601 text, which are in UTC by default."""

# Grouping a year of details by metadata takes a while.
_READING_SECONDS = 600


class _Usage(_Calls):
    def usage(
        self,
        *,
        since: PastTime = "30d",
        until: PastTime | None = None,
        by: str | Sequence[str] = "tenant",
        tenant: str | None = None,
    ) -> UsageReport:
        """Add up a period. `by` takes tenant, label, provider, token, metadata.KEY, day or hour."""
        query = {"since": _time(since), "until": _time(until), "by": joined(by), "tenant": tenant}
        return self._call(UsageReport, "GET", "usage", query=query, slow=_READING_SECONDS)

    def past_leases(
        self, *, since: PastTime = "30d", until: PastTime | None = None, tenant: str | None = None
    ) -> Iterator[PastLease]:
        """Yield the leases of a period, oldest first. If any are missing, a warning is logged."""
        query = {"since": _time(since), "until": _time(until), "tenant": tenant}
        while True:
            page = self._request("GET", "usage", "leases", query=query, slow=_READING_SECONDS)
            if page["details_since"] and "cursor" not in query:
                log.warning("leases before %s are no longer kept in detail", page["details_since"])
            if page["damaged"]:
                log.warning("some leases are missing, because a part of the store is damaged")
            yield from (parse(PastLease, item) for item in page["items"])
            if page["next"] is None:
                return
            query["cursor"] = page["next"]


def _time(value: PastTime | None) -> str | None:
    if isinstance(value, datetime):
        value = value.astimezone()
    return value.isoformat() if isinstance(value, date) else duration(value)
