"""The project's quota in Nova, Neutron and Cinder."""

from collections.abc import Collection
from typing import TYPE_CHECKING

from nodeyard.sdk import (
    Amounts,
    DriverError,
    Listing,
    Owner,
    QuotaSupport,
    RateLimited,
    Resource,
    add,
)
from nodeyard_openstack.api import NOVA
from nodeyard_openstack.catalog import MIB
from nodeyard_openstack.options import OpenStackLabel
from nodeyard_openstack.resources import Addresses, Ports, Volumes
from nodeyard_openstack.servers import flavor_cost

if TYPE_CHECKING:
    from nodeyard_openstack.driver import OpenStackDriver


class OpenStackQuota(QuotaSupport):
    driver: "OpenStackDriver"

    def __init__(self, driver: "OpenStackDriver") -> None:
        super().__init__(driver)
        self._sides: dict[str, tuple[Amounts, list[Resource]]] = {}
        """Each kind's limits and the project's things. They are not read in every round."""

    def limits(self) -> Amounts:
        # Nova's own figures for floating IPs are always -1 and 0.
        nova = self.driver.api.call(NOVA, "GET", "/limits")["limits"]["absolute"]
        limits = {
            "instances": max(nova["maxTotalInstances"], -1),
            "cores": max(nova["maxTotalCores"], -1),
            "memory": max(nova["maxTotalRAMSize"] * MIB, -1),
        }
        for kind in filter(self.driver.uses, self.driver.kinds):
            try:
                with self.context.deadline(self.context.remaining() / 3):
                    self._sides = self._sides | {kind.name: (kind.limits(), kind.all())}
            except RateLimited:
                raise
            except (DriverError, TimeoutError) as error:
                # Labels that have no use for the kind must go on. For the rest, refusals tell.
                self.context.log.debug("the quota for a %s cannot be read: %s", kind.name, error)
        for side, _ in self._sides.values():
            limits |= side
        return limits

    def cost(self, label: str, options: OpenStackLabel) -> Amounts:
        # The whole plan, so that a missing image shows before a lease has to find out.
        flavor = self.driver.catalog.plan(options).flavor
        return add(flavor_cost(flavor), _side_cost(options))

    def foreign_usage(self, listing: Listing) -> Amounts:
        def is_ours(resource: Resource) -> bool:
            owner, us = Owner.of(resource.tags), (listing.installation, self.context.provider)
            return owner is not None and (owner.installation, owner.provider) == us

        found = (resource for _, resources in self._sides.values() for resource in resources)
        others = (resource.cost for resource in found if not is_ours(resource))
        return add(super().foreign_usage(listing), *others)

    @classmethod
    def resource_names(cls, labels: Collection[OpenStackLabel]) -> Collection[str]:
        return {"cores", "memory"}.union(*map(_side_cost, labels))


def _side_cost(label: OpenStackLabel) -> Amounts:
    return add(Ports.cost(label), Addresses.cost(label), Volumes.cost(label))
