"""Converts Kubernetes Nodes to hosts, and finds the Nodes that a pod could run on."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from nodeyard.sdk import Host
from nodeyard_kubernetes.api import Api, Json
from nodeyard_kubernetes.quantities import as_amounts
from nodeyard_kubernetes.selectors import selects_node, tolerates

NODES = "/api/v1/nodes"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
CORDON = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}

# The prefix of the taints that report a Node's condition, such as `not-ready`.
_CONDITIONS = "node.kubernetes.io/"


@dataclass(frozen=True, slots=True)
class Node:
    host: Host
    labels: Mapping[str, str]
    taints: Sequence[Json]
    """The taints that keep pods off the Node, except the one that a cordon adds."""

    @property
    def has_condition_taint(self) -> bool:
        """Whether a condition such as disk pressure keeps pods off the Node for now."""
        return any(taint["key"].startswith(_CONDITIONS) for taint in self.taints)

    @classmethod
    def of(cls, node: Json) -> "Node":
        metadata, spec, status = node["metadata"], node.get("spec", {}), node.get("status", {})
        conditions = {each["type"]: each["status"] for each in status.get("conditions", ())}
        addresses = (
            each["address"]
            for each in status.get("addresses", ())
            if each["type"] in ("InternalIP", "ExternalIP")
        )
        host = Host(
            id=metadata["uid"],
            name=metadata["name"],
            instance_id=spec.get("providerID", "").rpartition("/")[2] or None,
            addresses=tuple(dict.fromkeys(addresses)),
            capacity=as_amounts(status.get("allocatable")),
            alive=conditions.get("Ready") == "True",
            cordoned=spec.get("unschedulable", False),
        )
        taints = [
            each
            for each in spec.get("taints", ())
            if each["effect"] != "PreferNoSchedule" and each["key"] != CORDON["key"]
        ]
        return cls(host, metadata.get("labels", {}), taints)


class Nodes:
    """The Nodes of one listing."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        self.by_name = {node.host.name: node for node in nodes}
        self._allowed: dict[str, frozenset[str] | None] = {}

    @classmethod
    def listed(cls, api: Api) -> "Nodes":
        return cls(api.items(NODES, Node.of))

    def allowed(self, spec: Json, volumes: Iterable[Json], *, waits: bool) -> frozenset[str] | None:
        """Return the ids of the Nodes that suit a pod and its PersistentVolumes, or None for all.

        If the pod `waits`, taints for a Node's condition are ignored, since a new Node would help.
        """
        affinities = [
            spec.get("affinity", {}).get("nodeAffinity", {}).get(REQUIRED),
            *(volume.get("nodeAffinity", {}).get("required") for volume in volumes),
        ]
        requirements = (
            spec.get("nodeSelector", {}),
            list(filter(None, affinities)),
            spec.get("tolerations", []),
            waits,
        )
        if (key := json.dumps(requirements)) not in self._allowed:
            self._allowed[key] = self._suiting(*requirements)
        return self._allowed[key]

    def _suiting(
        self,
        labels: Mapping[str, str],
        affinities: list[Json],
        tolerations: list[Json],
        waits: bool,
    ) -> frozenset[str] | None:
        ids = frozenset(
            node.host.id
            for name, node in self.by_name.items()
            if labels.items() <= node.labels.items()
            and all(selects_node(each, name, node.labels) for each in affinities)
            and all(
                any(tolerates(each, taint) for each in tolerations)
                for taint in node.taints
                if not (waits and taint["key"].startswith(_CONDITIONS))
            )
        )
        return ids if labels or affinities or len(ids) < len(self.by_name) else None
