"""The project's quota in Nova, Neutron and Cinder."""

from collections.abc import Collection, Sequence

from nodeyard.sdk import (
    Amounts,
    DriverError,
    Listing,
    Owner,
    QuotaSupport,
    RateLimited,
    Resource,
    Variant,
    add,
)
from nodeyard_openstack import flavors
from nodeyard_openstack.base import OpenStackBase
from nodeyard_openstack.nova_limits import DEDICATED, SHARED, NovaLimits
from nodeyard_openstack.options import OpenStackLabel
from nodeyard_openstack.resources import Addresses, Ports, Volumes
from nodeyard_openstack.servers import flavor_cost


class OpenStackQuota(QuotaSupport):
    driver: OpenStackBase

    def __init__(self, driver: OpenStackBase) -> None:
        super().__init__(driver)
        self._nova = NovaLimits(driver.api, self.context)
        self._side_resources: dict[str, tuple[Amounts, list[Resource]]] = {}
        """The limits and resources of each kind of side resource, as `limits` last read them."""

    def limits(self) -> Amounts:
        limits = dict(self._nova.read())
        for kind in filter(self.driver.uses, self.driver.kinds):
            try:
                with self.context.deadline(self.context.remaining() / 3):
                    self._side_resources = self._side_resources | {
                        kind.name: (kind.limits(), kind.all())
                    }
            except RateLimited:
                raise
            except (DriverError, TimeoutError) as error:
                # Labels without this kind must still launch. The rest learn limits from refusals.
                self.context.log.debug("the quota for a %s cannot be read: %s", kind.name, error)
        for side, _ in self._side_resources.values():
            limits |= side
        return limits

    def cost(self, label: str, options: OpenStackLabel) -> Amounts:
        return self._cost(options, None)

    def variants(self, label: str, options: OpenStackLabel) -> Sequence[Variant]:
        if not (options.flavor and options.fallback_flavors):
            return ()
        names = (options.flavor, *options.fallback_flavors)
        return [Variant(name=name, cost=self._cost(options, name)) for name in names]

    def foreign_usage(self, listing: Listing) -> Amounts:
        def is_ours(resource: Resource) -> bool:
            owner, us = Owner.of(resource.tags), (listing.installation, self.context.provider)
            return owner is not None and (owner.installation, owner.provider) == us

        found = (each for _, resources in self._side_resources.values() for each in resources)
        others = (resource.cost for resource in found if not is_ours(resource))
        costs = (instance.cost for instance in listing.foreign)
        shared = sum(max(cost["cores"] - cost.get(DEDICATED, 0), 0) for cost in costs)
        return add(super().foreign_usage(listing), self._shared(shared), *others)

    @classmethod
    def resource_names(cls, labels: Collection[OpenStackLabel]) -> Collection[str]:
        return {"cores", DEDICATED, "memory"}.union(*map(_side_cost, labels))

    def _cost(self, options: OpenStackLabel, variant: str | None) -> Amounts:
        # Resolve the whole label, so that a missing image is reported before a lease needs it.
        flavor = self.driver.catalog.plan(options, variant=variant).flavor
        shared, _ = flavors.cpus(flavor)
        return add(flavor_cost(flavor), self._shared(shared), _side_cost(options))

    def _shared(self, cores: float) -> Amounts:
        """Count shared cores apart, so that a limit on `cores` in the config covers both kinds."""
        return {SHARED: cores} if cores and self._nova.are_unified else {}


def _side_cost(label: OpenStackLabel) -> Amounts:
    return add(Ports.cost(label), Addresses.cost(label), Volumes.cost(label))
