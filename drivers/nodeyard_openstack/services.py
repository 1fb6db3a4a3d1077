"""Nova's compute services, which say whether a host is up."""

from nodeyard_openstack.api import NOVA, Api, Record
from nodeyard_openstack.servers import HOST


def by_host(api: Api) -> dict[str, Record]:
    found = api.listing(NOVA, "/os-services", "services", binary="nova-compute")
    return {service["host"]: service for service in found}


def is_up(service: Record) -> bool:
    """Say whether a compute service is up. A service in a cell that is down has no state."""
    return service.get("state") == "up"


def down_hosts(api: Api, servers: list[Record]) -> set[str]:
    """Return the hosts of these servers that are down. Nova shows this only to an admin."""
    statuses = {each.get(HOST): each.get("host_status") for each in servers}
    down = {host for host, status in statuses.items() if host and status in ("DOWN", "UNKNOWN")}
    if "MAINTENANCE" in statuses.values():  # a disabled host has this status, even when down
        down |= {host for host, service in by_host(api).items() if not is_up(service)}
    return down
