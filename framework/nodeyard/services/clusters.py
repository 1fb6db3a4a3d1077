"""Showing and scaling clusters."""

from functools import partial

from nodeyard.engine.clusters import resize, sync
from nodeyard.engine.state import State
from nodeyard.engine.state.clusters import Cluster, Worker
from nodeyard.engine.state.errors import Refused
from nodeyard.model.records import Stage
from nodeyard.runtime.loop import survey_of
from nodeyard.services.base import Service
from nodeyard.services.paging import Paging
from nodeyard.util.text import plural
from nodeyard.wire import clusters as wire

_SURVEY_SECONDS = 120.0


class ClusterService(Service):
    def page(self, paging: Paging) -> wire.ClusterPage:
        numbered = enumerate(self.state.clusters.values())
        return paging.page(wire.ClusterPage, numbered, partial(cluster_view, self.state))

    async def get(self, name: str, wait: float) -> wire.Cluster:
        await self.engine.wait_until(
            survey_of(name), lambda state: not state.find_cluster(name).changing, wait
        )
        return cluster_view(self.state, self.state.find_cluster(name))

    async def scale(self, name: str, body: wire.ScaleRequest) -> wire.Scaling:
        def is_surveyed(state: State) -> bool:
            return state.find_cluster(name).asked_after is None

        def scale(state: State) -> wire.Scaling:
            drain_for = body.timeout if body.drain else None
            plan = resize.order(state, name, body.size, drain_for=drain_for, dry_run=body.dry_run)
            hosts = _host_views(state, state.clusters[name])
            for host in hosts:
                host.reason = plan.reasons.get(host.id or "", host.reason)
            names = {host.id: host.name for host in hosts}
            remove = [names[key] or key for key in plan.remove]
            dry_run = body.dry_run or state.clusters[name].is_advisory
            return wire.Scaling.of(
                plan, cluster=name, size=body.size, dry_run=dry_run, remove=remove, hosts=hosts
            )

        await self.engine.command(lambda state: sync.ask_for_survey(state, name))
        if not await self.engine.wait_until(survey_of(name), is_surveyed, _SURVEY_SECONDS):
            raise Refused("provider-failed", f"the manager of cluster {name} does not answer")
        return await self.engine.command(scale)


def cluster_view(state: State, cluster: Cluster) -> wire.Cluster:
    alarm = state.journal.alarms.get(("cluster", cluster.name))
    return wire.Cluster.of(
        cluster.policy,
        name=cluster.name,
        manager=cluster.record.manager,
        size=None if cluster.is_advisory else cluster.record.size,
        workers=sum(each.counts and each.record.joined for each in cluster.workers.values()),
        shortfall=cluster.shortfall,
        changing=cluster.changing,
        reason=alarm.message if alarm else None,
        hosts=_host_views(state, cluster),
    )


def _host_views(state: State, cluster: Cluster) -> list[wire.ClusterHost]:
    """List the cluster's workers first, and then its other hosts by name."""
    hosts, workers = cluster.survey.hosts if cluster.survey else {}, cluster.workers.values()
    bound = {worker.record.host for worker in workers}
    others = sorted((key for key in hosts if key not in bound), key=lambda key: hosts[key].name)
    pairs = [*((each.record.host, each) for each in workers), *((key, None) for key in others)]
    return [_host_view(state, cluster, key, worker) for key, worker in pairs]


def _host_view(
    state: State, cluster: Cluster, key: str | None, worker: Worker | None
) -> wire.ClusterHost:
    survey, record = cluster.survey, worker.record if worker else None
    host = survey.hosts.get(key or "") if survey else None
    found = survey.workloads_on(host.id) if survey and host else None
    workloads = None if found is None else len(found)
    node = state.nodes.get(record.node or "") if record else None
    condition, reason = _condition(state, worker, workloads)
    return wire.ClusterHost(
        name=host.name if host else record.host_name if record else None,
        id=key,
        instance_id=node.instance_id if node else host.instance_id if host else None,
        addresses=list(host.addresses) if host else [],
        node=record.node if record else None,
        lease=record.id if record else None,
        state=condition,
        workloads=workloads,
        reason=reason,
    )


def _condition(state: State, worker: Worker | None, workloads: int | None) -> tuple[str, str]:
    """Return the state to show for a cluster's host, and the reason for it."""
    work = "its work is unknown" if workloads is None else f"it has {plural(workloads, 'workload')}"
    if worker is None:
        return "foreign", work
    record, lease = worker.record, state.leases.get(worker.record.id)
    if record.stage is not Stage.SERVING:
        return record.stage, record.reason
    if record.node is None:
        return "launching", lease.reason if lease else record.reason
    if worker.is_joining:
        return "joining", worker.ambiguity or "its node is up, and has not joined yet"
    if worker.ambiguity:
        return "unknown", worker.ambiguity
    return "unknown" if workloads is None else "serving", work
