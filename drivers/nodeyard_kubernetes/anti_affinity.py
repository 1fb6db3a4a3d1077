"""Finds the hosts that other pods rule out for a pod, by host ports or required anti-affinity."""

import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from nodeyard_kubernetes.api import Json
from nodeyard_kubernetes.hosts import REQUIRED, Node, Nodes
from nodeyard_kubernetes.selectors import selects


@dataclass(frozen=True, slots=True)
class PlacedPod:
    node: Node
    namespace: str
    labels: Mapping[str, str]
    ports: set[tuple[str, int]]
    anti_affinity: Sequence[Json]
    """The terms of the pod's required anti-affinity."""

    @classmethod
    def of(cls, pod: Json, node: Node) -> "PlacedPod":
        metadata, spec = pod["metadata"], pod["spec"]
        ports = {
            (port.get("protocol", "TCP"), port["hostPort"])
            for container in (*spec["containers"], *spec.get("initContainers", ()))
            for port in container.get("ports", ())
            if port.get("hostPort")
        }
        anti_affinity = spec.get("affinity", {}).get("podAntiAffinity", {}).get(REQUIRED, ())
        return cls(node, metadata["namespace"], metadata.get("labels", {}), ports, anti_affinity)


class AntiAffinity:
    def __init__(self, nodes: Nodes, placed_pods: Sequence[PlacedPod]) -> None:
        self._nodes = nodes.by_name.values()
        self._placed = placed_pods
        self._users: dict[tuple[str, int], set[str]] = defaultdict(set)
        self._counts: dict[str, Counter[str | None]] = {}
        # Replicas have equal terms, so store each term once, with a count of pods by domain.
        self._terms: dict[str, tuple[Json, str, Counter[str | None]]] = {}
        for placed in placed_pods:
            for port in placed.ports:
                self._users[port].add(placed.node.host.id)
            for term in placed.anti_affinity:
                entry = (term, placed.namespace, Counter[str | None]())
                domains = self._terms.setdefault(json.dumps(entry[:2]), entry)[2]
                domains[placed.node.labels.get(term["topologyKey"])] += 1

    def narrow(self, allowed: frozenset[str] | None, pod: PlacedPod) -> frozenset[str] | None:
        """Return the allowed hosts that would take the pod once it has left its own."""
        excluded = {host for port in pod.ports for host in self._users[port]} - {pod.node.host.id}
        for term in pod.anti_affinity:
            matching = self._matching_pods(term, pod.namespace)
            excluded |= self._hosts_in(matching, term, pod, _matches(term, pod.namespace, pod))
        for term, namespace, domains in self._terms.values():
            is_its_own = namespace == pod.namespace and term in pod.anti_affinity
            if _matches(term, namespace, pod):
                excluded |= self._hosts_in(domains, term, pod, is_its_own)
        if not excluded:
            return allowed
        if allowed is None:
            allowed = frozenset(node.host.id for node in self._nodes)
        return allowed - excluded

    def _hosts_in(
        self, domains: Counter[str | None], term: Json, pod: PlacedPod, is_counted: bool
    ) -> set[str]:
        """Return the hosts in the occupied topology domains, not counting the moving pod."""
        key = term["topologyKey"]
        if is_counted:
            domains = domains - Counter([pod.node.labels.get(key)])
        return {
            node.host.id
            for node in self._nodes
            if key in node.labels and node.labels[key] in domains
        }

    def _matching_pods(self, term: Json, namespace: str) -> Counter[str | None]:
        """Count the pods that the term matches, in each domain of its topology."""
        if (key := json.dumps([term, namespace])) not in self._counts:
            self._counts[key] = Counter(
                each.node.labels.get(term["topologyKey"])
                for each in self._placed
                if _matches(term, namespace, each)
            )
        return self._counts[key]


def _matches(term: Json, namespace: str, other: PlacedPod) -> bool:
    # Namespaces' labels are not read, so a namespace selector is assumed to match them all.
    is_near = "namespaceSelector" in term or other.namespace in term.get("namespaces", [namespace])
    return is_near and selects(term.get("labelSelector"), other.labels)
