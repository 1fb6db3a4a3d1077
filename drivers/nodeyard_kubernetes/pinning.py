"""Why a pod cannot move."""

from collections.abc import Iterator, Sequence

from nodeyard_kubernetes.api import Json
from nodeyard_kubernetes.hosts import CORDON
from nodeyard_kubernetes.matching import selects, tolerates

_SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
# Other controllers, such as those of CI systems, may never replace a pod.
_REPLACING = {"Job", "ReplicaSet", "ReplicationController", "StatefulSet"}


def controller(pod: Json) -> str | None:
    """Return the kind of the object that controls the pod."""
    owners = pod["metadata"].get("ownerReferences", ())
    return next((each["kind"] for each in owners if each.get("controller")), None)


def pins(pod: Json, volumes: Sequence[Json], budgets: Sequence[Json]) -> Iterator[str]:
    """Yield the lasting reasons first. The budgets are those of the pod's namespace."""
    wish = pod["metadata"].get("annotations", {}).get(_SAFE_TO_EVICT)
    if wish == "false":
        yield f"it asks not to be evicted ({_SAFE_TO_EVICT})"
    if (kind := controller(pod)) is None:
        yield "it is a bare pod, which nothing would replace"
    if wish != "true":
        if kind and kind not in _REPLACING:
            yield f"its controller, of kind {kind}, is not known to replace it"
        for volume in pod["spec"].get("volumes", ()):
            sources = volume.keys() & {"emptyDir", "hostPath", "ephemeral"}
            if sources and not volume.get("emptyDir", {}).get("medium"):
                yield f"it has local data in the {sources.pop()} volume {volume['name']}"
        if any(tolerates(each, CORDON) for each in pod["spec"].get("tolerations", ())):
            yield "it tolerates a cordon, so its replacement could come straight back"
    for volume in volumes:
        if volume.keys() & {"local", "hostPath"}:
            yield f"it has local data in the claim {volume['claimRef']['name']}"
    # The scheduler's choice of a Node is not recorded as anybody's field.
    writers = pod["metadata"].get("managedFields", ())
    if any("f:nodeName" in each.get("fieldsV1", {}).get("f:spec", {}) for each in writers):
        yield "its template names this Node, so its replacement would come straight back"
    # The server evicts a pod that has not started without a look at any budget.
    if pod["status"].get("phase") != "Pending":
        yield from _budget_pins(pod, budgets)


def _budget_pins(pod: Json, budgets: Sequence[Json]) -> Iterator[str]:
    labels = pod["metadata"].get("labels", {})
    covering = [each for each in budgets if selects(each["spec"].get("selector"), labels)]
    names = [each["metadata"]["name"] for each in covering]
    if len(covering) > 1:
        yield (
            f"it has several disruption budgets ({', '.join(names)}), "
            "and Kubernetes evicts no such pod"
        )
    elif covering and not _lets_go(covering[0], pod):
        yield f"its disruption budget {names[0]} allows no eviction now"


def _lets_go(budget: Json, pod: Json) -> bool:
    status = budget.get("status", {})
    conditions = {each["type"]: each["status"] for each in pod["status"].get("conditions", ())}
    if conditions.get("Ready") != "True" and (
        budget["spec"].get("unhealthyPodEvictionPolicy") == "AlwaysAllow"
        or status.get("currentHealthy", 0) >= status.get("desiredHealthy", 0) > 0
    ):
        return True
    is_current = status.get("observedGeneration", 0) >= budget["metadata"].get("generation", 0)
    return bool(is_current and status.get("disruptionsAllowed", 0) > 0)
