"""Choosing a pool's size from a forecast, and correcting that choice by its results.

The same share of warm starts at every hour would keep many nodes idle for the few leases of the
night. So one rule holds at all hours: a further node is kept if the cold starts that it prevents
are worth its idle time. The margin sets that worth, and moves until the share meets the target.
"""

import math

from nodeyard.engine.state.policy import AutoReady
from nodeyard.engine.state.pool_sizes import Arrivals, Forecast, PoolSize
from nodeyard.model.usage_totals import DAY

_SMALLEST_STEP, _LARGEST_STEP = 0.01, 0.2
_LARGEST_MARGIN = math.log(10_000)
_SHARE_LEASES = 1_000


def size_for(forecast: Forecast, auto: AutoReady, margin: float) -> int:
    if not forecast.rate:
        return 0
    worth = math.exp(margin) / (1 - auto.target) * forecast.rate / forecast.average
    # Nodes that come in groups are sized as whole groups, which is Hayward's approximation.
    load = forecast.rate * forecast.boot_time / forecast.group
    groups, cold = 0, 1.0
    while groups * forecast.group < auto.max:
        less_cold = load * cold / (groups + 1 + load * cold)  # Erlang's loss formula
        prevented = cold - less_cold
        if worth * prevented < 1 - load * prevented:  # the share of its time that it would idle
            break
        groups, cold = groups + 1, less_cold
    return min(round(groups * forecast.group), auto.max)


def note_start(arrivals: Arrivals, pool: PoolSize, auto: AutoReady, is_warm: bool) -> None:
    demand, forecast = arrivals.demand, pool.forecast
    demand.starts += 1
    demand.warm_share += (is_warm - demand.warm_share) / min(demand.starts, _SHARE_LEASES)
    # If the pool cannot grow, a larger margin prevents nothing, and would waste nodes later.
    if forecast is None or pool.is_short or pool.needed >= auto.max:
        return
    # For the same reason, the cold starts of a single spike count only in part.
    arrivals.cold_starts += not is_warm
    if not is_warm and arrivals.cold_starts > 3 * forecast.group + 60 * forecast.rate:
        return
    # The margin moves faster at first, and if leases are rare, so that it settles within days.
    evidence = min(demand.starts / forecast.group + 20, forecast.average * DAY / forecast.group)
    step = min(max(2 / max(evidence, 1), _SMALLEST_STEP), _LARGEST_STEP)
    # A high target leaves room for few cold starts, so each of them counts for more.
    error = (auto.target - is_warm) * math.sqrt(0.1 / (1 - auto.target))
    margin = demand.margin + step * error / forecast.group
    demand.margin = min(max(margin, math.log(1 - auto.target) - 2), _LARGEST_MARGIN)
