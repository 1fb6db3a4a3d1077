"""Learning a label's demand, and forecasting its next few minutes.

docs/operating/warm-pools.md describes the method for operators. Keep the two in step.
"""

import math
import statistics

from nodeyard.engine.state.pool_sizes import Arrivals, Forecast
from nodeyard.model.demand_records import Demand
from nodeyard.model.usage_totals import HOUR

_WEEK, _HOURS_KEPT = 168, 4 * 168
_OTHER_DAYS_WEIGHT = 2
_USUAL_SHARE = 0.6
_RECENT_SECONDS = HOUR
# The usual rate is scaled down by how the last hours compare with it. So few nodes prove nothing.
_COMPARED_SECONDS, _CHANCE_NODES = 3 * HOUR, 10
_BURST_MINUTES, _BURST_LEAST, _BURST_FACTOR = 5, 5, 3
_GROUP_SECONDS, _GROUPS_KEPT, _GROUP_REPEATS = 60.0, 200, 3
_SPIKE_FACTOR = 5
_BOOT_WEIGHT, _ASSUMED_BOOT_SECONDS = 0.1, 60.0


def note_request(arrivals: Arrivals, wall: float, nodes: int) -> None:
    demand, hour, minute = arrivals.demand, int(wall // HOUR), int(wall // 60)
    counted = _note_group(arrivals, wall, nodes)
    if hour not in demand.hours:
        demand.hours = {h: n for h, n in demand.hours.items() if 0 < hour - h <= _HOURS_KEPT}
    demand.hours[hour] = demand.hours.get(hour, 0) + counted
    demand.recent, demand.recent_at = _recent_nodes(demand, wall) + counted, wall
    if minute not in arrivals.minutes:
        for old in [each for each in arrivals.minutes if not 0 < minute - each <= _BURST_MINUTES]:
            del arrivals.minutes[old]
    arrivals.minutes[minute] += nodes
    arrivals.came += counted


def note_boot(demand: Demand, seconds: float) -> None:
    known = seconds if demand.boot_time is None else demand.boot_time
    demand.boot_time = known + _BOOT_WEIGHT * (seconds - known)


def make(arrivals: Arrivals, wall: float) -> Forecast:
    demand, usual = arrivals.demand, _usual_rate(arrivals, wall)
    rate = recent = _recent_rate(demand, wall)
    if usual is not None:
        quietness = _compare_with_usual(arrivals, wall, usual)
        rate = _USUAL_SHARE * usual * quietness + (1 - _USUAL_SHARE) * recent
    # The median ignores a single spike, which is over before any node could boot.
    last = (arrivals.minutes[int(wall // 60) - back] for back in range(1, _BURST_MINUTES + 1))
    lasting = statistics.median_low(last)
    is_burst = lasting >= _BURST_LEAST and lasting / 60 > _BURST_FACTOR * rate
    return Forecast(
        rate=lasting / 60 if is_burst else rate,
        usual=usual,
        recent=recent,
        average=max(arrivals.average, recent) if usual is None else arrivals.average or recent,
        is_burst=is_burst,
        group=_group_size(demand),
        boot_time=_boot_time(demand),
    )


def _boot_time(demand: Demand) -> float:
    return _ASSUMED_BOOT_SECONDS if demand.boot_time is None else max(demand.boot_time, 0.01)


def _recent_nodes(demand: Demand, wall: float) -> float:
    return demand.recent * math.exp(-max(wall - demand.recent_at, 0.0) / _RECENT_SECONDS)


def _recent_rate(demand: Demand, wall: float) -> float:
    """In the first hour, the nodes came within a shorter time than the average covers."""
    age = max(wall - demand.since, 5 * _boot_time(demand))
    return _recent_nodes(demand, wall) / (_RECENT_SECONDS * -math.expm1(-age / _RECENT_SECONDS))


def _usual_rate(arrivals: Arrivals, wall: float) -> float | None:
    """Blend the two nearest hours, so that the rate has no steps."""
    demand, now = arrivals.demand, int(wall // HOUR)
    seen = range(max(math.ceil(demand.since / HOUR), now - _HOURS_KEPT), now)
    if not seen:
        return None
    if arrivals.usual_hour != now:
        average = sum(count for hour, count in demand.hours.items() if hour in seen) / len(seen)
        arrivals.usual_hour, arrivals.average = now, average / HOUR
        nearby = range(now - 1, now + 2)
        arrivals.usual = {h: _usual_nodes(demand, h, seen, average) / HOUR for h in nearby}
    if len(seen) < 24:  # this time of day has not been seen yet
        return None
    hour, part = divmod(wall / HOUR - 0.5, 1)
    return arrivals.usual[int(hour)] * (1 - part) + arrivals.usual[int(hour) + 1] * part


def _usual_nodes(demand: Demand, hour: int, seen: range, average: float) -> float:
    """Average this hour of earlier weeks. Where those are few, days of the same kind help out."""
    earlier = range(hour - 24, seen.start - 1, -24)
    days = [demand.hours.get(h, 0) for h in earlier if _is_weekend(h) == _is_weekend(hour)]
    weeks = [demand.hours.get(h, 0) for h in earlier if (hour - h) % _WEEK == 0]
    by_day = (sum(days) + average / 2) / (len(days) + 1 / 2)
    return (sum(weeks) + _OTHER_DAYS_WEIGHT * by_day) / (len(weeks) + _OTHER_DAYS_WEIGHT)


def _is_weekend(hour: int) -> bool:
    return (hour // 24 + 3) % 7 >= 5  # the epoch was on a Thursday


def _compare_with_usual(arrivals: Arrivals, wall: float, usual: float) -> float:
    """Return the share of the usual demand that has come lately, which is small on a holiday."""
    if arrivals.compared_at > -math.inf:
        kept = math.exp(-max(wall - arrivals.compared_at, 0.0) / _COMPARED_SECONDS)
        arrivals.came *= kept
        arrivals.due = arrivals.due * kept + usual * _COMPARED_SECONDS * (1 - kept)
    else:
        arrivals.came = 0.0
    arrivals.compared_at = wall
    return min((arrivals.came + _CHANCE_NODES) / (arrivals.due + _CHANCE_NODES), 1.0)


def _note_group(arrivals: Arrivals, wall: float, nodes: int) -> int:
    """Count the nodes that come together, beyond those that a steady stream would bring.

    Return how many of these nodes say something about the rate. The rest are part of a spike.
    """
    demand = arrivals.demand
    window, age = min(_boot_time(demand), _GROUP_SECONDS), wall - arrivals.group_began
    if not (0 <= age < window and demand.groups):
        just_before = arrivals.in_group if age < 2 * window else 0
        steady = max(_recent_rate(demand, wall) * window, just_before)
        arrivals.expected_in_group = steady + 2 * math.sqrt(steady)
        arrivals.group_began, arrivals.in_group = wall, 0
        demand.groups = [*demand.groups[1 - _GROUPS_KEPT :], 1]
    arrivals.in_group += nodes
    beyond = math.floor(arrivals.in_group - arrivals.expected_in_group + 0.5)
    demand.groups[-1] = max(demand.groups[-1], nodes, beyond)
    if beyond <= _SPIKE_FACTOR:
        return nodes
    return max(nodes - max(beyond - math.ceil(_SPIKE_FACTOR * _group_size(demand)), 0), 0)


def _group_size(demand: Demand) -> float:
    """Return the size of the average node's group. A size counts only if it has been repeated."""
    if len(demand.groups) < _GROUP_REPEATS:
        return 1.0
    largest = sorted(demand.groups)[-_GROUP_REPEATS]
    sizes = [size if size < largest else largest for size in demand.groups]
    return sum([size * size for size in sizes]) / sum(sizes)
