"""Builds the request that creates a Nova server, and converts listed servers to instances."""

import base64
import ipaddress
from collections.abc import Collection, Sequence

from nodeyard.sdk import Amounts, Connection, DriverError, Instance, LaunchSpec, Owner, State
from nodeyard_openstack import errors, flavors, pins
from nodeyard_openstack.api import TASK_STATE, Record
from nodeyard_openstack.catalog import Plan
from nodeyard_openstack.flavors import MIB
from nodeyard_openstack.nova_limits import DEDICATED
from nodeyard_openstack.options import OWN_PREFIX, OpenStackLabel

FLOATING = "floating_ip"
HOST = "OS-EXT-SRV-ATTR:host"

# The login is stored on the server, since its label may change or be removed during a lease.
_SSH_PORT, _SSH_USER = f"{OWN_PREFIX}ssh-port", f"{OWN_PREFIX}ssh-user"
# Statuses that count as stopped. Temporary ones, such as REBOOT or MIGRATING, count as running.
_STOPPED = ("SHUTOFF", "PAUSED", "SUSPENDED", "SHELVED", "SHELVED_OFFLOADED", "RESCUE")


def request(
    spec: LaunchSpec, plan: Plan, ports: Sequence[str], volume: str | None, group: str | None
) -> Record:
    label: OpenStackLabel = spec.options
    login = {_SSH_PORT: str(label.ssh_port)} | ({_SSH_USER: label.user} if label.user else {})
    if label.host_key_checking:
        login |= pins.as_metadata(())
    server: Record = {
        "name": spec.name,
        "flavorRef": plan.flavor["id"],
        "metadata": {**label.metadata, **(login if label.networks != [] else {}), **spec.tags},
        "networks": [{"port": port} for port in ports] or "none",
        "host": spec.host,
        # A server that has asked for a zone can never migrate out of it.
        "availability_zone": None if spec.host else spec.zone,
        "key_name": label.key_pair,
        # Leave it out rather than send False, which cannot override the cloud's own setting.
        "config_drive": label.config_drive or None,
    }
    if label.networks is None:
        server["networks"] = "auto"
        server["security_groups"] = [{"name": group} for group in plan.security_groups] or None
    if label.user_data:
        server["user_data"] = base64.b64encode(label.user_data.get_secret_value()).decode()
    if volume:
        disk = {"uuid": volume, "source_type": "volume", "destination_type": "volume"}
        server["block_device_mapping_v2"] = [
            {**disk, "boot_index": 0, "delete_on_termination": True}
        ]
    else:
        server["imageRef"] = plan.image
    hints = {"os:scheduler_hints": {"group": group}} if group else {}
    return {"server": {key: value for key, value in server.items() if value is not None}, **hints}


def belongs_to(server: Record, provider: str) -> bool:
    owner = Owner.of(server.get("metadata") or {})
    return owner is not None and owner.provider == provider


def flavor_cost(flavor: Record) -> Amounts:
    cost = {"cores": flavor.get("vcpus", 0), "memory": flavor.get("ram", 0) * MIB}
    _, dedicated = flavors.cpus(flavor)
    return cost | {DEDICATED: dedicated} if dedicated else cost


def instance(server: Record, *, prefer_ipv6: bool, down: Collection[str] = ()) -> Instance:
    if "metadata" not in server:
        # Fail the listing, because a node's server would count as deleted without its tags.
        raise DriverError(f"a cell of the cloud is down, so server {server['id']} cannot be read")
    state, error = _condition(server)
    if server.get(HOST) in down and state in (State.STARTING, State.RUNNING, State.STOPPED):
        state, error = State.UNKNOWN, DriverError(f"host {server[HOST]} is down")
    networks = (server.get("addresses") or {}).values()
    return Instance(
        id=server["id"],
        tags=server["metadata"],
        state=state,
        error=error,
        connection=_connection(server, prefer_ipv6),
        host=server.get(HOST) or server.get("hostId") or None,
        addresses=tuple(address["addr"] for addresses in networks for address in addresses),
        cost=flavor_cost(server.get("flavor") or {}),
        moving=server["status"] == "MIGRATING" or server.get(TASK_STATE) == "migrating",
    )


def _condition(server: Record) -> tuple[State, DriverError | None]:
    status = server["status"]
    if server.get(TASK_STATE) in ("deleting", "soft-deleting") or "DELETED" in status:
        return State.DELETING, None
    if status == "BUILD":
        return State.STARTING, None
    if status == "ERROR":
        message = (server.get("fault") or {}).get("message") or "Nova gives no cause"
        return State.FAILED, errors.from_fault(message.strip())
    if status in _STOPPED:
        return State.STOPPED, DriverError(f"the server is {status}")
    return State.UNKNOWN if status == "UNKNOWN" else State.RUNNING, None


def _connection(server: Record, prefer_ipv6: bool) -> Connection | None:
    port = server["metadata"].get(_SSH_PORT, "")
    if not port.isdecimal():
        return None
    found: dict[str, str] = {}
    for addresses in (server.get("addresses") or {}).values():
        for address in addresses:
            if not ipaddress.ip_address(address["addr"]).is_link_local:
                floating = address.get("OS-EXT-IPS:type") == "floating"
                found.setdefault(
                    FLOATING if floating else f"ipv{address['version']}", address["addr"]
                )
    order = ("ipv6", FLOATING, "ipv4") if prefer_ipv6 else (FLOATING, "ipv4", "ipv6")
    return Connection(
        type="ssh",
        address=next((found[kind] for kind in order if kind in found), None),
        port=int(port),
        user=server["metadata"].get(_SSH_USER),
        host_keys=pins.keys_in(server["metadata"]),
        details=found,
    )
