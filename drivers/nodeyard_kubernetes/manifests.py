"""Builds the manifests of the Kubernetes objects that make up a node."""

from collections.abc import Mapping
from typing import Any

from nodeyard.sdk import LaunchSpec, Owner, scale
from nodeyard_kubernetes import workdir
from nodeyard_kubernetes.api import Json
from nodeyard_kubernetes.eviction_blockers import DO_NOT_DISRUPT, SAFE_TO_EVICT
from nodeyard_kubernetes.hosts import REQUIRED
from nodeyard_kubernetes.options import CONTAINER, KubernetesLabel
from nodeyard_kubernetes.quantities import as_quantities, quantity

HOLDER = "nodeyard-holder"
"""The name of a namespace's service account, and of its binding."""
BOUNDS = "nodeyard"
"""The name of a namespace's ResourceQuota, and of its LimitRange."""

# Keep this short: a released node has nothing to save, and its PID 1 may ignore SIGTERM.
GRACE_SECONDS = 1
_DEFAULT_SHARE = 1 / 4
_UNREACHABLE_TAINTS = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")
# Nothing replaces an evicted pod, so ask autoscalers and the descheduler to leave it alone.
_AGAINST_DISRUPTION = {
    DO_NOT_DISRUPT: "true",
    SAFE_TO_EVICT: "false",
    "descheduler.alpha.kubernetes.io/prefer-no-eviction": "true",
}


def pod(spec: LaunchSpec) -> Json:
    label: KubernetesLabel = spec.options
    owner = Owner.of(spec.tags)
    env = label.environment | ({"NODEYARD_NODE": owner.node} if owner else {})
    volumes = {f"volume-{number}": path for number, path in enumerate(label.volumes)}
    container = {
        "name": CONTAINER,
        "image": label.image,
        "imagePullPolicy": label.image_pull_policy,
        "command": [_literal(word) for word in label.command or ()],
        "stdin": True,  # keeps an image whose default command is a shell from exiting
        "env": [{"name": name, "value": _literal(value)} for name, value in env.items()],
        "resources": {
            "requests": as_quantities(label.requests()),
            "limits": as_quantities(label.limits()),
        },
        "volumeMounts": [{"name": name, "mountPath": path} for name, path in volumes.items()],
    }
    ours = {
        "containers": [container],
        "volumes": [label.volumes[path] | {"name": name} for name, path in volumes.items()],
        "nodeSelector": label.node_selector,
        "tolerations": label.tolerations,
        "imagePullSecrets": [{"name": name} for name in label.image_pull_secrets],
        "terminationGracePeriodSeconds": GRACE_SECONDS,
        # With a token, a holder might reach other nodes or change their tags.
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
    }
    merged = _merge(ours, label.pod_spec) | {"restartPolicy": "Never"}
    merged = _merge(merged, workdir.overlay(merged))
    merged["tolerations"] = _tolerating_unreachable(merged["tolerations"] or [])
    if spec.host:
        merged = _pinned(merged, spec.host)
    annotations = _with_marks_against_disruption(label.metadata.annotations)
    return {"metadata": _metadata(spec) | {"annotations": annotations}, "spec": merged}


def dry_run_spec(label: str, options: KubernetesLabel) -> LaunchSpec:
    """Return a launch for a dry run."""
    return LaunchSpec(name="nodeyard-dry-run", tags={}, label=label, options=options)


def namespace(spec: LaunchSpec) -> Json:
    level = {"pod-security.kubernetes.io/enforce": spec.options.pod_security}
    return {"metadata": _metadata(spec, level)}


