"""Loads clusters from the store, applies config changes, and removes unconfigured clusters."""

from dataclasses import replace

from nodeyard.engine.clusters import resize, sync, workers
from nodeyard.engine.state import State
from nodeyard.engine.state.clusters import Cluster, Worker
from nodeyard.engine.state.errors import Refused
from nodeyard.engine.state.policy import ClusterPolicy, Policy
from nodeyard.engine.state.provider import Provider
from nodeyard.model.codec import Stored
from nodeyard.model.ids import serial_of
from nodeyard.model.records import ClusterRecord, LeaseState, Stage, WorkerRecord
from nodeyard.util.text import plural


def recover(state: State, stored: Stored) -> None:
    for record in stored.all(ClusterRecord):
        cluster = state.clusters[record.id] = Cluster(record, ClusterPolicy(manager=record.manager))
        if drain := record.drain:
            left = min(drain.expires_at - state.journal.wall, drain.duration)
            state.after(left, ("drain", record.id), resize.end_drain, cluster)
    for each in sorted(stored.all(WorkerRecord), key=lambda worker: serial_of(worker.id)):
        if each.cluster not in state.clusters:  # The cluster's record is damaged.
            known = state.policy.clusters.get(each.cluster) or ClusterPolicy(manager="")
            record = ClusterRecord(id=each.cluster, manager=known.manager)
            state.clusters[each.cluster] = Cluster(record, known)
        lease = state.leases.get(each.id)
        state.clusters[each.cluster].workers[each.id] = Worker(
            each,
            drained=each.drain and each.stage in (Stage.DRAINING, Stage.UNCORDONING),
            lost=bool(lease and lease.state is LeaseState.FAILED),
        )


def check(state: State, policy: Policy) -> None:
    """Refuse a config that changes the manager, or removes the label, of a cluster with workers."""
    for name, wanted in policy.clusters.items():
        cluster = state.clusters.get(name)
        if not cluster or not cluster.workers:
            continue
        if wanted.manager != cluster.record.manager or wanted.label is None:
            raise Refused(
                "bad-config",
                f"cluster {name} has {plural(len(cluster.workers), 'worker')}, so it must keep a "
                f"label and the manager {cluster.record.manager}; scale it to 0 first",
            )


def apply(state: State) -> None:
    for name, wanted in state.policy.clusters.items():
        if name not in state.clusters:
            state.clusters[name] = Cluster(ClusterRecord(id=name, manager=wanted.manager), wanted)
        cluster = state.clusters[name]
        if cluster.record.manager != wanted.manager:
            cluster.record = ClusterRecord(id=name, manager=wanted.manager)
            cluster.survey = cluster.call = None
        cluster.policy, cluster.last_activity = wanted, state.now
        cluster.worker_capacity = None  # The label may have changed.
        size = min(max(cluster.record.size, wanted.min_size), wanted.max_size)
        resize.resize(state, cluster, size if wanted.label else 0, "the config limits its size")
        state.journal.save(cluster.record)
        sync.ask_for_survey(state, name)


def scale_down_removed(state: State) -> None:
    """Scale clusters that have left the config to 0, once the config's grace period is over."""
    for cluster in state.clusters.values():
        is_due = state.config_grace is None or not (cluster.workers or cluster.record.size)
        if cluster.name not in state.policy.clusters and is_due:
            cluster.policy = replace(cluster.policy, label=None, autoscale=False, removed=True)
            resize.resize(state, cluster, 0, "it is no longer in the config")
            sync.ask_for_survey(state, cluster.name)


def drop_removed(state: State) -> None:
    for cluster in [each for each in state.clusters.values() if each.policy.removed]:
        manager = state.providers.get(cluster.record.manager)
        if not cluster.workers:
            del state.clusters[cluster.name]
            state.journal.drop(cluster.record)
            for purpose in ("sync", "drain"):
                state.timers.cancel((purpose, cluster.name))
            state.journal.alarm("cluster", cluster.name, None)
        elif not (manager and manager.policy.scales):
            for worker in list(cluster.workers.values()):
                if worker.record.id not in state.members:  # An operator has deleted its node.
                    workers.delete(state, cluster, worker, "its node is gone")
                    workers.drop(state, cluster, worker)
            cluster.fault = (
                f"its manager {cluster.record.manager} is not in the config; restore it, or "
                "delete the cluster's nodes"
            )
            sync.raise_alarm(state, cluster)


def count_on(state: State, provider: Provider) -> dict[str, int]:
    managed = (each for each in state.clusters.values() if each.record.manager == provider.name)
    return {"worker": sum(len(cluster.workers) for cluster in managed)}
