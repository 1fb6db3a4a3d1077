"""Nova's compute services, which say whether a host is up."""

from nodeyard_openstack.api import NOVA, Api, Record
from nodeyard_openstack.servers import HOST


def by_host(api: Api) -> dict[str, Record]:
    found = api.listing(NOVA, "/os-services", "services", binary="nova-compute")
    return {service["host"]: service for service in found}


def is_up(service: Record) -> bool:
    """One in a cell that is down has no state."""
    return service.get("state") == "up"


def down_under(api: Api, servers: list[Record]) -> set[str]:
    """Name the servers' hosts that are down. Only an admin is told."""
    statuses = {each.get(HOST): each.get("host_status") for each in servers}
    down = {host for host, status in statuses.items() if host and status in ("DOWN", "UNKNOWN")}
    if "MAINTENANCE" in statuses.values():  # which a disabled host has, dead or alive
        down |= {host for host, service in by_host(api).items() if not is_up(service)}
    return down
