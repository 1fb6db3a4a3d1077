"""A worker's lifecycle: requested, joined, cordoned, optionally drained, and deleted."""

from nodeyard.engine.leases import managed
from nodeyard.engine.state import State
from nodeyard.engine.state.calls import SyncCluster
from nodeyard.engine.state.clusters import LEAVING, Cluster, Worker
from nodeyard.engine.state.timers import backoff
from nodeyard.model.records import Lease, LeaseState, NodeState, Stage, WorkerRecord
from nodeyard.sdk import DriverError, NotFound, RateLimited, Refusal, Rejected, ScaleManager, Survey
from nodeyard.util.text import listed
from nodeyard.util.units import format_duration

_COOLDOWN_SECONDS = 60.0


def add(state: State, cluster: Cluster, label: str) -> None:
    """Request a node for a new worker. Raises Refused if no provider could ever supply one."""
    lease = managed.ask(state, "cluster", cluster.name, f"cluster:{cluster.name}", label)
    worker = cluster.workers[lease.id] = Worker(WorkerRecord(id=lease.id, cluster=cluster.name))
    _set_stage(state, cluster, worker, Stage.SERVING, "worker-wanted", "the cluster needs a worker")


def follow_lease(state: State, cluster: Cluster, worker: Worker) -> None:
    """Update the worker from the state of its lease and node."""
    record, lease = worker.record, state.leases.get(worker.record.id)
    if record.stage is Stage.DELETING:
        return
    if lease is None or lease.closed_at is not None:
        reason = f"its lease ended: {lease.reason if lease else 'no record is left'}"
        if not record.joined:
            _back_off(state, cluster, reason)
        delete(state, cluster, worker, reason)
    elif lease.state is LeaseState.PENDING:
        worker.waiting_since = min(worker.waiting_since, state.now)
        if delay := managed.long_wait(state, lease, worker.waiting_since):
            cluster.troubles.append(f"a worker {delay}")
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
    """Return the node that the lease received, rather than one whose launch failed earlier."""
    named = state.members.get(lease.id, {})
    live = (node.id for node in state.nodes_of(lease))
    return next(iter([*live, *lease.lost_nodes, *reversed(named)]), None)


def begin_removal(
    state: State, cluster: Cluster, worker: Worker, survey: Survey, reason: str
) -> None:
    record = worker.record
    assert record.host
    record.was_cordoned = survey.hosts[record.host].cordoned
    record.drain = bool(survey.workloads_on(record.host))
    worker.cordoned_at, worker.empty_surveys, worker.drained = None, 0, False
    _set_stage(state, cluster, worker, Stage.CORDONING, "cordoning", reason)


def can_cancel_removal(state: State, cluster: Cluster, worker: Worker) -> bool:
    """Say whether the worker's removal can still be cancelled."""
    manager = state.providers.get(cluster.record.manager)
    return not (worker.drained and manager and manager.policy.drain_is_final)


def keep(state: State, cluster: Cluster, worker: Worker, reason: str) -> None:
    worker.keep_until = state.now + _COOLDOWN_SECONDS
    stage = Stage.SERVING if worker.record.was_cordoned else Stage.UNCORDONING
    _set_stage(state, cluster, worker, stage, "kept", reason)


def delete(state: State, cluster: Cluster, worker: Worker, reason: str) -> None:
    _set_stage(state, cluster, worker, Stage.DELETING, "deleting", reason)
    if lease := state.leases.get(worker.record.id):
        managed.release(state, lease, reason)


def drop(state: State, cluster: Cluster, worker: Worker) -> None:
    del cluster.workers[worker.record.id]
    state.journal.drop(worker.record)
    _note(state, cluster, worker, "worker-gone", "it has left the cluster")


def action_finished(
    state: State, cluster: Cluster, worker: Worker, call: SyncCluster, error: DriverError | None
) -> None:
    """Handle the result of the action that `call` carried out for the worker."""
    stage = call.stages[worker.record.id]
    if worker.record.id in call.first_drains and isinstance(error, Refusal):
        worker.drained = False
    if worker.record.stage is not stage or isinstance(error, RateLimited):
        return
    is_uncordon_rejected = stage is Stage.UNCORDONING and isinstance(error, Rejected)
    if is_uncordon_rejected and not can_cancel_removal(state, cluster, worker):
        worker.record.stage, worker.record.reason = (
            Stage.DRAINING,
            f"its drain cannot be undone: {error}",
        )
        state.journal.save(worker.record)
    elif error and not isinstance(error, NotFound):
        cluster.troubles.append(f"{stage} {worker.record.host_name} failed: {error}")
        if stage is Stage.CORDONING or (stage is Stage.DRAINING and not worker.drained):
            keep(state, cluster, worker, f"{stage} it failed: {error}")
    elif worker.record.id in call.cordon:
        worker.cordoned_at = state.now
    elif stage is Stage.UNCORDONING:
        worker.drained = False
        _set_stage(state, cluster, worker, Stage.SERVING, "uncordoned", "it accepts work again")
    elif stage is Stage.DELETING:
        drop(state, cluster, worker)


