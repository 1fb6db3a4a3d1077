"""Choosing a cluster's size from the work that waits and the hosts that idle."""

import math

from nodeyard.engine.clusters import sizing
from nodeyard.engine.clusters.cluster import Cluster, Worker
from nodeyard.engine.state import State
from nodeyard.model.records import Stage
from nodeyard.sdk import Amounts, Host, Survey, Workload, subtract
from nodeyard.sdk.shrinking import fits, largest_first
from nodeyard.text import plural

# For this long, a scheduler may not have noticed a new host.
_NEW_SECONDS = 60.0
_IGNORED_SECONDS = 3600.0


def choose_size(state: State, cluster: Cluster, survey: Survey) -> None:
    if survey.failure:
        return
    counted = [worker for worker in cluster.workers.values() if worker.counts]
    hosts = {each.record.host: each for each in counted if each.record.host and not each.doubt}
    hosts = {key: each for key, each in hosts.items() if survey.workloads_on(key) is not None}
    _note_the_stuck(state, cluster, survey, hosts)
    waiting, room = _would_run(state, cluster, survey, hosts)
    if waiting:
        coming = [room for worker in counted if worker.is_joining]
        coming += [
            survey.free(key)
            for key, each in hosts.items()
            if (state.now < each.joined_at + _NEW_SECONDS or survey.workloads_on(key) == [])
            and not _is_closed_by_others(each, survey.hosts[key])
        ]
        size = len(counted) + _more_needed(waiting, coming, room, cluster.policy.max_size)
        reason = f"{plural(len(waiting), 'workload')} waiting"
    else:
        idle = (sizing.has_idled(state, cluster, w) or sizing.is_unsent(state, w) for w in counted)
        size, reason = len(counted) - sum(idle), "it follows its work"
    policy = cluster.policy
    sizing.resize(state, cluster, min(max(size, policy.min_size), policy.max_size), reason)


def _is_closed_by_others(worker: Worker, host: Host) -> bool:
    return host.cordoned and (worker.record.stage is Stage.SERVING or worker.record.was_cordoned)


def _note_the_stuck(
    state: State, cluster: Cluster, survey: Survey, hosts: dict[str, Worker]
) -> None:
    """Or one workload that can never run would keep every idle worker."""
    since = {each.id: cluster.waiting_since.get(each.id, state.now) for each in survey.waiting}
    ignored = {
        key: end for key, end in cluster.ignored_until.items() if key in since and end > state.now
    }
    long_ago = state.now - max(cluster.policy.idle_time, _NEW_SECONDS)
    unused = [
        survey.free(key)
        for key, each in hosts.items()
        if each.empty_since is not None
        and each.empty_since <= long_ago
        and not survey.hosts[key].cordoned
    ]
    for each in survey.waiting:
        if since[each.id] <= long_ago and any(fits(each, free) for free in unused):
            ignored.setdefault(each.id, state.now + _IGNORED_SECONDS)
    cluster.waiting_since, cluster.ignored_until = since, ignored


def _would_run(
    state: State, cluster: Cluster, survey: Survey, hosts: dict[str, Worker]
) -> tuple[list[Workload], Amounts]:
    """Return the waiting work that a new worker could take, and the room on one."""
    if hosts:
        newest = next(reversed(hosts))
        daemons = (each.cost for each in survey.work[newest] if each.ignorable)
        cluster.worker_room = subtract(survey.hosts[newest].capacity, *daemons)
        # Remembered, or an empty cluster would try a worker for them again and again.
        cluster.misfits = {
            each.id
            for each in survey.waiting
            if each.allowed_hosts is not None and each.allowed_hosts.isdisjoint(hosts)
        }
    room = cluster.worker_room or _guess_room(state, cluster, survey)
    allowed = (
        each
        for each in survey.waiting
        if each.id not in cluster.misfits and each.id not in cluster.ignored_until
    )
    return [each for each in allowed if fits(each, room)], room


def _guess_room(state: State, cluster: Cluster, survey: Survey) -> Amounts:
    """Go by the label's cost. Of anything else it may have enough, until a worker shows."""
    label = cluster.policy.label or ""
    costs = (provider.quota.costs.get(label) for provider in state.providers.values())
    cost = next(filter(None, costs), {})
    return {name: cost.get(name, math.inf) for each in survey.waiting for name in each.cost}


def _more_needed(waiting: list[Workload], coming: list[Amounts], room: Amounts, most: int) -> int:
    bins, added = list(coming), 0
    first_open: dict[frozenset[tuple[str, float]], int] = {}
    for workload in largest_first(waiting):
        # A bin that had no room for one has none for its twins.
        kind = frozenset(workload.cost.items())
        places = range(first_open.get(kind, 0), len(bins))
        place = next((index for index in places if fits(workload, bins[index])), None)
        first_open[kind] = len(bins) if place is None else place
        if place is not None:
            bins[place] = subtract(bins[place], workload.cost)
        elif added < most:
            bins.append(subtract(room, workload.cost))
            added += 1
    return added
