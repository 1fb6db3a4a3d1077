"""Each node's running time, from its launch until its instance was last known to exist.

A node's record holds the time that is not in the history yet. That time moves there when the node
changes hands, when it has gone, and after each midnight.
"""

from dataclasses import replace

from nodeyard.engine.state import State
from nodeyard.engine.state.caller import ADMIN
from nodeyard.engine.state.provider import Provider
from nodeyard.engine.usage import history, leases
from nodeyard.model.codec import Stored
from nodeyard.model.records import Node, NodeState, Progress
from nodeyard.model.usage_records import Meter, NodeUse, Payer, Phase
from nodeyard.model.usage_totals import DAY, clipped
from nodeyard.sdk import Instance
from nodeyard.sdk.ownership import LABEL_TAG

_MIDNIGHT = ("usage", "")
_NODES_IN_BATCH, _PAUSE = 200, 0.05
_LISTED_SECONDS = 600.0
# A longer time between two runs of the server is more likely to come from a wrong clock.
_LONGEST_GAP = 31 * DAY
_PHASES = {
    NodeState.LAUNCHING: Phase.BOOTING,
    NodeState.READY: Phase.BOOTING,  # it waits for the rest of its lease
    NodeState.IN_USE: Phase.BUSY,
    NodeState.HELD: Phase.HELD,
    NodeState.DELETING: Phase.DELETING,
}


def recover(state: State, _: Stored) -> None:
    wall, last_event = state.journal.wall, next(state.journal.history.newest_first(ADMIN), None)
    last_run = state.now - max(wall - last_event.time, 0.0) if last_event else state.now
    for node in state.nodes.values():
        if meter := node.meter:
            status = state.statuses[node.id]
            status.phase_began = state.now - min(max(wall - meter.since, 0.0), _LONGEST_GAP)
            if meter.phase is not Phase.DELETING:
                status.existed_at = last_run
            _count(state, node, 1)
        elif node.progress.is_sent:  # release 0.1.0 had no meters
            state.save_node(node)
    state.after(_LISTED_SECONDS, _MIDNIGHT, _close_days)


def node_changed(state: State, node: Node) -> None:
    meter, phase = node.meter, _phase_of(node)
    if not node.progress.is_sent:
        _stop(state, node)  # its launch was refused
    elif meter is None:
        is_launch = node.progress is Progress.SENT
        _start(state, node, Meter(phase=phase, since=state.journal.wall, is_launch=is_launch))
    elif meter.phase is not phase or meter.lease != node.lease:
        following = Meter(phase=phase, since=state.journal.wall)
        is_over = meter.lease != node.lease or phase in meter.earlier
        if is_over and (use := use_of(state, node)):
            history.add(state, use)
        else:
            following.earlier, following.is_launch = _seconds(state, node, meter), meter.is_launch
        if meter.lease == node.lease:
            following.payer = meter.payer
        _stop(state, node)
        _start(state, node, following)


def node_gone(state: State, node: Node) -> None:
    if use := use_of(state, node):
        history.add(state, use)
    _stop(state, node)


def leak_ran(
    state: State, provider: Provider, instance: Instance, since: float, until: float
) -> None:
    label = instance.tags.get(LABEL_TAG, "")
    known = provider.variants(label)[0] if label in provider.policy.labels else None
    use = NodeUse(
        time=round(state.journal.wall - (state.now - since), 3),
        seconds={Phase.DELETING: round(until - since, 3)},
        label=label if known else "",
        provider=provider.name,
        cores=(instance.cost or (known.cost if known else {})).get("cores", 0),
        price=known.price if known else None,
        payer=Payer(),
    )
    history.add(state, use)


