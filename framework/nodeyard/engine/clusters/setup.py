"""Clusters at a start, on a reload, and once they have left the config."""

from collections.abc import Iterable
from dataclasses import replace

from nodeyard.engine.clusters import sizing, tending, workers
from nodeyard.engine.clusters.cluster import Cluster, Worker
from nodeyard.engine.errors import Refused
from nodeyard.engine.policy import ClusterPolicy, Policy
from nodeyard.engine.state import State
from nodeyard.model.ids import serial_of
from nodeyard.model.records import ClusterRecord, LeaseState, Stage, WorkerRecord
from nodeyard.text import plural


def recover(
    state: State, records: Iterable[ClusterRecord], known_workers: Iterable[WorkerRecord]
) -> None:
    for record in records:
        cluster = state.clusters[record.id] = Cluster(record, ClusterPolicy(manager=record.manager))
        if drain := record.drain:
            left = min(drain.expires_at - state.journal.wall, drain.duration)
            state.after(left, ("drain", record.id), sizing.end_drain, cluster)
    for each in sorted(known_workers, key=lambda worker: serial_of(worker.id)):
        if each.cluster not in state.clusters:  # its record is damaged
            known = state.policy.clusters.get(each.cluster) or ClusterPolicy(manager="")
            state.clusters[each.cluster] = Cluster(
                ClusterRecord(id=each.cluster, manager=known.manager), known
            )
        lease = state.leases.get(each.id)
        state.clusters[each.cluster].workers[each.id] = Worker(
            each,
            drained=each.drain and each.stage in (Stage.DRAINING, Stage.UNCORDONING),
            lost=bool(lease and lease.state is LeaseState.FAILED),
        )


def check(state: State, policy: Policy) -> None:
    """Refuse a config that would leave workers with nobody to look after them."""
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


def apply(state: State, policy: Policy) -> None:
    for name, wanted in policy.clusters.items():
        if name not in state.clusters:
            state.clusters[name] = Cluster(ClusterRecord(id=name, manager=wanted.manager), wanted)
        cluster = state.clusters[name]
        if cluster.record.manager != wanted.manager:
            cluster.record = ClusterRecord(id=name, manager=wanted.manager)
            cluster.survey = cluster.call = None
        cluster.policy, cluster.stirred = wanted, state.now
        cluster.worker_room = None  # its label may have changed
        size = min(max(cluster.record.size, wanted.min_size), wanted.max_size)
        sizing.resize(state, cluster, size if wanted.label else 0, "its bounds in the config")
        state.journal.save(cluster.record)
        tending.ask_for_survey(state, name)
    for cluster in state.clusters.values():
        if cluster.name not in policy.clusters:
            wind_down(state, cluster)


def wind_down(state: State, cluster: Cluster) -> None:
    """Let the workers go, each when it is empty."""
    cluster.policy = replace(cluster.policy, label=None, autoscale=False, removed=True)
    sizing.resize(state, cluster, 0, "it is no longer in the config")
    tending.ask_for_survey(state, cluster.name)


def drop_the_emptied(state: State) -> None:
    for cluster in [each for each in state.clusters.values() if each.policy.removed]:
        manager = state.providers.get(cluster.record.manager)
        if not cluster.workers:
            del state.clusters[cluster.name]
            state.journal.drop(cluster.record)
            for purpose in ("tend", "drain"):
                state.timers.cancel((purpose, cluster.name))
            state.journal.alarm("cluster", cluster.name, None)
        elif not (manager and manager.policy.scales):
            for worker in list(cluster.workers.values()):
                if worker.record.id not in state.members:  # an operator has deleted its node
                    workers.delete(state, cluster, worker, "its node is gone")
                    workers.drop(state, cluster, worker)
            cluster.fault = (
                f"its manager {cluster.record.manager} is not in the config; put that back, or "
                "delete the cluster's nodes"
            )
            tending.raise_alarm(state, cluster)
