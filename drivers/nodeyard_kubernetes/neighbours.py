"""Where other pods keep a pod out: by its host ports, and by its required anti-affinity."""

import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from nodeyard_kubernetes.api import Json
from nodeyard_kubernetes.hosts import REQUIRED, Node, Nodes
from nodeyard_kubernetes.matching import selects


@dataclass(frozen=True, slots=True)
class Resident:
    node: Node
    namespace: str
    labels: Mapping[str, str]
    ports: set[tuple[str, int]]
    shuns: Sequence[Json]
    """The terms of its anti-affinity."""

    @classmethod
    def of(cls, pod: Json, node: Node) -> "Resident":
        metadata, spec = pod["metadata"], pod["spec"]
        ports = {
            (port.get("protocol", "TCP"), port["hostPort"])
            for container in (*spec["containers"], *spec.get("initContainers", ()))
            for port in container.get("ports", ())
            if port.get("hostPort")
        }
        shuns = spec.get("affinity", {}).get("podAntiAffinity", {}).get(REQUIRED, ())
        return cls(node, metadata["namespace"], metadata.get("labels", {}), ports, shuns)


class Neighbours:
    def __init__(self, nodes: Nodes, residents: Sequence[Resident]) -> None:
        self._nodes = nodes.by_name.values()
        self._residents = residents
        self._users: dict[tuple[str, int], set[str]] = defaultdict(set)
        self._counts: dict[str, Counter[str | None]] = {}
        for resident in residents:
            for port in resident.ports:
                self._users[port].add(resident.node.host.id)

    def narrow(self, allowed: frozenset[str] | None, pod: Resident) -> frozenset[str]:
        """Return the allowed hosts that would take the pod once it has left its own."""
        barred = {host for port in pod.ports for host in self._users[port]} - {pod.node.host.id}
        for term in pod.shuns:
            key, shunned = term["topologyKey"], self._shunned(term, pod.namespace)
            if _matches(term, pod.namespace, pod):
                shunned = shunned - Counter([pod.node.labels.get(key)])
            barred |= {
                node.host.id
                for node in self._nodes
                if key in node.labels and node.labels[key] in shunned
            }
        if allowed is None:
            allowed = frozenset(node.host.id for node in self._nodes)
        return allowed - barred

    def _shunned(self, term: Json, namespace: str) -> Counter[str | None]:
        """Count the pods that the term matches, in each domain of its topology."""
        if (key := json.dumps([term, namespace])) not in self._counts:
            self._counts[key] = Counter(
                each.node.labels.get(term["topologyKey"])
                for each in self._residents
                if _matches(term, namespace, each)
            )
        return self._counts[key]


def _matches(term: Json, namespace: str, other: Resident) -> bool:
    # The namespaces' labels are not read, so a selector of them is taken to match all.
    is_near = "namespaceSelector" in term or other.namespace in term.get("namespaces", [namespace])
    return is_near and selects(term.get("labelSelector"), other.labels)
