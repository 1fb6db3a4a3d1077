"""Carrying out the engine's calls on a `HostInventory`."""

from collections.abc import Collection
from dataclasses import replace

from nodeyard.engine.calls import Inventory, SeenHost
from nodeyard.placement import problem, resources
from nodeyard.placement.errors import Malformed
from nodeyard.runtime.presenting import Presenter, is_name
from nodeyard.sdk import DriverError, Host, HostInventory, Listing, Owner


def take_inventory(
    inventory: HostInventory, listing: Listing, leftovers: Collection[str], present: Presenter
) -> Inventory | DriverError:
    """`leftovers` are the node ids that have no record, and so no booking."""
    if leftovers:
        loose = {
            each.id: each
            for each in listing.ours
            if (owner := Owner.of(each.tags)) and owner.node in leftovers
        }
        ours = tuple(each for each in listing.ours if each.id not in loose)
        listing = replace(listing, ours=ours, foreign=(*listing.foreign, *loose.values()))
    try:
        found = Inventory(
            hosts=[SeenHost(host, as_read(host)) for host in inventory.hosts(listing)]
        )
    except DriverError as error:
        return present.error(error)
    for label, demand in inventory.demands().items():
        try:
            if isinstance(demand, DriverError):
                raise demand
            found.demands[label], found.labels[label] = resources.read_demand(demand), demand
        except (DriverError, Malformed) as error:
            found.unknown[label] = present.text(str(error))
    return found


def as_read(host: Host) -> problem.Host:
    """Return a driver's host as placement sees it."""
    if not is_name(host.name):
        raise DriverError(f"{host.name!r} cannot be the name of a host")
    try:
        supply = resources.read_supply(host.capacity, host.usage, host.resources)
    except Malformed as error:
        raise DriverError(f"host {host.name} is not well described: {error}") from None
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
