"""A worker's life: asked for, joined, cordoned, perhaps drained, deleted, and forgotten."""

from nodeyard.engine import keeping
from nodeyard.engine.calls import Tend
from nodeyard.engine.clusters.cluster import LEAVING, Cluster, Worker
from nodeyard.engine.state import State
from nodeyard.engine.timers import backoff
from nodeyard.model.records import Lease, LeaseState, NodeState, Stage, WorkerRecord
from nodeyard.sdk import DriverError, NotFound, RateLimited, Refusal, Rejected, ScaleManager, Survey
from nodeyard.text import listed
from nodeyard.units import format_duration

_REST_SECONDS = 60.0


def add(state: State, cluster: Cluster, label: str) -> None:
    """Ask for a node. Raises Refused if there can never be one."""
    lease = keeping.ask(state, "cluster", cluster.name, f"cluster:{cluster.name}", label)
    worker = cluster.workers[lease.id] = Worker(WorkerRecord(id=lease.id, cluster=cluster.name))
    _move(state, cluster, worker, Stage.SERVING, "worker-wanted", "the cluster needs a worker")


def follow_lease(state: State, cluster: Cluster, worker: Worker) -> None:
    """Take in what has become of the worker's node."""
    record, lease = worker.record, state.leases.get(worker.record.id)
    if record.stage is Stage.DELETING:
        return
    if lease is None or lease.closed_at is not None:
        if not record.joined:
            _slow_down(state, cluster)
        delete(state, cluster, worker, f"its lease ended: {lease.reason if lease else 'long ago'}")
    elif lease.state is LeaseState.PENDING:
        worker.waiting_since = min(worker.waiting_since, state.now)
        if complaint := keeping.long_wait(state, lease, worker.waiting_since):
            cluster.troubles.append(f"a worker {complaint}")
    else:
        if record.node is None:
            record.node = _node_of(state, lease)
            state.journal.save(record)
        if worker.running_since is None:
            worker.running_since = state.now
        worker.lost = lease.state is LeaseState.FAILED
        if (node := state.nodes.get(record.node or "")) and node.state is NodeState.DELETING:
            delete(state, cluster, worker, node.reason)


def _node_of(state: State, lease: Lease) -> str | None:
    """Return the node that was handed over. Launches that failed before it name the lease too."""
    named = state.members.get(lease.id, {})
    sound = (node.id for node in state.nodes_of(lease))
    return next(iter([*sound, *lease.lost_nodes, *reversed(named)]), None)


def begin_removal(state: State, cluster: Cluster, worker: Worker, survey: Survey, why: str) -> None:
    record = worker.record
    assert record.host
    record.was_cordoned = survey.hosts[record.host].cordoned
    record.drain = bool(survey.workloads_on(record.host))
    worker.cordoned_at, worker.empty_looks, worker.drained = None, 0, False
    _move(state, cluster, worker, Stage.CORDONING, "cordoning", why)


def can_stay(state: State, cluster: Cluster, worker: Worker) -> bool:
    """Say whether its removal can still be called off."""
    manager = state.providers.get(cluster.record.manager)
    return not (worker.drained and manager and manager.policy.drain_is_final)


def keep(state: State, cluster: Cluster, worker: Worker, reason: str) -> None:
    worker.rest_until = state.now + _REST_SECONDS
    stage = Stage.SERVING if worker.record.was_cordoned else Stage.UNCORDONING
    _move(state, cluster, worker, stage, "kept", reason)


def delete(state: State, cluster: Cluster, worker: Worker, reason: str) -> None:
    _move(state, cluster, worker, Stage.DELETING, "deleting", reason)
    if lease := state.leases.get(worker.record.id):
        keeping.let_go(state, lease, reason)


def drop(state: State, cluster: Cluster, worker: Worker) -> None:
    del cluster.workers[worker.record.id]
    state.journal.drop(worker.record)
    _note(state, cluster, worker, "worker-gone", "it has left the cluster")


def acted(
    state: State,
    cluster: Cluster,
    worker: Worker,
    call: Tend,
    stage: Stage,
    error: DriverError | None,
) -> None:
    """Take in the end of the call that the worker needed at `stage`."""
    if worker.record.id in call.first_drains and isinstance(error, Refusal):
        worker.drained = False
    if worker.record.stage is not stage or isinstance(error, RateLimited):
        return
    if (
        stage is Stage.UNCORDONING
        and isinstance(error, Rejected)
        and not can_stay(state, cluster, worker)
    ):
        worker.record.stage, worker.record.reason = Stage.DRAINING, f"it cannot stay: {error}"
        state.journal.save(worker.record)
    elif error and not isinstance(error, NotFound):
        cluster.troubles.append(f"{stage} {worker.record.host_name} failed: {error}")
        if stage is Stage.CORDONING or (stage is Stage.DRAINING and not worker.drained):
            keep(state, cluster, worker, f"{stage} it failed: {error}")
    elif worker.record.id in call.cordon:
        worker.cordoned_at = state.now
    elif stage is Stage.UNCORDONING:
        worker.drained = False
        _move(state, cluster, worker, Stage.SERVING, "uncordoned", "it takes work again")
    elif stage is Stage.DELETING:
        drop(state, cluster, worker)