def namespace_objects(spec: LaunchSpec) -> list[tuple[str, Json]]:
    """Return a namespace node's objects, each with its collection. Its main quota is last."""
    label: KubernetesLabel = spec.options
    requests, limits = as_quantities(label.requests()), as_quantities(label.limits())
    hard = {name: quantity(amount) for name, amount in label.quota.items()}
    hard |= {f"requests.{name}": amount for name, amount in requests.items()}
    shared = limits.keys() & {"cpu", "memory", "ephemeral-storage"}
    hard |= {f"limits.{name}": limits[name] for name in shared}

    def share(amounts: Mapping[str, float]) -> dict[str, str]:
        shares = as_quantities(scale(amounts, _DEFAULT_SHARE))
        return {name: shares[name] for name in shared}

    # A quota refuses containers that set no requests or limits, so give them defaults.
    defaults = {"default": share(label.limits()), "defaultRequest": share(label.requests())}
    binding = {
        "roleRef": {
            "apiGroup": "rbac.authorization.k8s.io",
            "kind": "ClusterRole",
            "name": label.role,
        },
        "subjects": [{"kind": "ServiceAccount", "name": HOLDER, "namespace": spec.name}],
    }
    # Forbid these priority classes, which would let a pod preempt those of other namespaces.
    critical = ["system-cluster-critical", "system-node-critical"]
    scope = {"scopeName": "PriorityClass", "operator": "In", "values": critical}
    no_critical = {"hard": {"pods": "0"}, "scopeSelector": {"matchExpressions": [scope]}}
    objects: list[tuple[str, str, Json]] = [
        ("serviceaccounts", HOLDER, {}),
        ("serviceaccounts", "default", {}),  # pods need it, and the cluster creates it late
        ("rolebindings", HOLDER, binding),
        ("limitranges", BOUNDS, {"spec": {"limits": [{"type": "Container"} | defaults]}}),
        ("resourcequotas", f"{BOUNDS}-priority", {"spec": no_critical}),
        ("resourcequotas", BOUNDS, {"spec": {"hard": hard}}),
    ]
    return [
        (collection, {"metadata": {"name": name, "labels": dict(spec.tags)}} | rest)
        for collection, name, rest in objects
    ]


def _with_marks_against_disruption(annotations: dict[str, str]) -> dict[str, str]:
    """The label's own value wins. An empty one removes the mark, as some readers ignore values."""
    merged = _AGAINST_DISRUPTION | annotations
    return {key: value for key, value in merged.items() if value or key not in _AGAINST_DISRUPTION}


def _tolerating_unreachable(tolerations: list[Json]) -> list[Json]:
    """Add tolerations that keep a pod on an unreachable host, where it may still be working.

    By default the cluster would evict it after five minutes. The first toleration that matches a
    taint decides, so the label's own tolerations come first.
    """
    return tolerations + [
        {"key": key, "operator": "Exists", "effect": "NoExecute"} for key in _UNREACHABLE_TAINTS
    ]


def _pinned(spec: Json, host: str) -> Json:
    """Require the host by node affinity. `nodeName` would bypass the scheduler and cordons."""
    given: Any = spec
    for key in ("affinity", "nodeAffinity", REQUIRED, "nodeSelectorTerms"):
        given = (given or {}).get(key)
    there = {"key": "metadata.name", "operator": "In", "values": [host]}
    # The scheduler accepts a Node that matches any one term, so each must name the host.
    terms = [
        term | {"matchFields": [*(term.get("matchFields") or ()), there]} for term in given or [{}]
    ]
    affinity = spec.get("affinity") or {}
    for_nodes = (affinity.get("nodeAffinity") or {}) | {REQUIRED: {"nodeSelectorTerms": terms}}
    return spec | {"affinity": affinity | {"nodeAffinity": for_nodes}}


def _metadata(spec: LaunchSpec, labels: Mapping[str, str] | None = None) -> Json:
    given = spec.options.metadata
    return {
        "name": spec.name,
        "labels": {**given.labels, **(labels or {}), **spec.tags},
        "annotations": given.annotations,
    }


def _literal(text: str) -> str:
    """Escape `$`, because the kubelet would expand $(NAME) and turn $$ into $."""
    return text.replace("$", "$$")


def _merge(ours: Any, theirs: Any) -> Any:
    """Merge mappings by key, and lists of mappings by `name`. Anything else is replaced."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        return ours | {key: _merge(ours.get(key), value) for key, value in theirs.items()}
    lists = isinstance(ours, list) and isinstance(theirs, list)
    if not lists or not all(isinstance(each, dict) for each in (*ours, *theirs)):
        return theirs
    merged, names = list(ours), [each.get("name") for each in ours]
    for each in theirs:
        if "name" in each and each["name"] in names:
            position = names.index(each["name"])
            merged[position] = _merge(merged[position], each)
        else:
            merged.append(each)
    return merged
