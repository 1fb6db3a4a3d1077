"""What responses carry about clusters. These names and fields are public."""

from typing import Self

from pydantic import BaseModel, Field

from nodeyard.api.views import Page
from nodeyard.engine.clusters import sizing
from nodeyard.engine.clusters.cluster import Cluster as ClusterState
from nodeyard.engine.clusters.cluster import Worker
from nodeyard.engine.state import State
from nodeyard.model.records import Stage
from nodeyard.text import plural


class ClusterHost(BaseModel):
    """A host of the cluster, or a worker that has none yet."""

    name: str | None
    id: str | None
    instance_id: str | None
    addresses: list[str]
    node: str | None
    lease: str | None
    state: str = Field(
        description="launching, joining, serving, cordoning, draining, uncordoning, deleting, "
        "unknown, or foreign if it is not one of the cluster's nodes."
    )
    workloads: int | None = Field(description="Those that keep it busy. Null if unknown.")
    reason: str

    @classmethod
    def all_of(cls, state: State, cluster: ClusterState, reasons: dict[str, str]) -> list[Self]:
        hosts, workers = cluster.survey.hosts if cluster.survey else {}, cluster.workers.values()
        bound = {worker.record.host for worker in workers}
        others = sorted((key for key in hosts if key not in bound), key=lambda key: hosts[key].name)
        pairs = [*((each.record.host, each) for each in workers), *((key, None) for key in others)]
        return [cls._of(state, cluster, key, worker, reasons) for key, worker in pairs]

    @classmethod
    def _of(
        cls,
        state: State,
        cluster: ClusterState,
        key: str | None,
        worker: Worker | None,
        reasons: dict[str, str],
    ) -> Self:
        survey, record = cluster.survey, worker.record if worker else None
        host = survey.hosts.get(key or "") if survey else None
        workloads = survey.workloads_on(host.id) if survey and host else None
        node = state.nodes.get(record.node or "") if record else None
        word, reason = _condition(state, worker, None if workloads is None else len(workloads))
        return cls(
            name=host.name if host else record.host_name if record else None,
            id=key,
            instance_id=node.instance_id if node else host.instance_id if host else None,
            addresses=list(host.addresses) if host else [],
            node=record.node if record else None,
            lease=record.id if record else None,
            state=word,
            workloads=None if workloads is None else len(workloads),
            reason=reasons.get(key or "", reason),
        )


def _condition(state: State, worker: Worker | None, workloads: int | None) -> tuple[str, str]:
    work = "its work is unknown" if workloads is None else f"it has {plural(workloads, 'workload')}"
    if worker is None:
        return "foreign", work
    record, lease = worker.record, state.leases.get(worker.record.id)
    if record.stage is not Stage.SERVING:
        return record.stage, record.reason
    if record.node is None:
        return "launching", lease.reason if lease else record.reason
    if worker.is_joining:
        return "joining", worker.doubt or "its node is up, and has not joined yet"
    return "unknown" if workloads is None or worker.doubt else "serving", worker.doubt or work


class Cluster(BaseModel):
    name: str
    manager: str
    label: str | None = Field(description="Null if it only gives advice.")
    min_size: int
    max_size: int
    autoscale: bool
    size: int | None = Field(description="How many workers it is to have.")
    workers: int = Field(description="How many have joined, and are not being deleted.")
    shortfall: int = Field(description="How many too many it has, that cannot go yet.")
    changing: bool = Field(description="Whether a worker is on its way in or out.")
    reason: str | None = Field(description="What an operator should mend.")
    hosts: list[ClusterHost]

    @classmethod
    def of(cls, state: State, cluster: ClusterState) -> Self:
        policy, alarm = cluster.policy, state.journal.alarms.get(("cluster", cluster.name))
        return cls(
            name=cluster.name,
            manager=cluster.record.manager,
            label=policy.label,
            min_size=policy.min_size,
            max_size=policy.max_size,
            autoscale=policy.autoscale,
            size=None if cluster.is_advisory else cluster.record.size,
            workers=sum(each.counts and each.record.joined for each in cluster.workers.values()),
            shortfall=cluster.shortfall,
            changing=cluster.changing,
            reason=alarm.message if alarm else None,
            hosts=ClusterHost.all_of(state, cluster, {}),
        )


class Scaling(BaseModel):
    cluster: str
    size: int
    dry_run: bool = Field(description="Always true for a cluster that only gives advice.")
    add: int
    remove: list[str] = Field(description="The names of the hosts that go.")
    shortfall: int = Field(description="How many more would have to go, and cannot.")
    hosts: list[ClusterHost] = Field(description="Each with the reason why it goes or stays.")

    @classmethod
    def of(
        cls, state: State, cluster: ClusterState, size: int, plan: sizing.Plan, dry_run: bool
    ) -> Self:
        hosts = ClusterHost.all_of(state, cluster, plan.reasons)
        names = {host.id: host.name for host in hosts}
        return cls(
            cluster=cluster.name,
            size=size,
            dry_run=dry_run or cluster.is_advisory,
            add=plan.add,
            remove=[names[key] or key for key in plan.remove],
            shortfall=plan.shortfall,
            hosts=hosts,
        )


class ClusterPage(Page[Cluster]):
    pass
