"""Plans which workers to add or remove to reach a cluster's size, and carries out the plan."""

from dataclasses import dataclass, field

from nodeyard.engine.clusters import workers
from nodeyard.engine.leases import managed
from nodeyard.engine.state import State
from nodeyard.engine.state.clusters import LEAVING, Cluster, Worker
from nodeyard.engine.state.errors import Refused
from nodeyard.model.records import ClusterRecord, Deadline, NodeState, Stage
from nodeyard.sdk import ScaleManager, Survey
from nodeyard.util.text import plural

_MOVING = (Stage.DRAINING, Stage.DELETING)


@dataclass(slots=True)
class Plan:
    add: int = 0
    retain: list[Worker] = field(default_factory=list)
    """Workers whose removal is called off, because they are needed again."""
    cancel: list[Worker] = field(default_factory=list)
    """Workers that have not been launched and are no longer needed."""
    remove: list[str] = field(default_factory=list)
    """The ids of the hosts to remove, including those whose removal has begun."""
    shortfall: int = 0
    reasons: dict[str, str] = field(default_factory=dict)
    """Why each host is removed or kept, by host id."""


def order(
    state: State, name: str, size: int, *, drain_for: float | None = None, dry_run: bool = False
) -> Plan:
    """Set the size, using the latest survey. With `drain_for`, busy hosts may be drained too."""
    state.refuse_if_quarantined(ClusterRecord, name)
    cluster = state.find_cluster(name)
    record, policy, survey = cluster.record, cluster.policy, cluster.survey
    if name not in state.policy.clusters:
        raise Refused("wrong-state", f"cluster {name} is no longer in the config")
    if not policy.min_size <= size <= policy.max_size:
        bounds = f"from its min-size of {policy.min_size} to its max-size of {policy.max_size}"
        raise Refused("invalid-request", f"the size of cluster {name} must be {bounds}")
    if survey is None:
        cause = cluster.fault or "it has not answered"
        raise Refused("provider-failed", f"the hosts of cluster {name} cannot be listed: {cause}")
    if cluster.is_advisory:
        return _advisory_plan(survey, size, drain=drain_for is not None)
    wanted = plan(state, cluster, size, drain=drain_for is not None, ordered=True)
    if dry_run:
        return wanted
    if obstacle := managed.why_frozen(state):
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
    if size != cluster.record.size and state.policy.permanent:
        message = (
            f"cluster {cluster.name} is resized from {cluster.record.size} to {size}: {reason}"
        )
        details = {"cluster": cluster.name, "size": size}
        state.journal.note("cluster.resized", message, details=details)
        cluster.record.size, cluster.last_activity = size, state.now
        state.journal.save(cluster.record)


def end_drain(state: State, cluster: Cluster) -> None:
    cluster.record.drain, cluster.last_activity = None, state.now
    state.timers.cancel(("drain", cluster.name))
    state.journal.save(cluster.record)


