"""Reports the cluster's Nodes as hosts, so that Nodeyard can choose where its pods run."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace

from nodeyard.sdk import Amounts, Host, HostInventory, Listing, Owner, Rejected, add, subtract
from nodeyard_kubernetes import manifests
from nodeyard_kubernetes.api import PAGE_SIZE, Json
from nodeyard_kubernetes.base import KubernetesBase
from nodeyard_kubernetes.errors import Forbidden
from nodeyard_kubernetes.hosts import Node, Nodes
from nodeyard_kubernetes.options import KubernetesLabel
from nodeyard_kubernetes.workloads import PODS, UNFINISHED, cost_of, is_daemon

_ZONE = "topology.kubernetes.io/zone"
# Listing every pod of a large cluster in every round would keep its API server busy.
_KEPT_SECONDS_FOR_A_PAGE = 2.0


@dataclass(frozen=True, slots=True)
class _Pod:
    uid: str
    owner: Owner | None
    host: str | None
    is_daemon: bool
    cost: Amounts

    @classmethod
    def of(cls, pod: Json) -> "_Pod":
        metadata = pod["metadata"]
        host = pod["spec"].get("nodeName") or pod["status"].get("nominatedNodeName")
        owner = Owner.of(metadata.get("labels", {}))
        return cls(metadata["uid"], owner, host, is_daemon(pod), cost_of(pod))


class KubernetesInventory(HostInventory):
    driver: KubernetesBase

    def __init__(self, driver: KubernetesBase) -> None:
        super().__init__(driver)
        self._admitted: dict[str, Json] = {}
        """Each label's pod, as changed by the admission controllers in a dry run."""
        self._pods: list[_Pod] = []
        self._stale_at = -math.inf

    def enabled(self) -> bool:
        return self.driver.options.inventory

    def list_hosts(self, listing: Listing) -> Iterable[Host]:
        self.demands()
        try:
            nodes = Nodes.listed(self.driver.api)
            pods = self._foreign_pods(listing)
        except Forbidden as error:
            raise Rejected(
                f"the option `inventory` needs to list the whole cluster's Nodes and pods: {error}"
            ) from None
        allowed = {
            label: nodes.allowed(pod["spec"], (), waits=True)
            for label, pod in dict(self._admitted).items()
        }
        hosts = []
        for name, node in nodes.by_name.items():
            excluded = (
                label for label, ids in allowed.items() if not (ids is None or node.host.id in ids)
            )
            labels = frozenset(self.driver.labels).difference(excluded)
            hosts.append(self._host(node, pods[name], labels))
        self.driver.pods.unreachable_hosts = {host.name for host in hosts if not host.alive}
        return hosts

    def demand(self, label: str, options: KubernetesLabel) -> Amounts:
        spec = manifests.dry_run_spec(label, options)
        # A dry run that only fails on quota still shows that the pod is valid.
        pod = self.driver.pods.dry_run(spec) or self._admitted.get(label) or manifests.pod(spec)
        self._admitted[label] = pod
        return cost_of(pod)

    def _host(self, node: Node, pods: list[_Pod], labels: frozenset[str]) -> Host:
        host = node.host
        capacity = subtract(host.capacity, add(*(pod.cost for pod in pods if pod.is_daemon)))
        usage = add(*(pod.cost for pod in pods if not pod.is_daemon))
        return replace(
            host,
            capacity={name: max(amount, 0) for name, amount in capacity.items()},
            usage={name: amount for name, amount in usage.items() if name in capacity},
            overcommit=dict.fromkeys(capacity, 1),  # the Kubernetes scheduler never overcommits
            cordoned=host.cordoned or (host.alive and node.has_condition_taint),
            zone=node.labels.get(_ZONE) or None,
            rack=node.labels.get(self.driver.options.rack_label) or None,
            attributes=node.labels,
            labels=labels,
        )

    def _foreign_pods(self, listing: Listing) -> dict[str, list[_Pod]]:
        """Return other users' pods by host name. Our pods are left out, even unlisted ones."""
        us = (listing.installation, self.context.provider)
        foreign = {each.id for each in listing.foreign}
        by_host: dict[str, list[_Pod]] = defaultdict(list)
        for pod in self._all_pods():
            owner = None if pod.uid in foreign else pod.owner
            if pod.host and not (owner and (owner.installation, owner.provider) == us):
                by_host[pod.host].append(pod)
        return by_host

    def _all_pods(self) -> list[_Pod]:
        if (now := self.context.clock.monotonic()) >= self._stale_at:
            self._pods = self.driver.api.items(PODS, _Pod.of, fieldSelector=UNFINISHED)
            self._stale_at = now + len(self._pods) // PAGE_SIZE * _KEPT_SECONDS_FOR_A_PAGE
        return self._pods
