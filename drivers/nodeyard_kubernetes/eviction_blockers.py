"""Finds the reasons why a pod must not be evicted when its host is drained."""

from collections.abc import Iterator, Sequence

from nodeyard_kubernetes.api import Json
from nodeyard_kubernetes.hosts import CORDON, REQUIRED
from nodeyard_kubernetes.selectors import selects, tolerates

SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"

# Other controllers, such as those of CI systems, may never replace a pod.
_REPLACING = {"Job", "ReplicaSet", "ReplicationController", "StatefulSet"}


def controller(pod: Json) -> str | None:
    """Return the kind of the object that controls the pod."""
    owners = pod["metadata"].get("ownerReferences", ())
    return next((each["kind"] for each in owners if each.get("controller")), None)


def eviction_blockers(pod: Json, volumes: Sequence[Json], budgets: Sequence[Json]) -> Iterator[str]:
    """Yield why a pod cannot move, permanent reasons first. `budgets` are from its namespace."""
    annotations = pod["metadata"].get("annotations", {})
    safe_to_evict = annotations.get(SAFE_TO_EVICT)
    if (kind := controller(pod)) is None:
        yield "it is a bare pod, which nothing would replace"
    if safe_to_evict == "false":
        yield f"it asks not to be evicted ({SAFE_TO_EVICT})"
    # The value can also be a duration. Keeping such a pod for longer does it no harm.
    if annotations.get(DO_NOT_DISRUPT, "") not in ("", "false"):
        yield f"it asks not to be evicted ({DO_NOT_DISRUPT})"
    if safe_to_evict != "true":
        if kind and kind not in _REPLACING:
            yield f"its controller, of kind {kind}, is not known to replace it"
        for volume in pod["spec"].get("volumes", ()):
            sources = volume.keys() & {"emptyDir", "hostPath", "ephemeral"}
            if sources and not volume.get("emptyDir", {}).get("medium"):
                yield f"it has local data in the {sources.pop()} volume {volume['name']}"
        if any(tolerates(each, CORDON) for each in pod["spec"].get("tolerations", ())):
            yield "it tolerates a cordon, so its replacement could come straight back"
        for rule in _unsupported_rules(pod["spec"]):
            yield f"it has {rule}, so its replacement might fit nowhere"
    for volume in volumes:
        if volume.keys() & {"local", "hostPath"}:
            yield f"it has local data in the claim {volume['claimRef']['name']}"
    # `nodeName` is a managed field only if a client set it, and not if the scheduler did.
    writers = pod["metadata"].get("managedFields", ())
    if any("f:nodeName" in each.get("fieldsV1", {}).get("f:spec", {}) for each in writers):
        yield "its template names this Node, so its replacement would come straight back"
    # The server ignores disruption budgets when it evicts a pod that has not started.
    if pod["status"].get("phase") != "Pending":
        yield from _budget_blockers(pod, budgets)


def _unsupported_rules(spec: Json) -> Iterator[str]:
    """Yield the pod's required scheduling rules that Nodeyard cannot evaluate."""
    if spec.get("affinity", {}).get("podAffinity", {}).get(REQUIRED):
        yield "required pod affinity"
    spreads = spec.get("topologySpreadConstraints", ())
    if any(each["whenUnsatisfiable"] == "DoNotSchedule" for each in spreads):
        yield "a required topology spread"
    if spec.get("resourceClaims"):
        yield "a resource claim"


def _budget_blockers(pod: Json, budgets: Sequence[Json]) -> Iterator[str]:
    labels = pod["metadata"].get("labels", {})
    covering = [each for each in budgets if selects(each["spec"].get("selector"), labels)]
    names = [each["metadata"]["name"] for each in covering]
    if len(covering) > 1:
        yield (
            f"it has several disruption budgets ({', '.join(names)}), "
            "and Kubernetes evicts no such pod"
        )
    elif covering and not _allows_eviction(covering[0], pod):
        yield f"its disruption budget {names[0]} allows no eviction now"


def _allows_eviction(budget: Json, pod: Json) -> bool:
    status = budget.get("status", {})
    conditions = {each["type"]: each["status"] for each in pod["status"].get("conditions", ())}
    if conditions.get("Ready") != "True" and (
        budget["spec"].get("unhealthyPodEvictionPolicy") == "AlwaysAllow"
        or status.get("currentHealthy", 0) >= status.get("desiredHealthy", 0) > 0
    ):
        return True
    is_current = status.get("observedGeneration", 0) >= budget["metadata"].get("generation", 0)
    return bool(is_current and status.get("disruptionsAllowed", 0) > 0)
