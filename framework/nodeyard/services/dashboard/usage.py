"""The usage view: a period's figures over time, and in groups."""

from nodeyard.engine.state.errors import Refused
from nodeyard.model.usage_totals import DAY, HOUR
from nodeyard.services.dashboard.filters import ROWS, Filters, Json
from nodeyard.services.usage import Question, UsageService
from nodeyard.util.text import quote, suggestion
from nodeyard.util.units import format_time

VIEW = "usage"
_PERIODS = {"24h": (24, HOUR), **{f"{days}d": (days, DAY) for days in (7, 30, 90, 400)}}
"""Each is a number of whole steps, of which the last is still running."""


async def usage(service: UsageService, filters: Filters) -> Json:
    if (period := filters.period or "30d") not in _PERIODS:
        hint = suggestion(period, _PERIODS)
        raise Refused("invalid-request", f"there is no period {quote(period)}{hint}")
    steps, step = _PERIODS[period]
    since = (service.engine.coordinator.clock.time() // step - steps + 1) * step
    question = Question(filters.caller, format_time(since), tenant=filters.tenant or None)
    by = filters.by or ("tenant" if filters.caller.sees_all else "label")
    timeline = await service.report(question, ["day" if step == DAY else "hour"])
    groups = await service.report(question, [by])
    groups.items.sort(key=lambda each: (each.cost, each.node_hours), reverse=True)
    return {
        "period": period,
        "periods": list(_PERIODS),
        "by": by,
        "since": format_time(since),
        "step": step,
        "steps": steps,
        "timeline": timeline.items,
        "total": groups.total,
        "groups": groups.items[:ROWS],
        "group_count": len(groups.items),
        "is_damaged": bool(groups.damaged),
    }
