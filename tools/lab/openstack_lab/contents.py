"""What the cloud holds once it is up. Every step is safe to repeat."""

from typing import Any

from openstack_lab.api import Api
from openstack_lab.lab import REGION, Lab
from openstack_lab.services.nova import ZONE_OF_HOST
from openstack_lab.supervisor import Supervisor

_CATALOG = (  # name, service type, path of the endpoint
    ("glance", "image", ""),
    ("placement", "placement", ""),
    ("neutron", "network", ""),
    ("nova", "compute", "/v2.1"),
    ("heat", "orchestration", "/v1/%(project_id)s"),
    ("cinder", "volumev3", "/v3/%(project_id)s"),
    ("swift", "object-store", "/v1/AUTH_%(project_id)s"),
)
_FLAVORS = (("tiny", 1, 512), ("small", 2, 2048), ("large", 8, 8192), ("nohost", 1, 512))


def add_identities(lab: Lab, supervisor: Supervisor) -> None:
    """Add the users, each with a project of its name, and the catalog."""
    admin = Api(lab, "admin")

    def ensure(kind: str, key: str = "name", **fields: str) -> str:
        return admin.ensure("keystone", f"/v3/{kind}s", kind, fields, key=key)

    for name, roles in (("service", ["admin", "service"]), ("demo", ["member"])):
        project = ensure("project", name=name)
        user = ensure("user", name=name, password=lab.passwords[name])
        for role in roles:
            path = f"/v3/projects/{project}/users/{user}/roles/{ensure('role', name=role)}"
            admin.call("keystone", "PUT", path)
    for name, kind, path in _CATALOG:
        if name in lab.settings.services:
            ensure(
                "endpoint",
                key="url",
                url=lab.url(name) + path,
                interface="public",
                region_id=REGION,
                service_id=ensure("service", name=name, type=kind),
            )


def add_networks(lab: Lab, supervisor: Supervisor) -> None:
    admin, demo = Api(lab, "admin"), Api(lab, "demo")
    # Loopback ranges: whatever connects to a server's address stays on this machine.
    public, _ = _ensure_network(admin, "public", "127.20.0.0/22", {"router:external": True})
    _, subnet = _ensure_network(demo, "private", "127.10.0.0/20", {})
    fields = {"name": "router", "external_gateway_info": {"network_id": public}}
    router = demo.ensure("neutron", "/v2.0/routers", "router", fields)
    joined = {"device_id": router, "fixed_ips": f"subnet_id={subnet}"}
    if not any(demo.listing("neutron", "/v2.0/ports", "ports", **joined)):
        path = f"/v2.0/routers/{router}/add_router_interface"
        demo.call("neutron", "PUT", path, {"subnet_id": subnet})
    quota = {"floatingip": 5, "port": 50}
    admin.call("neutron", "PUT", f"/v2.0/quotas/{demo.project}", {"quota": quota})


def add_image(lab: Lab, supervisor: Supervisor) -> None:
    admin = Api(lab, "admin")
    fields = {
        "name": "tiny",
        "disk_format": "raw",
        "container_format": "bare",
        "visibility": "public",
    }
    image = find_image(admin) or admin.call("glance", "POST", "/v2/images", fields)
    if image["status"] == "queued":
        admin.call("glance", "PUT", f"/v2/images/{image['id']}/file", bytes(65536))


def find_image(admin: Api) -> Any:
    """Return the lab's own image, if it is there: others may have the same name."""
    filters = {"name": "tiny", "owner": admin.project, "visibility": "public", "sort_dir": "asc"}
    return next(admin.listing("glance", "/v2/images", "images", **filters), None)


def add_flavors_and_quotas(lab: Lab, supervisor: Supervisor) -> None:
    admin, demo = Api(lab, "admin"), Api(lab, "demo")
    for name, cores, memory in _FLAVORS:
        fields = {"id": f"f-{name}", "name": name, "vcpus": cores, "ram": memory, "disk": 1}
        admin.ensure("nova", "/v2.1/flavors", "flavor", fields)
    guest = {"id": "f-guest", "name": "guest", "vcpus": 1, "ram": 768, "disk": 4}
    admin.ensure("nova", "/v2.1/flavors", "flavor", guest)
    in_qemu = {"lab:hypervisor": "qemu"}
    admin.call("nova", "POST", "/v2.1/flavors/f-guest/os-extra_specs", {"extra_specs": in_qemu})
    impossible = {"trait:HW_GPU_API_VULKAN": "required"}  # No hypervisor has this trait.
    admin.call("nova", "POST", "/v2.1/flavors/f-nohost/os-extra_specs", {"extra_specs": impossible})
    for project, quota in (
        # Forced, because the project may already use more.
        (demo.project, {"instances": 10, "cores": 20, "ram": 20480, "force": True}),
        (admin.project, {"instances": -1, "cores": -1, "ram": -1}),
    ):
        admin.call("nova", "PUT", f"/v2.1/os-quota-sets/{project}", {"quota_set": quota})


def add_zones(lab: Lab, supervisor: Supervisor) -> None:
    admin = Api(lab, "admin")

    def hosts_are_known() -> bool:
        found = admin.listing("nova", "/v2.1/os-hypervisors", "hypervisors")
        return {host["hypervisor_hostname"] for host in found} >= ZONE_OF_HOST.keys()

    def hosts_report() -> bool:
        """After a long stop, hosts are known but count as down. One forced down stays so."""
        found = admin.listing("nova", "/v2.1/os-services", "services", binary="nova-compute")
        return all(service["state"] == "up" or service["forced_down"] for service in found)

    def hosts_have_inventory() -> bool:
        found = admin.listing("placement", "/resource_providers", "resource_providers")
        return {provider["name"] for provider in found} >= ZONE_OF_HOST.keys()

    supervisor.wait("the hypervisors", hosts_are_known, log="compute1")
    supervisor.wait("the hypervisors' reports", hosts_report, log="compute1")
    supervisor.wait("the hypervisors' inventory", hosts_have_inventory, log="compute1")
    for host, zone in ZONE_OF_HOST.items():
        fields = {"name": zone, "availability_zone": zone}
        aggregate = admin.ensure("nova", "/v2.1/os-aggregates", "aggregate", fields)
        path = f"/v2.1/os-aggregates/{aggregate}"
        if host not in admin.call("nova", "GET", path)["aggregate"]["hosts"]:
            admin.call("nova", "POST", f"{path}/action", {"add_host": {"host": host}})


def _ensure_network(api: Api, name: str, cidr: str, options: dict[str, bool]) -> tuple[str, str]:
    """Return the ids of the network and of its subnet."""
    network = api.ensure("neutron", "/v2.0/networks", "network", {"name": name, **options})
    fields = {
        "name": name,
        "network_id": network,
        "cidr": cidr,
        "ip_version": 4,
        "enable_dhcp": False,
    }
    return network, api.ensure("neutron", "/v2.0/subnets", "subnet", fields)
