"""Reads a provider's hosts, and what each label needs of a host, from its `HostInventory`."""

from collections.abc import Collection
from dataclasses import replace

from nodeyard.engine.state.calls import Inventory, SeenHost
from nodeyard.placement import problem, resources
from nodeyard.placement.errors import Malformed
from nodeyard.runtime.drivers.sanitizer import Sanitizer, is_name
from nodeyard.sdk import DriverError, Host, HostInventory, Listing, Owner


def read_inventory(
    inventory: HostInventory, listing: Listing, orphans: Collection[str], sanitizer: Sanitizer
) -> Inventory | DriverError:
    """Read the hosts. Instances of `orphans` have no booking, so they count as foreign usage."""
    if orphans:
        orphaned = {
            each.id: each
            for each in listing.ours
            if (owner := Owner.of(each.tags)) and owner.node in orphans
        }
        ours = tuple(each for each in listing.ours if each.id not in orphaned)
        listing = replace(listing, ours=ours, foreign=(*listing.foreign, *orphaned.values()))
    try:
        hosts = [SeenHost(host, as_read(host)) for host in inventory.hosts(listing)]
    except DriverError as error:
        return sanitizer.error(error)
    found = Inventory(hosts=hosts)
    for label, demand in inventory.demands().items():
        try:
            if isinstance(demand, DriverError):
                raise demand
            found.demands[label], found.labels[label] = resources.read_demand(demand), demand
        except (DriverError, Malformed) as error:
            found.unknown[label] = sanitizer.text(str(error))
    return found


def as_read(host: Host) -> problem.Host:
    """Return a driver's host as placement sees it."""
    if not is_name(host.name):
        raise DriverError(f"{host.name!r} cannot be the name of a host")
    try:
        supply = resources.read_supply(host.capacity, host.usage, host.resources)
    except Malformed as error:
        raise DriverError(f"host {host.name} has invalid resource data: {error}") from None
    return problem.Host(
        name=host.name,
        rack=host.rack,
        zone=host.zone,
        capacity=supply.capacity,
        usage=supply.usage,
        pools=supply.pools,
        overcommit=host.overcommit,
        attributes=host.attributes,
        strangers=any(supply.usage.values()),
    )
