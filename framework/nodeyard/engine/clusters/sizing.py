"""What it takes to bring a cluster to a size, and doing it."""

from dataclasses import dataclass, field

from nodeyard.engine import keeping
from nodeyard.engine.clusters import workers
from nodeyard.engine.clusters.cluster import LEAVING, Cluster, Worker
from nodeyard.engine.errors import Refused
from nodeyard.engine.state import State
from nodeyard.model.records import Deadline, NodeState, Stage
from nodeyard.sdk import ScaleManager, Survey
from nodeyard.text import plural

_MOVING = (Stage.DRAINING, Stage.DELETING)


@dataclass(slots=True)
class Plan:
    add: int = 0
    reprieve: list[Worker] = field(default_factory=list)
    """Leaving, and wanted after all."""
    cancel: list[Worker] = field(default_factory=list)
    """Not launched yet, and no longer wanted."""
    remove: list[str] = field(default_factory=list)
    """The ids of the hosts that go, with those that are on their way."""
    shortfall: int = 0
    reasons: dict[str, str] = field(default_factory=dict)
    """By the id of a host."""


def order(
    state: State, name: str, size: int, *, drain_for: float | None = None, dry_run: bool = False
) -> Plan:
    """Set the size, going by the latest survey. With `drain_for`, busy hosts may go too."""
    cluster = state.find_cluster(name)
    record, policy, survey = cluster.record, cluster.policy, cluster.survey
    if policy.removed:
        raise Refused("wrong-state", f"cluster {name} is no longer in the config")
    if not policy.min_size <= size <= policy.max_size:
        bounds = f"from its min-size of {policy.min_size} to its max-size of {policy.max_size}"
        raise Refused("invalid-request", f"the size of cluster {name} must be {bounds}")
    if survey is None:
        cause = cluster.fault or "it has not answered"
        raise Refused("provider-failed", f"the hosts of cluster {name} cannot be listed: {cause}")
    if cluster.is_advisory:
        return _advice(survey, size, drain=drain_for is not None)
    wanted = plan(state, cluster, size, drain=drain_for is not None, ordered=True)
    if dry_run:
        return wanted
    if obstacle := keeping.why_frozen(state):
        raise Refused("wrong-state", f"cluster {name} cannot be changed: {obstacle}")
    record.ordered, record.drain, cluster.grow_after = True, None, state.now
    if drain_for is not None:
        record.drain = Deadline(duration=drain_for, expires_at=state.journal.wall + drain_for)
        state.after(drain_for, ("drain", name), end_drain, cluster)
    state.journal.save(record)
    resize(state, cluster, size, "an operator set it")
    carry_out(state, cluster, wanted)
    return wanted


def resize(state: State, cluster: Cluster, size: int, reason: str) -> None:
    if size != cluster.record.size and state.policy.lasting:
        message = f"cluster {cluster.name} goes from {cluster.record.size} to {size}: {reason}"
        state.journal.note(
            "cluster.resized", message, details={"cluster": cluster.name, "size": size}
        )
        cluster.record.size, cluster.stirred = size, state.now
        state.journal.save(cluster.record)


def end_drain(state: State, cluster: Cluster) -> None:
    cluster.record.drain, cluster.stirred = None, state.now
    state.timers.cancel(("drain", cluster.name))
    state.journal.save(cluster.record)


