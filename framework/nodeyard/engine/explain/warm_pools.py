"""The size of each warm pool, and the reason for it."""

from dataclasses import dataclass

from nodeyard.engine.explain import labels
from nodeyard.engine.state import State
from nodeyard.engine.state.caller import Caller
from nodeyard.engine.state.policy import AutoReady
from nodeyard.engine.state.pool_sizes import Forecast, PoolSize
from nodeyard.model.demand_records import Demand
from nodeyard.model.usage_totals import HOUR
from nodeyard.util.units import format_duration


@dataclass(frozen=True, kw_only=True, slots=True)
class WarmPool:
    label: str
    size: int
    ready: int
    launching: int
    reason: str


def describe_all(state: State, caller: Caller) -> list[WarmPool]:
    found = []
    for label in labels.names_for(state, caller):
        policy = state.policy.pools.get(label)
        if policy and (policy.min_ready or policy.schedule or policy.auto_ready):
            serving = (each for each in state.providers.values() if each.is_open)
            spares = [each.spares[label] for each in serving if label in each.spares]
            pool = WarmPool(
                label=label,
                size=state.pools.sizes[label].size,
                ready=sum(len(each.ready) for each in spares),
                launching=sum(len(each.launching) for each in spares),
                reason=_reason(state, label, sum(map(len, spares))),
            )
            found.append(pool)
    return found


def _reason(state: State, label: str, count: int) -> str:
    policy, pool = state.policy.pools[label], state.pools.sizes[label]
    is_scheduled = policy.schedule and policy.schedule.value_at(state.journal.wall) is not None
    fixed = f"{'its schedule' if is_scheduled else 'min-ready'} asks for {pool.min_ready:,}"
    parts = [fixed]
    if policy.auto_ready and pool.forecast:
        parts = _by_forecast(
            pool, pool.forecast, state.pools.arrivals[label].demand, policy.auto_ready
        )
        if pool.min_ready > pool.needed:
            parts = [fixed, f"auto-ready would keep {pool.needed:,}", *parts]
    elif policy.schedule and not is_scheduled:
        parts.append("no period of its schedule covers this time")
    if count < pool.size:
        parts.append("no provider can launch the rest now")
    elif count > pool.size:
        parts.append("the surplus is left for leases to use")
    return "; ".join(parts)


def _by_forecast(pool: PoolSize, forecast: Forecast, demand: Demand, auto: AutoReady) -> list[str]:
    if not forecast.rate and pool.needed:
        return ["no node has been asked for yet, so it keeps one on its first day"]
    if forecast.is_burst:
        source = "the rate of a burst in the last five minutes"
    elif forecast.usual is None:
        source = "on its first day, it goes by the pace of the latest leases"
    else:
        source = (
            f"usually {_hourly(forecast.usual)} at this time, lately {_hourly(forecast.recent)}"
        )
    parts = [f"it expects {_hourly(forecast.rate)} nodes an hour ({source})"]
    if forecast.group >= 1.5:
        parts[0] += f", about {forecast.group:.0f} at a time"
    if demand.boot_time is not None:
        parts.append(f"a boot takes {format_duration(demand.boot_time)}")
    if demand.starts:
        shares = f"{demand.warm_share:.0%} warm, for a target of {100 * auto.target:g}%"
        parts.append(f"recent starts were {shares}")
    if pool.needed >= auto.max:
        parts.append("it is at its max")
    return parts


def _hourly(rate: float) -> str:
    return f"{rate * HOUR:,.{0 if rate * HOUR >= 10 else 1}f}"
