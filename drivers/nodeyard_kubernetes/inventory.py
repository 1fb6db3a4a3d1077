"""The cluster's Nodes as hosts for our own pods."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from nodeyard.sdk import Amounts, Host, HostInventory, Listing, Owner, Rejected, add, subtract
from nodeyard_kubernetes import manifests
from nodeyard_kubernetes.api import PAGE_SIZE, Json
from nodeyard_kubernetes.errors import Forbidden
from nodeyard_kubernetes.hosts import Node, Nodes
from nodeyard_kubernetes.options import KubernetesLabel
from nodeyard_kubernetes.workloads import PODS, UNFINISHED, cost_of, is_daemon

if TYPE_CHECKING:
    from nodeyard_kubernetes.driver import KubernetesDriver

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


@dataclass(slots=True)
class _Load:
    daemons: Amounts = field(default_factory=dict)
    others: Amounts = field(default_factory=dict)


class KubernetesInventory(HostInventory):
    driver: "KubernetesDriver"

    def __init__(self, driver: "KubernetesDriver") -> None:
        super().__init__(driver)
        self._admitted: dict[str, Json] = {}
        """Each label's pod, as admission leaves it."""
        self._pods: list[_Pod] = []
        self._stale_at = -math.inf

    def enabled(self) -> bool:
        return self.driver.options.inventory

    def list_hosts(self, listing: Listing) -> Iterable[Host]:
        self.demands()
        try:
            nodes = Nodes.listed(self.driver.api)
            loads = self._loads_beside(listing)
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
            barred = (
                label for label, ids in allowed.items() if not (ids is None or node.host.id in ids)
            )
            labels = frozenset(self.driver.labels).difference(barred)
            hosts.append(self._host(node, loads.get(name) or _Load(), labels))
        self.driver.pods.silent_hosts = {host.name for host in hosts if not host.alive}
        return hosts

    def demand(self, label: str, options: KubernetesLabel) -> Amounts:
        spec = manifests.trial(label, options)
        # The server has found a pod valid before it says that the quota is full.
        pod = self.driver.pods.rehearse(spec) or self._admitted.get(label) or manifests.pod(spec)
        self._admitted[label] = pod
        return cost_of(pod)

    def _host(self, node: Node, load: _Load, labels: frozenset[str]) -> Host:
        host = node.host
        capacity = subtract(host.capacity, load.daemons)
        return replace(
            host,
            capacity={name: max(amount, 0) for name, amount in capacity.items()},
            usage={name: amount for name, amount in load.others.items() if name in capacity},
            overcommit=dict.fromkeys(capacity, 1),  # the scheduler knows no other ratio
            cordoned=host.cordoned or (host.alive and node.is_troubled),
            zone=node.labels.get(_ZONE) or None,
            rack=node.labels.get(self.driver.options.rack_label) or None,
            attributes=node.labels,
            labels=labels,
        )

    def _loads_beside(self, listing: Listing) -> dict[str, _Load]:
        """By the host's name. A pod with our tags that is newer than the listing is ours too."""
        us = (listing.installation, self.context.provider)
        foreign = {each.id for each in listing.foreign}
        loads: dict[str, _Load] = defaultdict(_Load)
        for pod in self._all_pods():
            owner = None if pod.uid in foreign else pod.owner
            if not pod.host or (owner and (owner.installation, owner.provider) == us):
                continue
            load = loads[pod.host]
            if pod.is_daemon:
                load.daemons = add(load.daemons, pod.cost)
            else:
                load.others = add(load.others, pod.cost)
        return loads

    def _all_pods(self) -> list[_Pod]:
        if (now := self.context.clock.monotonic()) >= self._stale_at:
            self._pods = self.driver.api.items(PODS, _Pod.of, fieldSelector=UNFINISHED)
            self._stale_at = now + len(self._pods) // PAGE_SIZE * _KEPT_SECONDS_FOR_A_PAGE
        return self._pods
