"""The connections and state that the Kubernetes driver's capabilities share."""

from collections.abc import Mapping

from nodeyard.sdk import Context, Driver
from nodeyard_kubernetes.api import Api
from nodeyard_kubernetes.namespaces import Namespaces
from nodeyard_kubernetes.options import KubernetesLabel, KubernetesOptions
from nodeyard_kubernetes.pods import Pods


class KubernetesBase(Driver):
    options: KubernetesOptions

    def __init__(
        self, options: KubernetesOptions, labels: Mapping[str, KubernetesLabel], context: Context
    ) -> None:
        super().__init__(options, labels, context)
        self.kinds = {label.kind for label in labels.values()}
        self.api = Api(options, context)
        self.pods = Pods(self.api, options.namespace)
        self.namespaces = Namespaces(self.api, options.holder_proxy_url)
