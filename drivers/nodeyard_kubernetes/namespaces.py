"""Nodes that are whole namespaces."""

import json
import math
from contextlib import suppress
from datetime import datetime
from urllib.parse import quote

from nodeyard.sdk import (
    Connection,
    Credential,
    DriverError,
    Instance,
    LaunchSpec,
    NotFound,
    Rejected,
    State,
)
from nodeyard_kubernetes import manifests
from nodeyard_kubernetes.api import Api, Json
from nodeyard_kubernetes.errors import Exists, Forbidden
from nodeyard_kubernetes.manifests import BOUNDS, GRACE_SECONDS, HOLDER

NAMESPACE = "kubernetes-namespace"
"""The type of a namespace's connection."""

_PATH = "/api/v1/namespaces"
_PROVIDER_TAG = "nodeyard-provider"
_SHORTEST_TOKEN_SECONDS = 600  # the server refuses less


class Namespaces:
    """Manages namespace nodes. Their tags are on the Namespace, which `edit` cannot change."""

    def __init__(self, api: Api, holder_proxy_url: str | None) -> None:
        self._api = api
        self._holder_proxy_url = holder_proxy_url

    def create(self, spec: LaunchSpec) -> Instance:
        return _instance(self._api.create(_PATH, manifests.namespace(spec)))

    def instances(self, provider: str | None = None) -> list[Instance]:
        """List the namespaces of any Nodeyard installation, optionally of one provider name."""
        selector = f"{_PROVIDER_TAG}={provider}" if provider else _PROVIDER_TAG
        return self._api.items(_PATH, _instance, labelSelector=selector)

    def check_role(self, role: str) -> None:
        """Raise NotFound for a missing role. A binding to it would succeed but grant nothing."""
        with suppress(Forbidden):
            self._api.get(
                f"/apis/rbac.authorization.k8s.io/v1/clusterroles/{quote(role, safe=':')}"
            )

    def provision(self, spec: LaunchSpec) -> bool:
        """Create the namespace's missing objects. Return True once its quotas are enforced."""
        quotas = self._api.items(_collection(spec.name, "resourcequotas"), dict)
        if any(each["metadata"]["name"] == BOUNDS for each in quotas):
            # Create nothing again: the server checks quota first, so it would not say "exists".
            return all(each.get("status", {}).get("hard") for each in quotas)
        for collection, manifest in manifests.namespace_objects(spec):
            with suppress(Exists):
                self._api.create(_collection(spec.name, collection), manifest)
        return False

    def delete(self, connection: Connection, uid: str) -> None:
        name = connection.details["namespace"]
        self._api.delete(f"{_PATH}/{name}", {"preconditions": {"uid": uid}})
        # Revoke the holder's rights and end its pods now. Otherwise both would last for whatever
        # grace period the holder gave its pods.
        with suppress(NotFound):
            self._api.delete(f"{_collection(name, 'rolebindings')}/{HOLDER}")
        self._api.delete(_collection(name, "pods"), {"gracePeriodSeconds": GRACE_SECONDS})

    def cluster_for_holders(self) -> Json:
        """Return the `cluster` section of a holder's kubeconfig. Raises Rejected."""
        login, url = self._api.session().login, self._holder_proxy_url
        if login.proxy and not url:
            if login.proxy.has_login:
                raise Rejected(
                    "the kubeconfig's `proxy-url` has a login, which is not given to holders; set "
                    "the provider's `holder-proxy-url` to a proxy that they may use, or to `none`"
                )
            url = login.proxy.url()
        return login.public_cluster() | ({"proxy-url": url} if url and url != "none" else {})

    def credential(self, connection: Connection, lifetime: float) -> Credential:
        name = connection.details["namespace"]
        asked = {"spec": {"expirationSeconds": max(math.ceil(lifetime), _SHORTEST_TOKEN_SECONDS)}}
        path = f"{_collection(name, 'serviceaccounts')}/{HOLDER}/token"
        granted = self._api.create(path, asked)["status"]
        context = {"cluster": name, "user": name, "namespace": name}
        kubeconfig = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": name,
            "contexts": [{"name": name, "context": context}],
            "clusters": [{"name": name, "cluster": self.cluster_for_holders()}],
            "users": [{"name": name, "user": {"token": granted["token"]}}],
        }
        return Credential(
            type="kubeconfig",
            content=json.dumps(kubeconfig, indent=2) + "\n",
            # The server may grant less than was asked, or more.
            expires_at=datetime.fromisoformat(granted["expirationTimestamp"]).timestamp(),
        )


def _collection(namespace: str, kind: str) -> str:
    group = "/apis/rbac.authorization.k8s.io/v1" if kind == "rolebindings" else "/api/v1"
    return f"{group}/namespaces/{namespace}/{kind}"


def _instance(namespace: Json) -> Instance:
    metadata = namespace["metadata"]
    conditions = namespace.get("status", {}).get("conditions", ())
    obstacles = "; ".join(
        each.get("message", "") for each in conditions if each["status"] == "True"
    )
    return Instance(
        id=metadata["uid"],
        tags=metadata.get("labels", {}),
        state=State.DELETING if "deletionTimestamp" in metadata else State.RUNNING,
        error=DriverError(obstacles) if obstacles else None,
        connection=Connection(type=NAMESPACE, details={"namespace": metadata["name"]}),
    )
