"""Dead hosts that no worker accounts for, though they were instances of ours.

A machine can join and be gone again between two surveys, and a manager can ignore a `forget`.
"""

from nodeyard.engine.clusters.cluster import Cluster
from nodeyard.engine.state import State
from nodeyard.sdk import Host

_KEPT = 100
_REPEAT_SECONDS = 300.0


def note(state: State, label: str | None, instance_id: str) -> None:
    """Remember an instance that is going, for the clusters that it may have joined."""
    for cluster in state.clusters.values():
        record, policy = cluster.record, cluster.policy
        may_join = policy.removed or (label is not None and label == policy.label)
        if may_join and instance_id not in record.departed:
            record.departed = [*record.departed, instance_id][-_KEPT:]
            state.journal.save(record)


def to_forget(state: State, cluster: Cluster, most: int) -> list[Host]:
    """Return the hosts whose turn it is. A driver need not forget any, so each gets a rest."""
    hosts = cluster.survey.hosts.values() if cluster.survey else ()
    dead = [
        host for host in hosts if not host.alive and host.instance_id in cluster.record.departed
    ]
    cluster.forget_after = {host.id: cluster.forget_after.get(host.id, state.now) for host in dead}
    if not dead:
        return []
    bound = {
        each.record.host for other in state.clusters.values() for each in other.workers.values()
    }
    present = {node.instance_id for node in state.nodes.values()}
    due = [
        host
        for host in dead
        if host.id not in bound and host.instance_id not in present
        if state.now >= cluster.forget_after[host.id]
    ][:most]
    cluster.forget_after |= {host.id: state.now + _REPEAT_SECONDS for host in due}
    return due