def look_at(state: State, cluster: Cluster, worker: Worker, call: Tend) -> None:
    """Move the worker on by the latest survey, or by the lack of one."""
    record, survey = worker.record, cluster.survey
    host = survey.hosts.get(record.host or "") if survey else None
    jobs = survey.workloads_on(host.id) if survey and host and not worker.doubt else None
    if jobs != []:
        worker.empty_since, worker.empty_looks = None, 0
    elif worker.empty_since is None:
        worker.empty_since = state.now

    if record.stage is Stage.DELETING:
        if record.host is None and record.node not in state.nodes:
            drop(state, cluster, worker)
    elif survey and worker.lost and not (host and host.alive):
        delete(state, cluster, worker, "its node was lost, and its host does not answer")
    elif record.stage in LEAVING:
        _look_again(state, cluster, worker, call, None if jobs is None else [j.id for j in jobs])
    elif survey and worker.is_joining:
        _await_joining(state, cluster, worker, survey, call)
    elif survey and (worker.doubt or (host and not host.alive)):
        cause = worker.doubt or f"its host {record.host_name} does not answer"
        cluster.troubles.append(f"node {record.node} is never removed while {cause}")
    if record.joined and worker.joined_at == state.now:
        cluster.failures, cluster.stirred = 0, state.now
        _note(state, cluster, worker, "joined", "it has joined")


def _await_joining(
    state: State, cluster: Cluster, worker: Worker, survey: Survey, call: Tend
) -> None:
    timeout, record = cluster.policy.join_timeout, worker.record
    if worker.running_since is None or call.started < worker.running_since + timeout:
        return
    has_work = any(not each.ignorable for each in survey.work.get(record.host or "", ()))
    if cause := worker.doubt or survey.failure or (has_work and "its host has work"):
        cluster.troubles.append(
            f"node {record.node} seems not to have joined, but is kept: {cause}"
        )
    else:
        _slow_down(state, cluster)
        delete(state, cluster, worker, f"it did not join within {format_duration(timeout)}")


def _look_again(
    state: State, cluster: Cluster, worker: Worker, call: Tend, jobs: list[str] | None
) -> None:
    record, survey = worker.record, cluster.survey
    cordoned_at, pause = worker.cordoned_at, cluster.policy.cordon_pause
    paused = cordoned_at is not None and call.started >= cordoned_at + pause
    is_closed = bool(survey and jobs is not None and survey.hosts[record.host or ""].cordoned)
    obstacle = None
    if jobs is None:
        if record.stage is Stage.CORDONING or worker.doubt or not cluster.record.drain:
            cause = worker.doubt or cluster.fault or "its host does not answer"
            obstacle = f"its work is unknown, so it counts as busy ({cause})"
    elif paused and not is_closed:
        obstacle = "somebody lifted its cordon"
    elif jobs and not record.drain:
        obstacle = f"it took work meanwhile: {listed(jobs, most=3)}"
    elif jobs and not cluster.record.drain:
        obstacle = f"the drain ended with work still on it: {listed(jobs, most=3)}"
    elif jobs and paused and record.stage is Stage.CORDONING:
        obstacle = _begin_drain(state, cluster, worker)
    elif not jobs and is_closed:
        # One answer can be wrong, so it takes two in a row.
        worker.empty_looks += 1
        if paused and worker.empty_looks >= 2:
            delete(state, cluster, worker, "it is cordoned, and has stayed empty")
    # A final drain may never have begun, and only the manager knows.
    if obstacle and (can_stay(state, cluster, worker) or state.now >= worker.rest_until):
        keep(state, cluster, worker, obstacle)
    elif obstacle:
        cluster.troubles.append(f"the drain of {record.host_name} cannot be undone, and {obstacle}")


def _begin_drain(state: State, cluster: Cluster, worker: Worker) -> str | None:
    """Begin, if the work can still move. If not, say why."""
    host = worker.record.host or ""
    assert cluster.survey
    others = [each for each in _leaving_hosts(cluster) if each != host]
    chosen = ScaleManager.removal_candidates(cluster.survey, [host], 1, drain=True, leaving=others)
    if not chosen.remove:
        return chosen.reasons[host]
    _move(state, cluster, worker, Stage.DRAINING, "draining", chosen.reasons[host])
    return None


def _leaving_hosts(cluster: Cluster) -> list[str]:
    records = (worker.record for worker in cluster.workers.values())
    return [each.host for each in records if each.host and each.stage in (*LEAVING, Stage.DELETING)]


def _slow_down(state: State, cluster: Cluster) -> None:
    if state.now >= cluster.grow_after:
        cluster.failures += 1
        cluster.grow_after = state.now + backoff(cluster.failures, first=2.0, longest=300.0)


def _move(
    state: State, cluster: Cluster, worker: Worker, stage: Stage, what: str, why: str
) -> None:
    worker.record.stage, worker.record.reason, cluster.stirred = stage, why, state.now
    state.journal.save(worker.record)
    _note(state, cluster, worker, what, why)


def _note(state: State, cluster: Cluster, worker: Worker, what: str, message: str) -> None:
    record = worker.record
    subject = f"host {record.host_name} of " if record.host_name else ""
    details = {"cluster": cluster.name} | ({"host": record.host_name} if record.host_name else {})
    state.journal.note(
        f"cluster.{what}",
        f"{subject}cluster {cluster.name}: {message}",
        lease=record.id,
        node=record.node,
        details=details,
    )
