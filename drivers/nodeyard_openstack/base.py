"""The connections and state that the OpenStack driver's capabilities share."""

from collections.abc import Mapping

from nodeyard.sdk import Context, Driver
from nodeyard_openstack.api import Api
from nodeyard_openstack.catalog import Catalog
from nodeyard_openstack.groups import Groups
from nodeyard_openstack.missing_servers import MissingServers
from nodeyard_openstack.options import OpenStackLabel, OpenStackOptions
from nodeyard_openstack.placement import Claims
from nodeyard_openstack.resources import Addresses, Ports, ResourceKind, Volumes


class OpenStackBase(Driver):
    options: OpenStackOptions

    def __init__(
        self, options: OpenStackOptions, labels: Mapping[str, OpenStackLabel], context: Context
    ) -> None:
        super().__init__(options, labels, context)
        self.listing_lag = options.listing_lag
        self.api = Api(options, context)
        self.catalog = Catalog(self.api, context)
        self.ports, self.addresses = Ports(self.api), Addresses(self.api)
        self.volumes = Volumes(self.api)
        self.groups = Groups(self.api, context, options.listing_lag)
        self.kinds = (self.ports, self.addresses, self.volumes, self.groups)
        self.claims = Claims(context)
        self.missing = MissingServers(self.api, context.provider)

    def uses(self, kind: ResourceKind) -> bool:
        return any(map(kind.cost, self.labels.values()))