def plan(state: State, cluster: Cluster, size: int, *, drain: bool, ordered: bool) -> Plan:
    survey, result = cluster.survey, Plan()
    assert survey
    counted = [worker for worker in cluster.workers.values() if worker.counts]
    leaving = [worker for worker in counted if worker.record.stage in LEAVING]
    surplus = len(counted) - len(leaving) - size
    revocable = [worker for worker in leaving if workers.can_stay(state, cluster, worker)]
    result.reprieve = revocable[: max(-surplus, 0)]
    result.add = max(-surplus - len(result.reprieve), 0)
    unsent = [worker for worker in reversed(counted) if is_unsent(state, worker)]
    result.cancel = unsent[: max(surplus, 0)]
    surplus = max(surplus - len(result.cancel), 0)

    result.reasons = dict.fromkeys(survey.hosts, "it is not one of this cluster's nodes")
    candidates: list[Worker] = []
    for worker in cluster.workers.values():
        if (host := worker.record.host or "") in survey.hosts:
            if worker.record.stage in (*LEAVING, Stage.DELETING) and worker not in result.reprieve:
                result.remove.append(host)
                result.reasons[host] = worker.record.reason
            elif obstacle := _why_not(state, cluster, worker, ordered):
                result.reasons[host] = obstacle
            else:
                candidates.append(worker)
    lost = [each for each in candidates if each.lost and each.empty_since is not None]
    for worker in lost:
        result.remove.append(worker.record.host or "")
        result.reasons[worker.record.host or ""] = "its node was lost, and it is empty"
    # The longest idle go first. One that has yet to join will be empty, so none is drained for it.
    sound = sorted((each for each in candidates if not each.lost), key=_idle_since)
    hosts = [each.record.host or "" for each in sound]
    joining = sum(each.is_joining for each in counted) - len(result.cancel)
    chosen = ScaleManager.removal_candidates(survey, hosts, surplus)
    # Work that is being put out may show nowhere for a moment, so its room would seem free.
    in_flight = any(w.record.drain and w.record.stage in _MOVING for w in cluster.workers.values())
    if drain and chosen.shortfall > joining and (ordered or not in_flight):
        chosen = ScaleManager.removal_candidates(
            survey, hosts, surplus - joining, drain=True, leaving=result.remove
        )
    result.remove += chosen.remove
    result.reasons |= chosen.reasons
    result.shortfall = surplus - len(chosen.remove)
    return result


def carry_out(state: State, cluster: Cluster, wanted: Plan) -> None:
    survey, record = cluster.survey, cluster.record
    assert survey
    for worker in wanted.reprieve:
        workers.keep(state, cluster, worker, "the cluster needs it after all")
    for worker in wanted.cancel:
        workers.delete(state, cluster, worker, "it is no longer needed")
    going = set(wanted.remove)
    for worker in cluster.workers.values():
        if worker.record.stage is Stage.SERVING and (host := worker.record.host) in going:
            workers.begin_removal(state, cluster, worker, survey, wanted.reasons[host])
    try:
        for _ in range(wanted.add if state.now >= cluster.grow_after else 0):
            workers.add(state, cluster, cluster.policy.label or "")
    except Refused as refusal:
        cluster.troubles.append(f"it cannot grow: {refusal}")
    if wanted.shortfall > cluster.shortfall:
        message = (
            f"cluster {cluster.name} keeps {plural(wanted.shortfall, 'host')} that cannot go yet"
        )
        state.journal.note("cluster.shortfall", message, details={"cluster": cluster.name})
    cluster.shortfall = wanted.shortfall
    if record.ordered and not cluster.changing:
        record.ordered = False
        end_drain(state, cluster)


def is_unsent(state: State, worker: Worker) -> bool:
    return keeping.is_unsent(state, state.leases.get(worker.record.id))


def has_idled(state: State, cluster: Cluster, worker: Worker) -> bool:
    since = worker.empty_since
    return since is not None and state.now >= since + cluster.policy.idle_time


def _why_not(state: State, cluster: Cluster, worker: Worker, ordered: bool) -> str | None:
    node = state.nodes.get(worker.record.node or "")
    if worker.doubt:
        return f"the match is ambiguous: {worker.doubt}"
    if worker.is_joining:
        return "it has not finished joining"
    if node and node.state is NodeState.HELD:
        return f"its node is held: {node.reason}"
    if worker.record.stage is not Stage.SERVING or (not ordered and state.now < worker.rest_until):
        return f"it was kept just now: {worker.record.reason}"
    by_itself = cluster.policy.autoscale and not (ordered or cluster.record.ordered or worker.lost)
    if by_itself and worker.empty_since is not None and not has_idled(state, cluster, worker):
        return "it is empty, but has not been for its idle-time"
    return None


def _idle_since(worker: Worker) -> tuple[bool, float]:
    return worker.empty_since is None, worker.empty_since or 0.0


def _advice(survey: Survey, size: int, *, drain: bool) -> Plan:
    hosts = sorted(survey.hosts, key=lambda key: survey.hosts[key].name)
    chosen = ScaleManager.removal_candidates(survey, hosts, len(hosts) - size, drain=drain)
    return Plan(
        add=max(size - len(hosts), 0),
        remove=list(chosen.remove),
        shortfall=chosen.shortfall,
        reasons=dict(chosen.reasons),
    )
