"""Lists, cordons, drains and deletes the Nodes of a Kubernetes cluster."""

import threading
from collections.abc import Iterable, Sequence
from operator import itemgetter

from nodeyard.sdk import DriverError, Host, NotFound, Rejected, ScaleManager, Workload
from nodeyard_kubernetes.api import Json
from nodeyard_kubernetes.base import KubernetesBase
from nodeyard_kubernetes.errors import Conflict, NamespaceEnding, OverBudget
from nodeyard_kubernetes.hosts import NODES, Nodes
from nodeyard_kubernetes.workloads import PODS, UNFINISHED, PodWorkload, WorkloadListing

# The server reports this as a plain 500, so only the message identifies it.
_SEVERAL_BUDGETS = "more than one PodDisruptionBudget"


class KubernetesScaler(ScaleManager):
    driver: KubernetesBase

    def __init__(self, driver: KubernetesBase) -> None:
        super().__init__(driver)
        self._survey = threading.local()

    def list_hosts(self) -> Iterable[Host]:
        nodes = self._survey.nodes = Nodes.listed(self.driver.api)
        return [node.host for node in nodes.by_name.values()]

    def list_workloads(self) -> Iterable[Workload]:
        # Reuse the Nodes from `list_hosts`. Pods give only their Node's name, so a Node that
        # registered again between two listings would seem empty under the id that the caller has.
        nodes = vars(self._survey).pop("nodes", None) or Nodes.listed(self.driver.api)
        return WorkloadListing(self.driver.api, nodes).take()

    def set_cordon(self, host: Host, closed: bool) -> None:
        operations: list[Json] = [
            {"op": "test", "path": "/metadata/uid", "value": host.id},
            {"op": "add", "path": "/spec/unschedulable", "value": closed},
        ]
        try:
            self.driver.api.patch(f"{NODES}/{host.name}", operations)
        except Rejected:
            self._require(host)  # the error does not say whether the UID test failed
            raise

    def drain(self, host: Host, workloads: Sequence[Workload]) -> None:
        self._require(host)
        wanted = {each.uid if isinstance(each, PodWorkload) else each.id for each in workloads}
        # Evict only pods that are still there. The server charges the disruption budget of
        # whichever pod has the name before it checks the UID.
        present = self.driver.api.items(
            PODS, itemgetter("metadata"), fieldSelector=f"spec.nodeName={host.name},{UNFINISHED}"
        )
        evicted, refusals = False, []
        for pod in present:
            names = {pod["uid"], f"{pod['namespace']}/{pod['name']}"}
            if wanted & names and "deletionTimestamp" not in pod:
                try:
                    evicted |= self._evict(pod)
                except Rejected as refusal:
                    refusals.append(refusal)
        if refusals:
            # After an eviction, do not raise a `Refusal`, which would mean that nothing was done.
            raise DriverError(str(refusals[0])) if evicted else refusals[0]

    def forget(self, host: Host) -> None:
        try:
            self.driver.api.delete(f"{NODES}/{host.name}", {"preconditions": {"uid": host.id}})
        except Conflict:
            raise _replaced(host) from None

    def _require(self, host: Host) -> None:
        if self.driver.api.get(f"{NODES}/{host.name}")["metadata"]["uid"] != host.id:
            raise _replaced(host) from None

    def _evict(self, pod: Json) -> bool:
        """Try to evict a pod, and say whether it worked. Raises Rejected if waiting cannot help."""
        namespace, name = pod["namespace"], pod["name"]
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": name},
            "deleteOptions": {"preconditions": {"uid": pod["uid"]}},
        }
        try:
            self.driver.api.create(f"/api/v1/namespaces/{namespace}/pods/{name}/eviction", eviction)
        except (OverBudget, NotFound, Conflict, NamespaceEnding):
            return False
        except Rejected as error:
            raise Rejected(f"{namespace}/{name} cannot be evicted: {error}") from None
        except DriverError as error:
            if _SEVERAL_BUDGETS not in str(error):
                raise
            raise Rejected(
                f"{namespace}/{name} has several disruption budgets, and Kubernetes evicts no "
                "such pod; change their selectors so that only one covers it"
            ) from None
        return True


def _replaced(host: Host) -> NotFound:
    return NotFound(f"the name {host.name} now belongs to another Node")
