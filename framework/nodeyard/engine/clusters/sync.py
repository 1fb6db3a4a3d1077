"""Syncs a cluster with its manager. Each call acts on hosts, and then surveys them.

A cluster has one call at a time, so a cordon and the uncordon after it cannot be reordered.
"""

from nodeyard.engine.clusters import autoscaler, dead_hosts, growth, host_match, resize, workers
from nodeyard.engine.leases import managed
from nodeyard.engine.state import State
from nodeyard.engine.state.calls import Lane, SyncCluster, SyncResult
from nodeyard.engine.state.clusters import LEAVING, Cluster, Worker
from nodeyard.engine.state.provider import Provider
from nodeyard.engine.state.quarantine import blaming
from nodeyard.model.records import ClusterRecord, Stage
from nodeyard.sdk import DriverError, Host, RateLimited
from nodeyard.util.text import listed

_ACTIONS_PER_CALL = 25
_AUTOSCALE_SECONDS = 10.0


def ask_for_survey(state: State, name: str) -> None:
    state.find_cluster(name).asked_after = state.last_call


def next_calls(state: State, provider: Provider) -> list[SyncCluster]:
    if not provider.policy.scales or state.starting:
        return []
    running = provider.running[Lane.CLUSTER]
    syncing = {call.cluster for call in running if isinstance(call, SyncCluster)}
    calls = []
    for cluster in state.clusters.values():
        if cluster.record.manager != provider.name or cluster.name in syncing:
            continue
        if state.is_quarantined(ClusterRecord, cluster.name):
            continue
        with blaming(cluster.record):
            if state.is_due(("sync", cluster.name), _next_sync_at(cluster, provider)):
                calls.append(_build_call(state, cluster, provider))
    return calls


def _next_sync_at(cluster: Cluster, provider: Provider) -> float:
    policy = provider.policy
    if cluster.asked_after is not None:
        return cluster.ended
    idle = policy.idle_poll_interval
    if cluster.policy.autoscale:
        idle = max(min(idle, _AUTOSCALE_SECONDS), 2 * cluster.took)
    if not cluster.was_changing and cluster.last_activity < cluster.ended:
        return cluster.ended + idle
    gap = max(policy.poll_interval, (cluster.ended - cluster.last_activity) / 10, 2 * cluster.took)
    return cluster.ended + min(gap, idle)


def _build_call(state: State, cluster: Cluster, provider: Provider) -> SyncCluster:
    call = cluster.call = SyncCluster(provider=provider.name, cluster=cluster.name)
    may_act = not (managed.why_frozen(state) or provider.identity_mismatch)
    acting = cluster.workers.values() if may_act else ()
    # Uncordons go first, then the least recently tried, so one failing host blocks no others.
    queue = sorted(acting, key=lambda w: (w.record.stage is not Stage.UNCORDONING, w.acted_at))
    for worker in queue:
        if len(call.stages) < _ACTIONS_PER_CALL and _add_action(state, cluster, worker, call):
            call.stages[worker.record.id], worker.acted_at = worker.record.stage, state.now
    available = _ACTIONS_PER_CALL - len(call.stages)
    dead = dead_hosts.to_forget(state, cluster, available) if may_act else []
    call.forget |= {f"host/{host.id}": host for host in dead}
    call.seconds = provider.policy.call_timeout * (len(call.stages) + len(dead) + 2)
    return call


def _add_action(state: State, cluster: Cluster, worker: Worker, call: SyncCluster) -> bool:
    record, survey = worker.record, cluster.survey
    if record.host is None:
        return False
    recorded = Host(id=record.host, name=record.host_name or record.host)
    host = survey.hosts.get(record.host, recorded) if survey else recorded
    if record.stage in LEAVING and worker.cordoned_at is None:
        call.cordon[record.id] = host
    elif record.stage is Stage.UNCORDONING:
        call.uncordon[record.id] = host
    elif record.stage is Stage.DELETING and record.node not in state.nodes:
        call.forget[record.id] = host
    elif record.stage is Stage.DRAINING and survey and cluster.record.drain:
        movable = [each for each in survey.workloads_on(host.id) or () if not each.pinned]
        if worker.ambiguity or not movable:
            return False
        call.drain[record.id] = (host, movable)
        if not worker.drained:
            call.first_drains.add(record.id)
        worker.drained = True
    else:
        return False
    return True


def subject_of(state: State, call: SyncCluster) -> object:
    return getattr(state.clusters.get(call.cluster), "record", None)


def finished(state: State, call: SyncCluster, result: SyncResult | DriverError) -> None:
    cluster = state.clusters.get(call.cluster)
    if cluster is None or cluster.call is not call:
        return
    cluster.call, cluster.troubles = None, []
    cluster.ended, cluster.took = state.now, state.now - call.started
    if cluster.asked_after is not None and call.number > cluster.asked_after:
        cluster.asked_after = None
    state.journal.batch.surveyed.add(cluster.name)
    for key in call.stages:
        if worker := cluster.workers.get(key):
            error = result if isinstance(result, DriverError) else result.errors.get(key)
            workers.action_finished(state, cluster, worker, call, error)

    survey = result if isinstance(result, DriverError) else result.survey
    if cause := state.providers[call.provider].identity_mismatch:
        survey = DriverError(cause)
    if isinstance(survey, DriverError):
        cluster.survey, cluster.fault = None, str(survey)
    else:
        cluster.survey, cluster.fault = survey, survey.failure
    if not (cluster.is_advisory or managed.why_frozen(state) or isinstance(survey, RateLimited)):
        _reconcile(state, cluster, call)
    cluster.was_changing = cluster.changing
    raise_alarm(state, cluster)


def _reconcile(state: State, cluster: Cluster, call: SyncCluster) -> None:
    record, survey = cluster.record, cluster.survey
    for worker in cluster.workers.values():
        workers.follow_lease(state, cluster, worker)
    if survey:
        host_match.match(state, cluster, survey)
    for worker in list(cluster.workers.values()):
        workers.advance(state, cluster, worker, call)
    if survey:
        if cluster.policy.autoscale and not record.ordered:
            autoscaler.choose_size(state, cluster, survey)
        wanted = resize.plan(state, cluster, record.size, drain=bool(record.drain), ordered=False)
        resize.carry_out(state, cluster, wanted)
    growth.review(state, cluster)


def raise_alarm(state: State, cluster: Cluster) -> None:
    troubles = [f"its hosts cannot be listed: {cluster.fault}"] if cluster.fault else []
    if obstacle := growth.obstacle(state, cluster):
        troubles.append(f"it cannot grow: {obstacle}")
    troubles += cluster.troubles
    message = f"cluster {cluster.name}: {listed(troubles, most=3)}" if troubles else None
    state.journal.alarm("cluster", cluster.name, message)
