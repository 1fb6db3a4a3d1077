"""Finds out why a cluster that is short of workers does not get them."""

from nodeyard.engine.leases import managed
from nodeyard.engine.state import State
from nodeyard.engine.state.clusters import Cluster, Worker
from nodeyard.model.records import LeaseState, Progress
from nodeyard.util.text import plural

_FAILURES_BEFORE_ALARM = 2
_WAIT_BEFORE_ALARM = 60.0


def obstacle(state: State, cluster: Cluster) -> str | None:
    if cluster.is_advisory or not state.policy.permanent or not cluster.is_short:
        return None
    return managed.why_frozen(state) or cluster.stalled


def review(state: State, cluster: Cluster) -> None:
    if cluster.is_short:
        cluster.stalled = _why_stalled(state, cluster) or cluster.stalled
    else:
        cluster.failures, cluster.stalled = 0, None


def _why_stalled(state: State, cluster: Cluster) -> str | None:
    if cluster.failures >= _FAILURES_BEFORE_ALARM:
        return f"its new workers keep failing; the last failed because {cluster.last_failure}"
    if stuck := [key for key, each in cluster.workers.items() if _is_stuck(state, each)]:
        workers = plural(len(stuck), "worker")
        return f"there is no machine for {workers}; see `nodeyard explain {stuck[0]}`"
    return None


def _is_stuck(state: State, worker: Worker) -> bool:
    """Say whether a worker has long waited for capacity, or for a launch that is not refused."""
    lease = state.leases.get(worker.record.id)
    if lease is None or lease.state is not LeaseState.PENDING:
        return False
    nodes = state.nodes_of(lease)
    is_retry = lease.last_failure and all(node.progress is not Progress.CREATED for node in nodes)
    return state.now > worker.waiting_since + _WAIT_BEFORE_ALARM and bool(is_retry or not nodes)
