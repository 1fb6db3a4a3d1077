"""The namespace's ResourceQuotas, as the provider's quota."""

from contextlib import suppress
from functools import partial

from nodeyard.sdk import Amounts, Listing, QuotaSupport, Rejected, add, lowest
from nodeyard_kubernetes import manifests
from nodeyard_kubernetes.base import KubernetesBase
from nodeyard_kubernetes.errors import Forbidden
from nodeyard_kubernetes.footprint import Footprint, Rule, charge
from nodeyard_kubernetes.options import KubernetesLabel


class KubernetesQuota(QuotaSupport):
    driver: KubernetesBase

    def __init__(self, driver: KubernetesBase) -> None:
        super().__init__(driver)
        self._rules: list[Rule] = []
        self._admitted: dict[str, Footprint] = {}

    def limits(self) -> Amounts:
        api, kinds = self.driver.api, self.driver.kinds
        if "pod" not in kinds:
            return {}
        path = f"/api/v1/namespaces/{self.driver.options.namespace}"
        # Read the namespace itself, because listing in a missing namespace gives no error.
        with suppress(Forbidden):
            if "deletionTimestamp" in api.get(path)["metadata"]:
                raise Rejected(f"the namespace {self.driver.options.namespace} is being deleted")
        self._rules = api.items(
            f"{path}/resourcequotas", partial(Rule.of, all_are_pods=kinds == {"pod"})
        )
        return lowest(*(rule.limits() for rule in self._rules))

    def cost(self, label: str, options: KubernetesLabel) -> Amounts:
        """Use a dry run, so the cost includes what admission adds, such as LimitRange defaults."""
        if options.kind == "namespace":
            self.driver.namespaces.check_role(options.role)
            self.driver.namespaces.cluster_for_holders()  # raises if no credential could work
            return options.requests()
        spec = manifests.dry_run_spec(label, options)
        if admitted := self.driver.pods.dry_run(spec):
            self._admitted[label] = Footprint.of(admitted)
        footprint = self._admitted.get(label) or Footprint.of(manifests.pod(spec))
        return {**footprint.requests, **charge(footprint, self._rules)}

    def foreign_usage(self, listing: Listing) -> Amounts:
        """Add up the listed pods. A quota's own `used` may not be from the same moment."""
        footprints, rules = self.driver.pods.footprints, self._rules
        foreign = (footprints.get(instance.id) for instance in listing.foreign)
        return add(*(charge(footprint, rules) for footprint in foreign if footprint))