def plan(state: State, cluster: Cluster, size: int, *, drain: bool, ordered: bool) -> Plan:
    survey, result = cluster.survey, Plan()
    assert survey
    counted = [worker for worker in cluster.workers.values() if worker.counts]
    leaving = [worker for worker in counted if worker.record.stage in LEAVING]
    surplus = len(counted) - len(leaving) - size
    revocable = [worker for worker in leaving if workers.can_cancel_removal(state, cluster, worker)]
    result.retain = revocable[: max(-surplus, 0)]
    result.add = max(-surplus - len(result.retain), 0)
    unsent = [worker for worker in reversed(counted) if is_unsent(state, worker)]
    result.cancel = unsent[: max(surplus, 0)]
    surplus = max(surplus - len(result.cancel), 0)

    result.reasons = dict.fromkeys(survey.hosts, "it is not one of this cluster's nodes")
    candidates: list[Worker] = []
    for worker in cluster.workers.values():
        if (host := worker.record.host or "") in survey.hosts:
            if worker.record.stage in (*LEAVING, Stage.DELETING) and worker not in result.retain:
                result.remove.append(host)
                result.reasons[host] = worker.record.reason
            elif obstacle := _why_not_removable(state, cluster, worker, ordered):
                result.reasons[host] = obstacle
            else:
                candidates.append(worker)
    lost = [each for each in candidates if each.lost and each.empty_since is not None]
    for worker in lost:
        result.remove.append(worker.record.host or "")
        result.reasons[worker.record.host or ""] = "its node was lost, and it is empty"
    # Remove the longest idle first. A joining worker will be empty, so drain no host in its place.
    healthy = sorted((each for each in candidates if not each.lost), key=_idle_since)
    hosts = [each.record.host or "" for each in healthy]
    joining = sum(each.is_joining for each in counted) - len(result.cancel)
    chosen = ScaleManager.removal_candidates(survey, hosts, surplus)
    # An evicted workload can vanish from a survey for a moment, which overstates free capacity.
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
    for worker in wanted.retain:
        workers.keep(state, cluster, worker, "the cluster needs it again")
    for worker in wanted.cancel:
        workers.delete(state, cluster, worker, "it is no longer needed")
    removing = set(wanted.remove)
    for worker in cluster.workers.values():
        if worker.record.stage is Stage.SERVING and (host := worker.record.host) in removing:
            workers.begin_removal(state, cluster, worker, survey, wanted.reasons[host])
    try:
        for _ in range(wanted.add if state.now >= cluster.grow_after else 0):
            workers.add(state, cluster, cluster.policy.label or "")
    except Refused as refusal:
        cluster.troubles.append(f"it cannot grow: {refusal}")
    if wanted.shortfall > cluster.shortfall:
        hosts = plural(wanted.shortfall, "host")
        message = f"cluster {cluster.name} keeps {hosts} that cannot be removed yet"
        state.journal.note("cluster.shortfall", message, details={"cluster": cluster.name})
    cluster.shortfall = wanted.shortfall
    if record.ordered and not cluster.changing:
        record.ordered = False
        end_drain(state, cluster)


def is_unsent(state: State, worker: Worker) -> bool:
    return managed.is_unsent(state, state.leases.get(worker.record.id))


def is_past_idle_time(state: State, cluster: Cluster, worker: Worker) -> bool:
    since = worker.empty_since
    return since is not None and state.now >= since + cluster.policy.idle_time


def _why_not_removable(state: State, cluster: Cluster, worker: Worker, ordered: bool) -> str | None:
    node = state.nodes.get(worker.record.node or "")
    if worker.ambiguity:
        return f"the match is ambiguous: {worker.ambiguity}"
    if worker.is_joining:
        return "it has not finished joining"
    if node and node.state is NodeState.HELD:
        return f"its node is held: {node.reason}"
    if worker.record.stage is not Stage.SERVING or (not ordered and state.now < worker.keep_until):
        return f"its removal was recently cancelled: {worker.record.reason}"
    is_forced = ordered or cluster.record.ordered or worker.lost
    is_automatic = cluster.policy.autoscale and not is_forced
    if (
        is_automatic
        and worker.empty_since is not None
        and not is_past_idle_time(state, cluster, worker)
    ):
        return "it has been empty for less than the cluster's idle-time"
    return None


def _idle_since(worker: Worker) -> tuple[bool, float]:
    return worker.empty_since is None, worker.empty_since or 0.0


def _advisory_plan(survey: Survey, size: int, *, drain: bool) -> Plan:
    hosts = sorted(survey.hosts, key=lambda key: survey.hosts[key].name)
    chosen = ScaleManager.removal_candidates(survey, hosts, len(hosts) - size, drain=drain)
    return Plan(
        add=max(size - len(hosts), 0),
        remove=list(chosen.remove),
        shortfall=chosen.shortfall,
        reasons=dict(chosen.reasons),
    )
