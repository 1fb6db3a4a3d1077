"""Removes dead hosts from a cluster when they were Nodeyard's instances but match no worker.

This happens if a machine joins and dies between two surveys, or if a manager ignores a `forget`.
"""

from nodeyard.engine.state import State
from nodeyard.engine.state.clusters import Cluster
from nodeyard.sdk import Host

_MAX_DEPARTED = 100
_RETRY_SECONDS = 300.0


def record_departure(state: State, label: str | None, instance_id: str) -> None:
    """Record an instance that is being deleted in each cluster that it may have joined."""
    for cluster in state.clusters.values():
        # The label of a cluster that has left the config is not known after a restart.
        record, policy = cluster.record, state.policy.clusters.get(cluster.name)
        may_join = policy is None or (label is not None and label == policy.label)
        if may_join and instance_id not in record.departed:
            record.departed = [*record.departed, instance_id][-_MAX_DEPARTED:]
            state.journal.save(record)


def to_forget(state: State, cluster: Cluster, limit: int) -> list[Host]:
    """Return the hosts to remove now. A driver may ignore that, so each is retried later."""
    hosts = cluster.survey.hosts.values() if cluster.survey else ()
    dead = [h for h in hosts if not h.alive and h.instance_id in cluster.record.departed]
    cluster.forget_after = {host.id: cluster.forget_after.get(host.id, state.now) for host in dead}
    if not dead:
        return []
    bound = {w.record.host for each in state.clusters.values() for w in each.workers.values()}
    present = {node.instance_id for node in state.nodes.values()}
    due = [
        host
        for host in dead
        if host.id not in bound and host.instance_id not in present
        if state.now >= cluster.forget_after[host.id]
    ][:limit]
    cluster.forget_after |= {host.id: state.now + _RETRY_SECONDS for host in due}
    return due
