"""The driver for Kubernetes. An instance is a pod or a namespace, and its id is the UID."""

from collections.abc import Iterable, Mapping, Sequence

from nodeyard.sdk import (
    Command,
    Connection,
    Credential,
    Instance,
    LaunchSpec,
    NodeDeleter,
    NodeLauncher,
    NotFound,
    Notice,
    Process,
    State,
    Unsupported,
    WindowSize,
)
from nodeyard_kubernetes import workdir
from nodeyard_kubernetes.base import KubernetesBase
from nodeyard_kubernetes.errors import Conflict, Forbidden
from nodeyard_kubernetes.inventory import KubernetesInventory
from nodeyard_kubernetes.namespaces import NAMESPACE
from nodeyard_kubernetes.options import KubernetesLabel, KubernetesOptions
from nodeyard_kubernetes.pods import POD
from nodeyard_kubernetes.quota import KubernetesQuota
from nodeyard_kubernetes.scaler import KubernetesScaler

_NO_COMMANDS = "a namespace runs no commands; use its credential"


class KubernetesLauncher(NodeLauncher):
    driver: KubernetesBase
    _may_list_namespaces = True

    def launch(self, spec: LaunchSpec) -> Instance:
        maker = self.driver.pods if spec.options.kind == "pod" else self.driver.namespaces
        return maker.create(spec)

    def list_instances(self) -> Iterable[Instance]:
        pods = self.driver.pods.instances() if self.driver.options.namespace else []
        return pods + self._namespaces()

    def list_notices(self) -> Iterable[Notice]:
        return self.driver.pods.notices

    def finish(self, spec: LaunchSpec, instance: Instance) -> bool:
        if instance.connection and instance.connection.type == NAMESPACE:
            if spec.options.kind != "namespace":
                raise Unsupported(f"the label {spec.label} no longer makes namespaces")
            return self.driver.namespaces.provision(spec)
        return True

    probe_before_lease = False  # the probe reads only the listing

    def probe(self, instance: Instance) -> bool:
        return instance.state is State.RUNNING and instance.error is None

    def execute(self, instance: Instance, command: Command) -> Process:
        return self._start(instance, command, None)

    def open_terminal(self, instance: Instance, command: Command, size: WindowSize) -> Process:
        return self._start(instance, command, size)

    def connect(self, instance: Instance, port: int) -> Process:
        from nodeyard_kubernetes.channel import open_port
        from nodeyard_kubernetes.port_forward import PortForward

        path = self.driver.pods.path(_connection(instance, POD, "a namespace has no ports"))
        with self.driver.api.throttled_session() as session:
            return PortForward(open_port(session, path, port, self.context.remaining()), port)

    def spool_directories(self, instance: Instance) -> Sequence[str]:
        return workdir.spool_directories(_connection(instance, POD, _NO_COMMANDS))

    def _start(self, instance: Instance, command: Command, size: WindowSize | None) -> Process:
        from nodeyard_kubernetes.command import PodProcess

        pod = _connection(instance, POD, _NO_COMMANDS)
        path, directories = self.driver.pods.path(pod), workdir.candidates(pod)
        return PodProcess(self.driver.api, self.context, path, command, directories, size)

    def console(self, instance: Instance) -> str:
        return self.driver.pods.log(_connection(instance, POD, "a namespace has no console log"))

    def credential(self, instance: Instance, lifetime: float) -> Credential:
        namespace = _connection(instance, NAMESPACE, "a pod has no credential; run commands on it")
        return self.driver.namespaces.credential(namespace, lifetime)

    def _namespaces(self) -> list[Instance]:
        """List namespace nodes even if no label makes them, as a removed label may have some."""
        if "namespace" in self.driver.kinds:
            return self.driver.namespaces.instances()
        if not self._may_list_namespaces:
            return []
        try:
            return self.driver.namespaces.instances(self.context.provider)
        except Forbidden:
            self._may_list_namespaces = False
            return []


def _connection(instance: Instance, kind: str, otherwise: str) -> Connection:
    if instance.connection is None or instance.connection.type != kind:
        raise Unsupported(otherwise)
    return instance.connection


class KubernetesDeleter(NodeDeleter):
    driver: KubernetesBase

    def delete(self, instance: Instance) -> None:
        connection = instance.connection
        assert connection, "every listed instance has one"
        maker = self.driver.pods if connection.type == POD else self.driver.namespaces
        try:
            maker.delete(connection, instance.id)
        except Conflict as error:
            raise NotFound(f"its name now belongs to another object: {error}") from None


class KubernetesDriver(KubernetesBase):
    """Pods, or whole namespaces, of a Kubernetes cluster."""

    api_version = 1
    provider_options = KubernetesOptions
    label_options = KubernetesLabel
    launcher = KubernetesLauncher
    deleter = KubernetesDeleter
    quota = KubernetesQuota
    scaler = KubernetesScaler
    inventory = KubernetesInventory
    # Listings are consistent. The lag allows for a request that arrives after its time-out.
    listing_lag = 3.0
    poll_interval = 0.5
    idle_poll_interval = 10.0

    @classmethod
    def check_options(
        cls, options: KubernetesOptions, labels: Mapping[str, KubernetesLabel]
    ) -> None:
        # The kubeconfig's namespace is no default, because a change to it would leak the pods.
        if not options.namespace and any(label.kind == "pod" for label in labels.values()):
            raise ValueError("the key 'namespace' is missing; it says where the pods go")
        for name, label in labels.items() if options.inventory else ():
            if label.kind == "namespace":
                raise ValueError(
                    f"with `inventory`, every node is given a host, but the label {name} makes "
                    "namespaces, which have none; move it to a provider of its own"
                )
            if "nodeName" in label.pod_spec:
                raise ValueError(
                    f"with `inventory`, Nodeyard chooses hosts, so the label {name} cannot set "
                    "`nodeName`; use `node-selector`"
                )

    def location(self) -> str:
        options = self.options
        parts = {
            "kubeconfig": options.kubeconfig,
            "context": options.context,
            "server": options.server,
            "namespace": options.namespace,
        }
        return ", ".join(f"{name} {value}" for name, value in parts.items() if value)

    def identity(self) -> str:
        return self.api.session().login.server

    def alarms(self) -> Iterable[str]:
        yield from self.pods.dead_hosts
        if not self.options.context and (choice := self.api.session().choice).has_other_clusters:
            yield (
                "the kubeconfig has several clusters, so a change of its current context would "
                f"stop the provider at the next start; set `context: {choice.context}`"
            )

    def close(self) -> None:
        self.api.close()
