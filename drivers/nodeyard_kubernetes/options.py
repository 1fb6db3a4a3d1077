"""The Kubernetes driver's keys in the config."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, model_validator

from nodeyard.sdk import ConfigPath, Options
from nodeyard_kubernetes.amount_options import Cores, Memory, MostCores, MostMemory, Quantities
from nodeyard_kubernetes.proxies import Proxy

CONTAINER = "node"
"""The name of the container that a pod's commands run in."""

_POD_KEYS = {
    "image",
    "command",
    "image_pull_policy",
    "image_pull_secrets",
    "environment",
    "node_selector",
    "tolerations",
    "volumes",
    "pod_spec",
}
_NAMESPACE_KEYS = {"role", "pod_security", "quota"}
_DEFAULT_QUOTA = {
    "pods": "100",
    "services": "100",
    "secrets": "500",
    "configmaps": "500",
    "services.loadbalancers": "0",
    "services.nodeports": "0",
    "requests.storage": "0",
}


def _namespace(name: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", name):
        raise ValueError("a namespace's name takes up to 63 lower-case letters, digits and hyphens")
    return name


def _argv(command: object) -> object:
    return ["sh", "-c", command] if isinstance(command, str) else command


def _mount_path(path: str) -> str:
    if not path.startswith("/"):
        raise ValueError("a volume's key is the path to mount it at, such as /cache")
    return path


def _unreserved(labels: dict[str, str]) -> dict[str, str]:
    for name in labels:
        if name.startswith(("nodeyard-", "pod-security.kubernetes.io/enforce")):
            raise ValueError(f"Nodeyard sets {name} itself")
    return labels


def _other_resources(resources: dict[str, float]) -> dict[str, float]:
    for name in resources:
        if name != "disk" and "/" not in name and not name.startswith("hugepages-"):
            raise ValueError(
                f"{name!r} is not `disk`, `hugepages-SIZE` or an extended resource such as "
                "`nvidia.com/gpu`; `cores` and `memory` are keys of the label itself"
            )
    return resources


def _over_defaults(quota: object) -> object:
    return _DEFAULT_QUOTA | quota if isinstance(quota, dict) else quota


def _overlay(spec: dict[str, Any]) -> dict[str, Any]:
    if spec.keys() & {"metadata", "spec"}:
        raise ValueError("write what goes under a pod's `spec`; `metadata` is a key of the label")
    containers = spec.get("containers", [])
    if not isinstance(containers, list) or not all(
        isinstance(each, dict) and "name" in each for each in containers
    ):
        raise ValueError(f"`containers` is a list, each with a `name`; Nodeyard's is `{CONTAINER}`")
    for part in (spec, *(each for each in containers if each["name"] == CONTAINER)):
        if part.get("restartPolicy", "Never") != "Never" or "restartPolicyRules" in part:
            raise ValueError("a node is never restarted, so its restart policy cannot be set")
        for key in ("tolerations", "volumes", "volumeMounts"):  # the driver adds to these
            items = part.get(key) or []
            if not isinstance(items, list) or not all(isinstance(each, dict) for each in items):
                raise ValueError(f"`{key}` is a list of mappings, as in a pod's spec")
    return spec


def _proxy_or_none(url: str) -> str:
    return url if url == "none" else Proxy.parse(url).url()


_Text = Annotated[str, Field(min_length=1)]
_Manifest = dict[str, JsonValue]


class KubernetesOptions(Options):
    kubeconfig: ConfigPath | None = None
    """By default `$KUBECONFIG`, then `~/.kube/config`, then the server's own service account."""
    context: _Text | None = None
    """The kubeconfig's current context by default."""
    server: Annotated[str, Field(pattern=r"^https?://[^\s@?#]+$")] | None = None
    """The API server's URL, in place of the kubeconfig's, like `kubectl --server`."""
    namespace: Annotated[str, AfterValidator(_namespace)] | None = None
    """Where the pods go. It must exist. A provider that makes only namespaces needs none."""
    inventory: bool = False
    """Let Nodeyard choose each pod's host."""
    rack_label: _Text = "topology.kubernetes.io/rack"
    """The label of a Node that names its rack."""
    holder_proxy_url: Annotated[str, AfterValidator(_proxy_or_none)] | None = None
    """The proxy for the holders of namespaces, or `none`. The kubeconfig's by default."""


class Metadata(Options):
    labels: Annotated[dict[str, str], AfterValidator(_unreserved)] = Field(default_factory=dict)
    annotations: dict[str, str] = Field(default_factory=dict)


class KubernetesLabel(Options):
    kind: Literal["pod", "namespace"] = "pod"
    """What a node is."""
    cores: Cores | None = None
    """What a pod requests, or what the pods of a namespace may request together."""
    memory: Memory | None = None
    max_cores: MostCores | None = None
    """The limit, or `unlimited`. `cores` by default."""
    max_memory: MostMemory | None = None
    """The limit, or `unlimited`. `memory` by default."""
    resources: Annotated[Quantities, AfterValidator(_other_resources)] = Field(default_factory=dict)
    """`disk`, huge pages and extended resources, each as both request and limit."""
    metadata: Metadata = Metadata()
    """More Kubernetes labels and annotations."""

    image: _Text | None = None
    command: (
        Annotated[
            list[str],
            Field(min_length=1),
            BeforeValidator(_argv, json_schema_input_type=str | list[str | float | bool]),
        ]
        | None
    ) = None
    """A program and its arguments, or a line for `sh`. The node lasts while it runs."""
    image_pull_policy: Literal["Always", "IfNotPresent", "Never"] | None = None
    image_pull_secrets: list[_Text] = Field(default_factory=list)
    """Names of Secrets in the namespace."""
    environment: dict[str, str] = Field(default_factory=dict)
    node_selector: dict[str, str] = Field(default_factory=dict)
    tolerations: list[_Manifest] = Field(default_factory=list)
    """As in a pod's spec."""
    volumes: dict[Annotated[str, AfterValidator(_mount_path)], _Manifest] = Field(
        default_factory=dict
    )
    """By the path to mount each at, its source as in a pod's spec: `{emptyDir: {}}`."""
    pod_spec: Annotated[_Manifest, AfterValidator(_overlay)] = Field(default_factory=dict)
    """Merged over the pod's spec. The main container's name is `node`."""

    role: _Text = "edit"
    """The ClusterRole that the holder of a namespace has in it."""
    pod_security: Literal["restricted", "baseline", "privileged"] = "baseline"
    """The Pod Security level that a namespace enforces."""
    quota: Annotated[Quantities, BeforeValidator(_over_defaults)] = Field(
        default_factory=lambda: {name: float(most) for name, most in _DEFAULT_QUOTA.items()}
    )
    """More entries for a namespace's ResourceQuota, by their Kubernetes names."""

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        is_pod = self.kind == "pod"
        for name in sorted(self.model_fields_set & (_NAMESPACE_KEYS if is_pod else _POD_KEYS)):
            raise ValueError(f"`{name.replace('_', '-')}` does not apply to `kind: {self.kind}`")
        if is_pod and not self.image:
            raise ValueError("the key 'image' is missing")
        requests, limits = self.requests(), self.limits()
        for name in ("cores", "memory"):
            if not is_pod and not (name in requests and name in limits):
                raise ValueError(f"a namespace is bounded, so it needs an amount of `{name}`")
            if name in limits and limits[name] < requests.get(name, 0):
                raise ValueError(f"`max-{name}` is less than `{name}`")
        return self

    def requests(self) -> dict[str, float]:
        return _amounts(self.cores, self.memory) | self.resources

    def limits(self) -> dict[str, float]:
        most = _amounts(self.max_cores or self.cores, self.max_memory or self.memory)
        return most | self.resources


def _amounts(cores: object, memory: object) -> dict[str, float]:
    given = {"cores": cores, "memory": memory}
    return {name: amount for name, amount in given.items() if isinstance(amount, int | float)}
