"""Nodes that are pods of the provider's namespace."""

import functools
from collections.abc import Callable, Collection, Mapping

from nodeyard.sdk import (
    Connection,
    DriverError,
    Instance,
    LaunchSpec,
    NotFound,
    Notice,
    Owner,
    QuotaExceeded,
    RateLimited,
    Rejected,
    State,
)
from nodeyard_kubernetes import manifests, workdir
from nodeyard_kubernetes.api import Api, Json
from nodeyard_kubernetes.errors import Conflict
from nodeyard_kubernetes.footprint import Footprint
from nodeyard_kubernetes.health import disruption, pod_state
from nodeyard_kubernetes.options import CONTAINER

POD = "kubernetes-pod"
"""The type of a pod's connection."""

_LOG_LINES = 2000
_LOG_BYTES = 1 << 20


class Pods:
    def __init__(self, api: Api, namespace: str | None) -> None:
        self._api = api
        self._path = f"/api/v1/namespaces/{namespace}/pods"
        self.footprints: Mapping[str, Footprint] = {}
        """The resource footprint of each pod in the last listing, by id."""
        self.dead_hosts: list[str] = []
        """An alarm for each unreachable host that had a Nodeyard pod in the last listing."""
        self.notices: list[Notice] = []
        """A notice for each pod in the last listing that the cluster is taking back."""
        self.unreachable_hosts: Collection[str] = ()
        """The names of the hosts that the inventory last found unreachable."""

    def create(self, spec: LaunchSpec) -> Instance:
        try:
            pod = self._create(manifests.pod(spec))
        except Conflict as error:
            # Concurrent creations conflicted while updating the same ResourceQuota.
            raise RateLimited(str(error), retry_after=1, this_kind_only=True) from None
        return self._instance(pod, Footprint.of(pod), lambda host: None)

    def dry_run(self, spec: LaunchSpec) -> Json | None:
        """Return the pod as admission would change it, or None if quota prevents a dry run."""
        try:
            return self._create(manifests.pod(spec), dryRun="All")
        except (QuotaExceeded, Conflict):
            return None

    def instances(self) -> list[Instance]:
        host_problem, footprints = functools.cache(self._host_problem), {}

        notices = []

        def convert(pod: Json) -> Instance:
            if reason := disruption(pod):
                notices.append(Notice(instance_id=pod["metadata"]["uid"], reason=reason))
            footprint = footprints[pod["metadata"]["uid"]] = Footprint.of(pod)
            is_a_node = Owner.of(pod["metadata"].get("labels", {}))
            return self._instance(pod, footprint, host_problem if is_a_node else lambda host: None)

        instances = self._api.items(self._path, convert)
        self.footprints, self.notices = footprints, notices
        self.dead_hosts = sorted(
            {str(each.error) for each in instances if each.state is State.UNKNOWN}
        )
        return instances

    def path(self, connection: Connection) -> str:
        return f"{self._path}/{connection.details['pod']}"

    def delete(self, connection: Connection, uid: str) -> None:
        # Never force the delete, which would drop the record of a pod that may still be running.
        self._api.delete(self.path(connection), {"preconditions": {"uid": uid}})

    def log(self, connection: Connection) -> str:
        query = {"container": CONTAINER, "tailLines": _LOG_LINES}
        content = self._api.request("GET", f"{self.path(connection)}/log", None, query)
        return content[-_LOG_BYTES:].decode(errors="replace")

    def _create(self, manifest: Json, **query: object) -> Json:
        try:
            return self._api.create(self._path, manifest, **query)
        except NotFound as error:
            raise Rejected(str(error)) from None

    def _instance(
        self, pod: Json, footprint: Footprint, host_problem: Callable[[str], str | None]
    ) -> Instance:
        metadata = pod["metadata"]
        state, error = pod_state(pod, host_problem, self.unreachable_hosts)
        details = {
            "namespace": metadata["namespace"],
            "pod": metadata["name"],
            "container": CONTAINER,
            **workdir.details(pod["spec"]),
        }
        return Instance(
            id=metadata["uid"],
            tags=metadata.get("labels", {}),
            state=state,
            error=error,
            host=pod["spec"].get("nodeName"),
            cost=footprint.requests,
            connection=Connection(
                type=POD, address=pod.get("status", {}).get("podIP"), details=details
            ),
        )

    def _host_problem(self, host: str) -> str | None:
        try:
            conditions = self._api.get(f"/api/v1/nodes/{host}")["status"].get("conditions", ())
        except DriverError:
            conditions = ()  # the right to read a Node is optional
        for condition in conditions:
            if condition["type"] == "Ready":
                return None if condition["status"] == "True" else str(condition.get("message"))
        return "its kubelet no longer reports on its pods"
