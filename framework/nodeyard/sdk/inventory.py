"""The hosts on which a provider runs instances, so that Nodeyard can choose among them."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, final

from nodeyard.sdk.cache import Cache
from nodeyard.sdk.capability import Capability, checked_listing
from nodeyard.sdk.errors import DriverError, Unsupported
from nodeyard.sdk.hosts import Host
from nodeyard.sdk.records import Instance, LaunchSpec, Listing

if TYPE_CHECKING:
    from nodeyard.sdk.driver import Driver


class HostInventory(Capability, ABC):
    """Reports hosts. The framework then chooses the host of each of the provider's nodes.

    `launch` must put the instance on `spec.host`, or raise `NoCapacity`. Each `Instance` gives the
    `name` of the host that it is really on, and the books follow that.
    """

    max_age: ClassVar[float] = 60.0
    """For how many seconds `demand` is kept before it is read again."""

    def __init__(self, driver: "Driver") -> None:
        super().__init__(driver)
        self.__demands = {label: self.__cached(label) for label in driver.labels}

    def enabled(self) -> bool:
        """Say, from the options alone, whether to use it. It may need rights that few have."""
        return True

    @abstractmethod
    def list_hosts(self, listing: Listing) -> Iterable[Host]:
        """Return every host, dead ones too, or raise. Called after each listing.

        A host's `usage` leaves out `listing.ours`, which the framework has on its own books. It
        counts `listing.foreign`, where instances of ours that have leaked are put too. A provider
        that cannot overcommit gives ratios of 1, or the config's would apply.
        """

    @abstractmethod
    def demand(self, label: str, options: Any) -> Mapping[str, Any]:
        """Return what one node of this label takes of its host, as a stack's `resources` would.

        That is amounts by name, and a mapping for each resource plugin that it asks something of.
        """

    def migrate(self, spec: LaunchSpec, instance: Instance) -> None:
        """Start moving a running instance, disk and all, to `spec.host`. Called once for a move.

        Until the move ends, well or not, listings must show the instance as `moving`.
        """
        raise Unsupported(f"provider {self.context.provider} cannot move a running instance")

    @final
    def hosts(self, listing: Listing) -> list[Host]:
        """List the hosts, and check the answer."""
        by_name: dict[str, Host] = {}
        with self.driver.call():
            for host in checked_listing(self.list_hosts(listing), Host):
                if by_name.setdefault(host.name, host).id != host.id:
                    raise TypeError(f"list_hosts gave the name {host.name} to two hosts")
        return list(by_name.values())

    @final
    def demands(self) -> dict[str, Mapping[str, Any] | DriverError]:
        """Return each label's last known demand, or why it has never been read."""
        found: dict[str, Mapping[str, Any] | DriverError] = {}
        for label, cache in self.__demands.items():
            try:
                found[label] = cache.get()
            except DriverError as error:
                found[label] = error
        return found

    def __cached(self, label: str) -> Cache[Mapping[str, Any]]:
        def load() -> Mapping[str, Any]:
            with self.driver.call():
                return dict(self.demand(label, self.driver.labels[label]))

        context = self.context
        return Cache(load, max_age=self.max_age, clock=context.clock, spawn=context.spawn)
