"""The pods of every namespace, as workloads."""

from collections import defaultdict
from dataclasses import replace
from functools import cached_property

from pydantic.dataclasses import dataclass

from nodeyard.sdk import Amounts, Workload
from nodeyard_kubernetes.anti_affinity import AntiAffinity, PlacedPod
from nodeyard_kubernetes.api import Api, Json
from nodeyard_kubernetes.eviction_blockers import controller, eviction_blockers
from nodeyard_kubernetes.footprint import Footprint
from nodeyard_kubernetes.hosts import Nodes

PODS = "/api/v1/pods"
UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"

_MIRROR = "kubernetes.io/config.mirror"


@dataclass(frozen=True, kw_only=True, slots=True)
class PodWorkload(Workload):
    uid: str
    """The pod's UID. `id` holds its name, which a StatefulSet reuses for later pods."""


class WorkloadListing:
    """One listing of the cluster's pods, converted to workloads."""

    def __init__(self, api: Api, nodes: Nodes) -> None:
        self._api = api
        self._nodes = nodes
        self._budgets: dict[str, list[Json]] = defaultdict(list)
        self._placed: dict[str, PlacedPod] = {}

    def take(self) -> list[PodWorkload]:
        for budget in self._api.items("/apis/policy/v1/poddisruptionbudgets", dict):
            self._budgets[budget["metadata"]["namespace"]].append(budget)
        pods = list(filter(None, self._api.items(PODS, self._workload, fieldSelector=UNFINISHED)))
        anti_affinity = AntiAffinity(self._nodes, list(self._placed.values()))
        return [self._narrowed(pod, anti_affinity) for pod in pods]

    def _narrowed(self, pod: PodWorkload, anti_affinity: AntiAffinity) -> PodWorkload:
        """Apply anti-affinity to a placed pod. A waiting pod could get a new, empty host."""
        placed = self._placed.get(pod.uid)
        if pod.ignorable or not placed:
            return pod
        return replace(pod, allowed_hosts=anti_affinity.narrow(pod.allowed_hosts, placed))

    def _workload(self, pod: Json) -> PodWorkload | None:
        metadata, spec, status = pod["metadata"], pod["spec"], pod["status"]
        bound_to, is_leaving = spec.get("nodeName"), "deletionTimestamp" in metadata
        node = self._nodes.by_name.get(bound_to or status.get("nominatedNodeName", ""))
        if not node and (bound_to or is_leaving or not _is_unschedulable(status)):
            return None
        if node and not is_leaving:
            self._placed[metadata["uid"]] = PlacedPod.of(pod, node)
        ignorable = is_daemon(pod)
        volumes, budgets = self._volumes_of(pod), self._budgets[metadata["namespace"]]
        can_be_pinned = bound_to and not is_leaving and not ignorable
        return PodWorkload(
            id=f"{metadata['namespace']}/{metadata['name']}",
            uid=metadata["uid"],
            host=node.host.id if node else None,
            cost=cost_of(pod),
            ignorable=ignorable,
            pinned=next(eviction_blockers(pod, volumes, budgets), None) if can_be_pinned else None,
            allowed_hosts=None if ignorable else self._nodes.allowed(spec, volumes, waits=not node),
        )

    def _volumes_of(self, pod: Json) -> list[Json]:
        claims = (
            (pod["metadata"]["namespace"], volume["persistentVolumeClaim"]["claimName"])
            for volume in pod["spec"].get("volumes", ())
            if "persistentVolumeClaim" in volume
        )
        return [volume for claim in claims for volume in self._volumes.get(claim, ())]

    @cached_property
    def _volumes(self) -> dict[tuple[str, str], list[Json]]:
        """The PersistentVolumes' specs, by claim. They are listed only if some pod has one."""
        volumes = defaultdict(list)
        for volume in self._api.items("/api/v1/persistentvolumes", dict):
            spec, phase = volume["spec"], volume.get("status", {}).get("phase")
            # A released volume still names its old claim, and that name may have been reused.
            if (claim := spec.get("claimRef")) and phase not in ("Released", "Failed"):
                volumes[claim.get("namespace"), claim.get("name")].append(spec)
        return volumes


def is_daemon(pod: Json) -> bool:
    return controller(pod) == "DaemonSet" or _MIRROR in pod["metadata"].get("annotations", {})


def cost_of(pod: Json) -> Amounts:
    """Return the resources that a pod takes of its host."""
    requests = Footprint.of(pod).requests
    return {"pods": 1} | {name: amount for name, amount in requests.items() if amount}


def _is_unschedulable(status: Json) -> bool:
    """Say whether a pod fits on no host. More hosts would not help a gated or unseen pod."""
    return any(
        (each["type"], each.get("reason")) == ("PodScheduled", "Unschedulable")
        for each in status.get("conditions", ())
    )
