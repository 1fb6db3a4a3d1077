"""Nodes as hosts, and which of them a pod could run on."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from nodeyard.sdk import Host
from nodeyard_kubernetes.api import Api, Json
from nodeyard_kubernetes.matching import selects_node, tolerates
from nodeyard_kubernetes.quantities import as_amounts

NODES = "/api/v1/nodes"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
CORDON = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}

# Such as `not-ready` and `disk-pressure`.
_CONDITIONS = "node.kubernetes.io/"


@dataclass(frozen=True, slots=True)
class Node:
    host: Host
    labels: Mapping[str, str]
    taints: Sequence[Json]
    """Those that keep pods off, but for the cordon's."""

    @property
    def is_troubled(self) -> bool:
        """Whether the cluster keeps pods off it for the time being."""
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
        """Return the ids of those that suit a pod and its PersistentVolumes. Like pods share it.

        For a pod that waits, a host's troubles count as a lack of room, which a new host mends.
        """
        affinities = [
            spec.get("affinity", {}).get("nodeAffinity", {}).get(REQUIRED),
            *(volume.get("nodeAffinity", {}).get("required") for volume in volumes),
        ]
        wishes = (
            spec.get("nodeSelector", {}),
            list(filter(None, affinities)),
            spec.get("tolerations", []),
            waits,
        )
        if (key := json.dumps(wishes)) not in self._allowed:
            self._allowed[key] = self._suiting(*wishes)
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