def use_of(state: State, node: Node, wall: float | None = None) -> NodeUse | None:
    """Return the time that is not in the history yet, or None if no instance is known.

    Between batches, give the `wall` time that matches `state.now`.
    """
    meter = node.meter
    if not (meter and (node.progress is Progress.CREATED or state.statuses[node.id].instance)):
        return None
    seconds, lease = _seconds(state, node, meter), state.leases.get(meter.lease or "")
    end = (wall or state.journal.wall) - (state.now - _counted_until(state, node, meter))
    return NodeUse(
        time=round(end - sum(seconds.values()), 3),
        seconds=seconds,
        label=node.label,
        provider=node.provider,
        cores=node.cost.get("cores", 0),
        price=node.price,
        payer=leases.payer_of(lease) if lease else meter.payer,
        is_launch=meter.is_launch,
    )


def _phase_of(node: Node) -> Phase:
    is_idle = node.state is NodeState.READY and node.lease is None
    return Phase.IDLE if is_idle else _PHASES[node.state]


def _seconds(state: State, node: Node, meter: Meter) -> dict[Phase, float]:
    """Lengths come from the monotonic clock, so that a jump of the wall clock costs nothing."""
    length = _counted_until(state, node, meter) - state.statuses[node.id].phase_began
    return meter.earlier | {meter.phase: round(meter.earlier.get(meter.phase, 0.0) + length, 3)}


def _counted_until(state: State, node: Node, meter: Meter) -> float:
    """An instance that is being deleted, or that went while no server ran, needs evidence."""
    status = state.statuses[node.id]
    if meter.phase is Phase.DELETING or (status.misses and not status.instance):
        return max(status.existed_at, status.phase_began)
    return state.now


def _start(state: State, node: Node, meter: Meter) -> None:
    if lease := state.leases.get(node.lease or ""):
        if meter.phase is Phase.HELD:
            meter.payer = leases.payer_of(lease)
        elif meter.payer.tenant is None:
            lacks = bool(lease.request.metadata)
            meter.payer = Payer(tenant=lease.tenant, token=lease.created_by, lacks_metadata=lacks)
    elif node.tenant and meter.payer.tenant is None:
        meter.payer = Payer(tenant=node.tenant, lacks_metadata=True)
    node.meter, meter.lease, state.statuses[node.id].phase_began = meter, node.lease, state.now
    _count(state, node, 1)


def _stop(state: State, node: Node) -> None:
    _count(state, node, -1)
    node.meter = None


def _count(state: State, node: Node, change: int) -> None:
    if node.meter:
        counter = state.usage.counters[node.provider, node.label, node.meter.phase]
        counter.change(state.now, change, node.price)


def _close_days(state: State, node_ids: list[str] | None = None) -> None:
    """Move the time before the last midnight into the history, a few nodes in each batch."""
    node_ids = list(state.nodes) if node_ids is None else node_ids
    wall, moved = state.journal.wall, 0
    midnight = wall // DAY * DAY
    while node_ids and moved < _NODES_IN_BATCH:
        node = state.nodes.get(node_ids.pop())
        meter = node and node.meter
        if node and meter and meter.since - sum(meter.earlier.values()) < midnight:
            moved += _close_day(state, node, meter, midnight)
    if node_ids:
        state.after(_PAUSE, _MIDNIGHT, _close_days, node_ids)
    else:
        state.after(midnight + DAY - wall + 1, _MIDNIGHT, _close_days)


def _close_day(state: State, node: Node, meter: Meter, midnight: float) -> bool:
    status, use = state.statuses[node.id], use_of(state, node)
    # Until a listing has shown it, an inherited node may have gone while no server ran.
    if not (use and status.instance and (past := clipped(use, use.time, midnight))):
        return False
    history.add(state, past)
    today = clipped(use, midnight, state.journal.wall + DAY)
    earlier = dict(today.seconds) if today else {}
    status.phase_began = _counted_until(state, node, meter) - earlier.pop(meter.phase, 0.0)
    since = state.journal.wall - (state.now - status.phase_began)
    node.meter = replace(meter, since=since, earlier=earlier, is_launch=False)
    state.journal.save(node)
    return True
