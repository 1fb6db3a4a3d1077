"""The base class for listing a provider's hosts, so that Nodeyard can choose among them."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, final

from nodeyard.sdk.capability import Capability, cached_call, checked_listing
from nodeyard.sdk.errors import DriverError, Unsupported
from nodeyard.sdk.hosts import Host
from nodeyard.sdk.records import Instance, LaunchSpec, Listing

if TYPE_CHECKING:
    from nodeyard.sdk.driver import Driver


class HostInventory(Capability, ABC):
    """Reports hosts. The framework then chooses the host of each of the provider's nodes.

    `launch` must put the instance on `spec.host`, or raise `NoCapacity`. Each `Instance` gives the
    `name` of the host that it is really on, and Nodeyard counts its usage on that host.
    """

    max_age: ClassVar[float] = 60.0
    """How many seconds the result of `demand` is cached."""

    def __init__(self, driver: "Driver") -> None:
        super().__init__(driver)
        self.__demands = {
            label: cached_call(driver, partial(self.__read_demand, label), self.max_age)
            for label in driver.labels
        }

    def enabled(self) -> bool:
        """Say from the options alone whether to use the inventory, which may need admin rights."""
        return True

    @abstractmethod
    def list_hosts(self, listing: Listing) -> Iterable[Host]:
        """Return every host, including dead ones, or raise. Called after each listing.

        A host's `usage` must leave out `listing.ours`, which the framework counts itself. It must
        include `listing.foreign`, which also holds Nodeyard's leaked instances. If the provider
        cannot overcommit, report ratios of 1, or the ratios in the config will apply.
        """

    @abstractmethod
    def demand(self, label: str, options: Any) -> Mapping[str, Any]:
        """Return what one node of this label takes of its host.

        The form is that of a stack's `resources`: amounts by name, and a mapping for each plugin.
        """

    def migrate(self, spec: LaunchSpec, instance: Instance) -> None:
        """Start moving a running instance and its disk to `spec.host`. Called once for a move.

        Listings must show the instance as `moving` until the move has succeeded or failed.
        """
        raise Unsupported(f"provider {self.context.provider} cannot move a running instance")

    @final
    def hosts(self, listing: Listing) -> list[Host]:
        """Call `list_hosts` and validate its result."""
        by_name: dict[str, Host] = {}
        with self.driver.call():
            for host in checked_listing(self.list_hosts(listing), Host):
                if by_name.setdefault(host.name, host).id != host.id:
                    raise TypeError(f"list_hosts gave the name {host.name} to two hosts")
        return list(by_name.values())

    @final
    def demands(self) -> dict[str, Mapping[str, Any] | DriverError]:
        """Return each label's last known demand, or the error if it has never been read."""
        found: dict[str, Mapping[str, Any] | DriverError] = {}
        for label, cache in self.__demands.items():
            try:
                found[label] = cache.get()
            except DriverError as error:
                found[label] = error
        return found

    def __read_demand(self, label: str) -> Mapping[str, Any]:
        return dict(self.demand(label, self.driver.labels[label]))
