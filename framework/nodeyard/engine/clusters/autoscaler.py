"""Chooses a cluster's size from its waiting workloads and its idle hosts."""

import math

from nodeyard.engine.clusters import resize
from nodeyard.engine.state import State
from nodeyard.engine.state.clusters import Cluster, Worker
from nodeyard.model.records import Stage
from nodeyard.sdk import Amounts, Host, Survey, Workload, subtract
from nodeyard.sdk.scale_down import fits, largest_first
from nodeyard.util.text import plural

# The cluster's scheduler may take this long to notice a new host.
_NEW_SECONDS = 60.0
_IGNORED_SECONDS = 3600.0


def choose_size(state: State, cluster: Cluster, survey: Survey) -> None:
    if survey.failure:
        return
    counted = [worker for worker in cluster.workers.values() if worker.counts]
    hosts = {each.record.host: each for each in counted if each.record.host and not each.ambiguity}
    hosts = {key: each for key, each in hosts.items() if survey.workloads_on(key) is not None}
    _ignore_stuck_workloads(state, cluster, survey, hosts)
    waiting, available = _runnable_workloads(state, cluster, survey, hosts)
    if waiting:
        coming = [available for worker in counted if worker.is_joining]
        coming += [
            survey.free(key)
            for key, each in hosts.items()
            if (state.now < each.joined_at + _NEW_SECONDS or survey.workloads_on(key) == [])
            and not _is_cordoned_by_others(each, survey.hosts[key])
        ]
        size = len(counted) + _workers_to_add(waiting, coming, available, cluster.policy.max_size)
        reason = f"{plural(len(waiting), 'workload')} waiting"
    else:
        idle = (
            resize.is_past_idle_time(state, cluster, w) or resize.is_unsent(state, w)
            for w in counted
        )
        size, reason = len(counted) - sum(idle), "no runnable work is waiting"
    policy = cluster.policy
    resize.resize(state, cluster, min(max(size, policy.min_size), policy.max_size), reason)


def _is_cordoned_by_others(worker: Worker, host: Host) -> bool:
    return host.cordoned and (worker.record.stage is Stage.SERVING or worker.record.was_cordoned)


def _ignore_stuck_workloads(
    state: State, cluster: Cluster, survey: Survey, hosts: dict[str, Worker]
) -> None:
    """Ignore workloads that leave a fitting worker idle, or they would block every scale-down."""
    since = {each.id: cluster.waiting_since.get(each.id, state.now) for each in survey.waiting}
    ignored = {k: end for k, end in cluster.ignored_until.items() if k in since and end > state.now}
    cutoff = state.now - max(cluster.policy.idle_time, _NEW_SECONDS)
    unused = [
        survey.free(key)
        for key, each in hosts.items()
        if each.empty_since is not None
        and each.empty_since <= cutoff
        and not survey.hosts[key].cordoned
    ]
    for each in survey.waiting:
        if since[each.id] <= cutoff and any(fits(each, free) for free in unused):
            ignored.setdefault(each.id, state.now + _IGNORED_SECONDS)
    cluster.waiting_since, cluster.ignored_until = since, ignored


def _runnable_workloads(
    state: State, cluster: Cluster, survey: Survey, hosts: dict[str, Worker]
) -> tuple[list[Workload], Amounts]:
    """Return the waiting workloads that a new worker could run, and a new worker's capacity."""
    if hosts:
        newest = next(reversed(hosts))
        daemons = (each.cost for each in survey.work[newest] if each.ignorable)
        cluster.worker_capacity = subtract(survey.hosts[newest].capacity, *daemons)
        # Remember these, or an empty cluster would keep adding a worker that they cannot use.
        cluster.unschedulable = {
            each.id
            for each in survey.waiting
            if each.allowed_hosts is not None and each.allowed_hosts.isdisjoint(hosts)
        }
    available = cluster.worker_capacity or _guess_capacity(state, cluster, survey)
    skipped = cluster.unschedulable.union(cluster.ignored_until)
    allowed = (each for each in survey.waiting if each.id not in skipped)
    return [each for each in allowed if fits(each, available)], available


def _guess_capacity(state: State, cluster: Cluster, survey: Survey) -> Amounts:
    """Estimate a worker's capacity from its label's cost, taking other resources as unlimited."""
    label = cluster.policy.label or ""
    costs = (provider.quota.costs.get(label) for provider in state.providers.values())
    cost = next(filter(None, costs), {})
    return {name: cost.get(name, math.inf) for each in survey.waiting for name in each.cost}


def _workers_to_add(
    waiting: list[Workload], coming: list[Amounts], available: Amounts, limit: int
) -> int:
    bins, added = list(coming), 0
    first_open: dict[frozenset[tuple[str, float]], int] = {}
    for workload in largest_first(waiting):
        # Skip the bins that were too full for an earlier workload of the same cost.
        kind = frozenset(workload.cost.items())
        places = range(first_open.get(kind, 0), len(bins))
        place = next((index for index in places if fits(workload, bins[index])), None)
        first_open[kind] = len(bins) if place is None else place
        if place is not None:
            bins[place] = subtract(bins[place], workload.cost)
        elif added < limit:
            bins.append(subtract(available, workload.cost))
            added += 1
    return added
