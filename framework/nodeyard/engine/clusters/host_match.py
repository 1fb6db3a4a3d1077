"""Matches a cluster's hosts to its workers, by instance id and then by address."""

from collections import Counter, defaultdict

from nodeyard.engine.state import State
from nodeyard.engine.state.clusters import Cluster, Worker
from nodeyard.model.records import Stage
from nodeyard.sdk import Host, Survey
from nodeyard.util.text import listed


def match(state: State, cluster: Cluster, survey: Survey) -> None:
    """Set each worker's host, or record why the match is ambiguous."""
    siblings = [c for c in state.clusters.values() if c.record.manager == cluster.record.manager]
    found = _candidates(state, [w for each in siblings for w in each.workers.values()], survey)
    claims = Counter(host.id for hosts in found.values() for host in hosts)
    strangers = set(cluster.record.strangers or ())
    for worker in cluster.workers.values():
        if worker.record.stage is not Stage.DELETING:
            _bind(state, worker, found[worker], claims, strangers)

    unclaimed = [key for key, host in survey.hosts.items() if host.alive and key not in claims]
    joining = [worker for worker in cluster.workers.values() if worker.is_joining]
    if not joining and (cluster.record.strangers is None or set(unclaimed) != strangers):
        cluster.record.strangers = unclaimed
        state.journal.save(cluster.record)
    newcomers = (
        key for key in unclaimed if key not in strangers and survey.workloads_on(key) != []
    )
    if names := listed(survey.hosts[key].name for key in newcomers):
        for worker in joining:
            ambiguity = f"it may be the host {names}, which has work and matches no node"
            worker.ambiguity = worker.ambiguity or ambiguity


def _candidates(state: State, workers: list[Worker], survey: Survey) -> dict[Worker, list[Host]]:
    by_id, by_address = defaultdict(list), defaultdict(list)
    ids = {worker: _instance_id(state, worker) for worker in workers}
    worker_instances = set(ids.values()) - {None}
    for host in survey.hosts.values():
        if host.instance_id in worker_instances:
            by_id[host.instance_id].append(host)
        else:
            for address in host.addresses:
                by_address[address].append(host)

    def hosts_of(worker: Worker) -> list[Host]:
        bound = survey.hosts.get(worker.record.host or "")
        if ids[worker] is None or worker.record.stage is Stage.DELETING:
            return [bound] if bound else []
        same_address = {
            h.id: h for address in _addresses(state, worker) for h in by_address[address]
        }
        # A dead host with the same address is usually a stale record of an earlier machine.
        return by_id[ids[worker]] or [
            host
            for host in same_address.values()
            if host.alive
            or host is bound
            or any(not w.ignorable for w in survey.work.get(host.id, ()))
        ]

    return {worker: hosts_of(worker) for worker in workers}


def _bind(
    state: State, worker: Worker, hosts: list[Host], claims: Counter[str], strangers: set[str]
) -> None:
    record, worker.ambiguity = worker.record, None
    if len(hosts) != 1:
        if hosts:
            worker.ambiguity = f"it matches several hosts: {listed(host.name for host in hosts)}"
        elif record.joined:
            worker.ambiguity = f"its host {record.host_name} is not listed, or no longer matches it"
        return
    (host,) = hosts
    by_id = host.instance_id is not None and host.instance_id == _instance_id(state, worker)
    if claims[host.id] > 1:
        worker.ambiguity = f"the host {host.name} matches another node too"
    elif host.id != record.host and not by_id and (host.id in strangers or not host.alive):
        worker.ambiguity = f"it has the address of {host.name}, which may be another machine"
    elif host.id != record.host and record.stage is not Stage.SERVING:
        worker.ambiguity = f"it now matches another host, {host.name}"
    elif host.id != record.host or (host.alive and not record.joined):
        record.host, record.host_name, record.joined = host.id, host.name, host.alive
        worker.joined_at = state.now
        state.journal.save(record)


def _instance_id(state: State, worker: Worker) -> str | None:
    node = state.nodes.get(worker.record.node or "")
    return node.instance_id if node else None


def _addresses(state: State, worker: Worker) -> list[str]:
    node = state.nodes[worker.record.node or ""]
    instance = state.statuses[node.id].instance
    found = [node.connection and node.connection.address, *(instance.addresses if instance else ())]
    return [address for address in found if address]
