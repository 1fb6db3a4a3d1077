"""A cluster's rounds: one call acts on hosts and then surveys them, and the next waits for it.

So a cordon can never overtake the call that lifts it.
"""

from nodeyard.engine import keeping
from nodeyard.engine.calls import Lane, Tend, Tended
from nodeyard.engine.clusters import autoscaling, departed, matching, sizing, workers
from nodeyard.engine.clusters.cluster import LEAVING, Cluster, Worker
from nodeyard.engine.provider import Provider
from nodeyard.engine.state import State
from nodeyard.model.records import Stage
from nodeyard.sdk import DriverError, Host, RateLimited
from nodeyard.text import listed

_ACTIONS_IN_A_ROUND = 25
_AUTOSCALE_SECONDS = 10.0


def ask_for_survey(state: State, name: str) -> None:
    state.find_cluster(name).asked_after = state.last_call


def next_calls(state: State, provider: Provider) -> list[Tend]:
    under_way = {call.cluster for call in provider.running[Lane.CLUSTER] if isinstance(call, Tend)}
    calls = []
    for cluster in state.clusters.values():
        if cluster.record.manager != provider.name or cluster.name in under_way:
            continue
        if not provider.policy.scales or state.starting:
            continue
        if state.is_due(("tend", cluster.name), _due(state, cluster, provider)):
            calls.append(_call(state, cluster, provider))
    return calls


def _due(state: State, cluster: Cluster, provider: Provider) -> float:
    policy = provider.policy
    if cluster.asked_after is not None:
        return cluster.ended
    idle = policy.idle_poll_interval
    if cluster.policy.autoscale:
        idle = max(min(idle, _AUTOSCALE_SECONDS), 2 * cluster.took)
    if not cluster.was_changing and cluster.stirred < cluster.ended:
        return cluster.ended + idle
    gap = max(policy.poll_interval, (cluster.ended - cluster.stirred) / 10, 2 * cluster.took)
    return cluster.ended + min(gap, idle)


def _call(state: State, cluster: Cluster, provider: Provider) -> Tend:
    call = cluster.call = Tend(provider=provider.name, cluster=cluster.name)
    may_act = not (keeping.why_frozen(state) or provider.misdirected)
    acting = cluster.workers.values() if may_act else ()
    # Lifting cordons comes first; the rest take turns, so that one that fails holds up no other.
    for worker in sorted(
        acting, key=lambda w: (w.record.stage is not Stage.UNCORDONING, w.acted_at)
    ):
        if len(call.stages) < _ACTIONS_IN_A_ROUND and _add_action(state, cluster, worker, call):
            call.stages[worker.record.id], worker.acted_at = worker.record.stage, state.now
    room = _ACTIONS_IN_A_ROUND - len(call.stages)
    litter = departed.to_forget(state, cluster, room) if may_act else []
    call.forget |= {f"host/{host.id}": host for host in litter}
    call.seconds = provider.policy.call_timeout * (len(call.stages) + len(litter) + 2)
    return call


def _add_action(state: State, cluster: Cluster, worker: Worker, call: Tend) -> bool:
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
    elif record.stage is Stage.DRAINING and survey and cluster.record.drain and not worker.doubt:
        if not (
            movable := [each for each in survey.workloads_on(host.id) or () if not each.pinned]
        ):
            return False
        call.drain[record.id] = (host, movable)
        if not worker.drained:
            call.first_drains.add(record.id)
        worker.drained = True
    else:
        return False
    return True


def finished(state: State, call: Tend, result: Tended | DriverError) -> None:
    cluster = state.clusters.get(call.cluster)
    if cluster is None or cluster.call is not call:
        return
    cluster.call, cluster.troubles = None, []
    cluster.ended, cluster.took = state.now, state.now - call.started
    if cluster.asked_after is not None and call.number > cluster.asked_after:
        cluster.asked_after = None
    state.journal.batch.surveyed.add(cluster.name)
    for key, stage in call.stages.items():
        if worker := cluster.workers.get(key):
            error = result if isinstance(result, DriverError) else result.errors.get(key)
            workers.acted(state, cluster, worker, call, stage, error)

    survey = result if isinstance(result, DriverError) else result.survey
    if cause := state.providers[call.provider].misdirected:
        survey = DriverError(cause)
    if isinstance(survey, DriverError):
        cluster.survey, cluster.fault = None, str(survey)
    else:
        cluster.survey, cluster.fault = survey, survey.failure
    if not (cluster.is_advisory or keeping.why_frozen(state) or isinstance(survey, RateLimited)):
        _decide(state, cluster, call)
    cluster.was_changing = cluster.changing
    raise_alarm(state, cluster)


def _decide(state: State, cluster: Cluster, call: Tend) -> None:
    record, survey = cluster.record, cluster.survey
    for worker in cluster.workers.values():
        workers.follow_lease(state, cluster, worker)
    if survey:
        matching.match(state, cluster, survey)
    for worker in list(cluster.workers.values()):
        workers.look_at(state, cluster, worker, call)
    if survey:
        if cluster.policy.autoscale and not record.ordered:
            autoscaling.choose_size(state, cluster, survey)
        wanted = sizing.plan(state, cluster, record.size, drain=bool(record.drain), ordered=False)
        sizing.carry_out(state, cluster, wanted)


def raise_alarm(state: State, cluster: Cluster) -> None:
    troubles = [f"it cannot be surveyed: {cluster.fault}"] * bool(cluster.fault) + cluster.troubles
    message = f"on cluster {cluster.name}, {listed(troubles, most=3)}" if troubles else None
    state.journal.alarm("cluster", cluster.name, message)