def advance(state: State, cluster: Cluster, worker: Worker, call: SyncCluster) -> None:
    """Advance the worker's stage from the latest survey, which is None if it failed."""
    record, survey = worker.record, cluster.survey
    host = survey.hosts.get(record.host or "") if survey else None
    jobs = survey.workloads_on(host.id) if survey and host and not worker.ambiguity else None
    if jobs != []:
        worker.empty_since, worker.empty_surveys = None, 0
    elif worker.empty_since is None:
        worker.empty_since = state.now

    if record.stage is Stage.DELETING:
        if record.host is None and record.node not in state.nodes:
            drop(state, cluster, worker)
    elif survey and worker.lost and not (host and host.alive):
        if not record.joined:
            _back_off(state, cluster, "its node was lost before it joined")
        delete(state, cluster, worker, "its node was lost, and its host does not answer")
    elif record.stage in LEAVING:
        job_ids = None if jobs is None else [job.id for job in jobs]
        _advance_removal(state, cluster, worker, call, job_ids)
    elif survey and worker.is_joining:
        _await_joining(state, cluster, worker, survey, call)
    elif survey and (worker.ambiguity or (host and not host.alive)):
        cause = worker.ambiguity or f"its host {record.host_name} does not answer"
        cluster.troubles.append(f"node {record.node} cannot be removed while {cause}")
    if record.joined and worker.joined_at == state.now:
        cluster.failures, cluster.stalled, cluster.last_activity = 0, None, state.now
        _note(state, cluster, worker, "joined", "it has joined")


def _await_joining(
    state: State, cluster: Cluster, worker: Worker, survey: Survey, call: SyncCluster
) -> None:
    timeout, record = cluster.policy.join_timeout, worker.record
    if worker.running_since is None or call.started < worker.running_since + timeout:
        return
    has_work = any(not each.ignorable for each in survey.work.get(record.host or "", ()))
    if cause := worker.ambiguity or survey.failure or (has_work and "its host has work"):
        cluster.troubles.append(
            f"node {record.node} seems not to have joined, but is kept: {cause}"
        )
    else:
        reason = f"it did not join within {format_duration(timeout)}"
        _back_off(state, cluster, reason)
        delete(state, cluster, worker, reason)


def _advance_removal(
    state: State, cluster: Cluster, worker: Worker, call: SyncCluster, jobs: list[str] | None
) -> None:
    record, survey = worker.record, cluster.survey
    cordoned_at, pause = worker.cordoned_at, cluster.policy.cordon_pause
    paused = cordoned_at is not None and call.started >= cordoned_at + pause
    is_cordoned = bool(survey and jobs is not None and survey.hosts[record.host or ""].cordoned)
    obstacle = None
    if jobs is None:
        if record.stage is Stage.CORDONING or worker.ambiguity or not cluster.record.drain:
            cause = worker.ambiguity or cluster.fault or "its host does not answer"
            obstacle = f"its work is unknown, so it counts as busy ({cause})"
    elif paused and not is_cordoned:
        obstacle = "someone else uncordoned it"
    elif jobs and not record.drain:
        obstacle = f"it received work during its removal: {listed(jobs, most=3)}"
    elif jobs and not cluster.record.drain:
        obstacle = f"the drain ended with work still on it: {listed(jobs, most=3)}"
    elif jobs and paused and record.stage is Stage.CORDONING:
        obstacle = _begin_drain(state, cluster, worker)
    elif not jobs and is_cordoned:
        # A single survey can be wrong, so require two empty ones in a row.
        worker.empty_surveys += 1
        if paused and worker.empty_surveys >= 2:
            delete(state, cluster, worker, "it is cordoned, and has stayed empty")
    # A drain that cannot be undone may never have begun, so retry the uncordon now and then.
    if obstacle and (can_cancel_removal(state, cluster, worker) or state.now >= worker.keep_until):
        keep(state, cluster, worker, obstacle)
    elif obstacle:
        cluster.troubles.append(f"the drain of {record.host_name} cannot be undone, and {obstacle}")


def _begin_drain(state: State, cluster: Cluster, worker: Worker) -> str | None:
    """Start draining if the host's workloads still fit elsewhere. Otherwise, return the reason."""
    host = worker.record.host or ""
    assert cluster.survey
    records = (each.record for each in cluster.workers.values())
    leaving = (each.host for each in records if each.stage in (*LEAVING, Stage.DELETING))
    others = [each for each in leaving if each and each != host]
    chosen = ScaleManager.removal_candidates(cluster.survey, [host], 1, drain=True, leaving=others)
    if not chosen.remove:
        return chosen.reasons[host]
    _set_stage(state, cluster, worker, Stage.DRAINING, "draining", chosen.reasons[host])
    return None


def _back_off(state: State, cluster: Cluster, cause: str) -> None:
    cluster.last_failure = cause
    if state.now >= cluster.grow_after:
        cluster.failures += 1
        cluster.grow_after = state.now + backoff(cluster.failures, first=2.0, longest=300.0)


def _set_stage(
    state: State, cluster: Cluster, worker: Worker, stage: Stage, event: str, reason: str
) -> None:
    worker.record.stage, worker.record.reason, cluster.last_activity = stage, reason, state.now
    state.journal.save(worker.record)
    _note(state, cluster, worker, event, reason)


def _note(state: State, cluster: Cluster, worker: Worker, event: str, message: str) -> None:
    record, details = worker.record, {"cluster": cluster.name}
    text = f"cluster {cluster.name}: {message}"
    if record.host_name:
        text, details["host"] = f"host {record.host_name} of {text}", record.host_name
    state.journal.note(f"cluster.{event}", text, lease=record.id, node=record.node, details=details)
