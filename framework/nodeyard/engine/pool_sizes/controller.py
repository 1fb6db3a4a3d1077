"""Keeps each pool's size up to date. `scheduler/warm_pools.py` launches and deletes its nodes."""

from nodeyard.engine.pool_sizes import auto_ready, forecast
from nodeyard.engine.state import State
from nodeyard.engine.state.policy import AutoReady
from nodeyard.engine.state.pool_sizes import Arrivals, PoolSize
from nodeyard.engine.state.quarantine import WARM_POOLS, blaming
from nodeyard.model.codec import Stored
from nodeyard.model.demand_records import Demand
from nodeyard.model.records import Lease, Node
from nodeyard.model.usage_totals import DAY

_TICK = ("pool-sizes", "")
_SAVE_SECONDS = 600.0
_SHORTEST_SURPLUS_SECONDS = 300.0


def recover(state: State, stored: Stored) -> None:
    for demand in stored.all(Demand):
        state.pools.arrivals[demand.id] = Arrivals(demand)


def apply_config(state: State) -> None:
    sizes = state.pools.sizes
    state.pools.sizes = {label: sizes.get(label) or PoolSize() for label in state.policy.pools}
    _tick(state)


def drop_removed(state: State) -> None:
    if state.config_grace is None and state.policy.permanent:
        for label in [each for each in state.pools.arrivals if each not in state.policy.pools]:
            state.timers.cancel(("demand", label))
            state.journal.drop(state.pools.arrivals.pop(label).demand)


def lease_created(state: State, lease: Lease) -> None:
    """Every label learns, so that `auto-ready` is well informed from the day it is turned on."""
    for label in _pooled_labels(state, lease):
        forecast.note_request(
            _learning(state, label), state.journal.wall, lease.request.nodes[label]
        )
        pool = state.pools.sizes[label]
        if last := pool.forecast:
            is_old = state.now >= pool.sized_at + min(last.boot_time / 2, 60)
            if is_old or not last.rate:
                _resize(state, label)


def lease_served(state: State, lease: Lease) -> None:
    assert lease.served
    for label in _pooled_labels(state, lease):
        if auto := state.policy.pools[label].auto_ready:
            pool = state.pools.sizes[label]
            auto_ready.note_start(_learning(state, label), pool, auto, lease.served.is_warm)


def node_booted(state: State, node: Node, seconds: float) -> None:
    if _learns(state, node.label):
        forecast.note_boot(_learning(state, node.label).demand, seconds)


def _learns(state: State, label: str) -> bool:
    is_on = state.policy.permanent and WARM_POOLS not in state.quarantined
    return is_on and label in state.policy.pools


def _pooled_labels(state: State, lease: Lease) -> list[str]:
    """Return the labels for which the lease could take warm nodes."""
    if lease.site or lease.checks or lease.request.host:
        return []
    return [label for label in lease.request.nodes if _learns(state, label)]


def _learning(state: State, label: str) -> Arrivals:
    """Return what is known of the label's demand, and have it stored in a while."""
    if label not in state.pools.arrivals:
        state.pools.arrivals[label] = Arrivals(Demand(id=label, since=state.journal.wall))
    arrivals = state.pools.arrivals[label]
    if state.timers.when(slot := ("demand", label)) is None:
        # A restart loses no more than a tenth of what is known.
        delay = min(max((state.journal.wall - arrivals.demand.since) / 10, 1.0), _SAVE_SECONDS)
        state.after(delay, slot, _save, arrivals.demand)
    return arrivals


def _save(state: State, demand: Demand) -> None:
    state.journal.save(demand)


def _tick(state: State) -> None:
    """Runs by the wall clock, and often, so that a schedule also follows a clock that is set."""
    if WARM_POOLS in state.quarantined:
        return
    with blaming(WARM_POOLS):
        for label in state.policy.pools:
            _resize(state, label)
    pools = state.policy.pools.values()
    if any(pool.schedule or pool.auto_ready for pool in pools):
        # Without new leases, a forecast changes only slowly.
        period = 60 if any(pool.schedule for pool in pools) else 300
        state.after(period - state.journal.wall % period + 0.001, _TICK, _tick)


def _resize(state: State, label: str) -> None:
    policy, pool = state.policy.pools[label], state.pools.sizes[label]
    before, pool.min_ready = (pool.size, pool.most), policy.min_ready_at(state.journal.wall)
    if policy.auto_ready:
        peak = _size_by_forecast(state, label, pool, policy.auto_ready)
    else:
        pool.forecast, pool.needed, peak = None, 0, 0
        pool.peaks.clear()
    pool.size, pool.most = max(pool.min_ready, pool.needed), max(pool.min_ready, peak)
    if (pool.size, pool.most) != before:
        state.dirty.mark_allocation()


def _size_by_forecast(state: State, label: str, pool: PoolSize, auto: AutoReady) -> int:
    """Set the size that is needed. Return the size up to which nodes are left for leases to use."""
    arrivals, wall = state.pools.arrivals.get(label) or _learning(state, label), state.journal.wall
    if pool.forecast is None:  # after a start, the last sizes are unknown
        pool.peaks.append((state.now, auto.max))
    pool.forecast, pool.sized_at, arrivals.cold_starts = forecast.make(arrivals, wall), state.now, 0
    pool.needed = auto_ready.size_for(pool.forecast, auto, arrivals.demand.margin)
    if wall < arrivals.demand.since + DAY:  # it cannot know yet when nobody needs a node
        pool.needed = max(pool.needed, 1)
    while pool.peaks and pool.peaks[-1][1] <= pool.needed:
        pool.peaks.pop()
    pool.peaks.append((state.now, pool.needed))
    # Deleting a node and launching another costs a boot, so a surplus must last longer than that.
    oldest = state.now - max(2 * pool.forecast.boot_time, _SHORTEST_SURPLUS_SECONDS)
    while pool.peaks[0][0] < oldest:
        pool.peaks.popleft()
    return min(pool.peaks[0][1], auto.max)
