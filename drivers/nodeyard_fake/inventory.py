"""The fake cloud's hosts, as an administrator sees them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from nodeyard.sdk import Host, HostInventory, Instance, LaunchSpec, Listing, add
from nodeyard_fake.options import FakeHost, FakeLabel
from nodeyard_fake.scheduler import occupants, pools
from nodeyard_fake.storage import SERVER, Thing

if TYPE_CHECKING:
    from nodeyard_fake.driver import FakeDriver


class FakeInventory(HostInventory):
    driver: "FakeDriver"

    def enabled(self) -> bool:
        return self.driver.options.inventory and bool(self.driver.options.hosts)

    def list_hosts(self, listing: Listing) -> Iterable[Host]:
        cloud, foreign = self.driver.api(), {instance.id for instance in listing.foreign}
        hosts = cloud.list_hosts()
        others = [server for server in cloud.things(SERVER) if server.id in foreign]
        return [self._host(name, host, others) for name, host in hosts.items()]

    def demand(self, label: str, options: FakeLabel) -> Mapping[str, Any]:
        amounts = {"cores": options.cores, "memory": options.memory, **options.resources}
        return amounts | options.requests

    def migrate(self, spec: LaunchSpec, instance: Instance) -> None:
        self.driver.api().migrate(instance.id, spec.host or "", spec.allocation)

    def _host(self, name: str, host: FakeHost, others: Sequence[Thing]) -> Host:
        there = list(occupants(name, others))
        return Host(
            id=name,
            name=name,
            capacity=host.capacity,
            alive=not self.driver.cloud.is_dead(name),
            cordoned=host.cordoned,
            usage=add(host.usage, *(load for load, _ in there)),
            overcommit=host.overcommit,
            rack=host.rack,
            zone=host.zone,
            attributes=host.attributes,
            labels=host.labels,
            resources=pools(host, [given for _, given in there]),
        )
