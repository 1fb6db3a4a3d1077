"""The OpenStack lab as the tests see it: past the driver, with openstacksdk's plain HTTP."""

import json
from contextlib import ExitStack, contextmanager

import openstack
import yaml

from tests.support.processes import eventually

LABEL = {"flavor": "tiny", "image": "tiny", "networks": []}
EVERYTHING = {"networks": ["private"], "floating-ip": "public", "boot-volume": "1GiB"}
AS_ADMIN = {"cloud": "lab-admin", "inventory": True}

_KINDS = {
    "servers": ("compute", "/servers/detail"),
    "floatingips": ("network", "/floatingips"),
    "ports": ("network", "/ports"),
    "volumes": ("block_storage", "/volumes/detail"),
}


def provider(lab, labels=None, options=None, **settings):
    """Return a provider's section of a config. Each label adds to the cheapest one."""
    cloud = {"cloud": "lab", "clouds-file": str(lab.directory / "clouds.yaml"), "listing-lag": "2s"}
    return {
        "driver": "openstack",
        "ready-check": "none",
        "poll-interval": "0.3s",
        "options": cloud | (options or {}),
        "labels": {name: LABEL | label for name, label in (labels or {"small": {}}).items()},
    } | {key.replace("_", "-"): value for key, value in settings.items()}


def clouds_with(lab, tmp_path, auth=None, **changes):
    """Write a changed copy of the lab's clouds.yaml, and return the option that names it."""
    clouds = yaml.safe_load((lab.directory / "clouds.yaml").read_text())
    clouds["clouds"]["lab"] |= changes
    clouds["clouds"]["lab"]["auth"] |= auth or {}
    clouds["cache"] = {
        "class": "dogpile.cache.memory",
        "expiration": {"compute.servers.detail": 99},
    }
    (tmp_path / "clouds.yaml").write_text(json.dumps(clouds))
    return {"clouds-file": str(tmp_path / "clouds.yaml")}


def console_with(*keys):
    """Return a stand-in for the end of a console log, as cloud-init writes it."""
    block = ["-----BEGIN SSH HOST KEY KEYS-----", *keys, "-----END SSH HOST KEY KEYS-----"]
    return "\n".join([*(block if keys else []), "Cloud-init v. 22.4.2 finished at noon."])


class Project:
    def __init__(self, lab, cloud):
        files = [str(lab.directory / "clouds.yaml")]
        config = openstack.config.OpenStackConfig(config_files=files, load_envvars=False)
        self._connection = openstack.connection.Connection(config=config.get_one(cloud))
        self.id = self._connection.current_project_id
        self.undoing = ExitStack()
        """What to undo after the test."""

    def close(self):
        self._connection.close()
        self._connection.session.session.close()

    def service(self, name):
        return getattr(self._connection, name)

    def call(self, service, method, path, body=None, *, may_fail=False, **how):
        version = {"microversion": "2.69"} if service == "compute" else {}
        reply = self.service(service).request(path, method, json=body, **version | how)
        assert reply.ok or may_fail, reply.text
        return reply.json() if reply.ok and reply.content else None

    def make(self, service, kind, path=None, **fields):
        """Make something that goes after the test."""
        path = path or f"/{kind.replace('_', '-')}s"
        made = self.call(service, "POST", path, {kind: fields})[kind]
        address = f"{path}/{made.get('id') or made['name']}"
        self.undoing.callback(self.call, service, "DELETE", address, may_fail=True)
        return made

    def network(self, name, cidr, **subnet):
        network = self.make("network", "network", name=name)
        version = 6 if ":" in cidr else 4
        fields = {"cidr": cidr, "ip_version": version, "enable_dhcp": False, **subnet}
        self.call(
            "network", "POST", "/subnets", {"subnet": {"network_id": network["id"], **fields}}
        )
        return network

    def server(self, name, flavor="f-tiny", **fields):
        (image,) = self.call("image", "GET", "/images?name=tiny")["images"]
        usual = {"flavorRef": flavor, "imageRef": image["id"], "networks": "none"}
        return self.make("compute", "server", name=name, **usual | fields)

    def flavor(self, name, specs=None, **fields):
        made = self.make(
            "compute", "flavor", name=name, **{"vcpus": 1, "ram": 512, "disk": 1} | fields
        )
        if specs:
            self.call(
                "compute", "POST", f"/flavors/{made['id']}/os-extra_specs", {"extra_specs": specs}
            )
        return made

    def image(self, name, file, **fields):
        """Upload a qcow2 file."""
        fields |= {"name": name, "disk_format": "qcow2", "container_format": "bare"}
        made = self.call("image", "POST", "/images", fields)["id"]
        self.undoing.callback(self.call, "image", "DELETE", f"/images/{made}")
        with file.open("rb") as data:
            binary = {"Content-Type": "application/octet-stream"}
            self.call("image", "PUT", f"/images/{made}/file", data=data, headers=binary)
        return made

    def all(self, kind):
        service, path = _KINDS[kind]
        found, marker = [], {}
        while True:
            page = self.call(service, "GET", path, params=marker, may_fail=bool(marker))
            if page is None:
                return self.all(kind)
            found += page[kind]
            if not any(link["rel"] == "next" for link in page.get(f"{kind}_links", ())):
                return found
            marker = {"marker": found[-1]["id"]}

    def groups(self):
        """Return the server groups. Nova pages them by position."""
        found = []
        while page := self.call("compute", "GET", f"/os-server-groups?offset={len(found)}")[
            "server_groups"
        ]:
            found += page
        return found

    def things(self):
        """Return the ids of all that a node could leave behind."""
        return {kind: {each["id"] for each in self.all(kind)} for kind in _KINDS}

    def clear(self):
        """Remove what a failed test has left. The router's ports stay."""

        def is_clear(kind):
            service, path = _KINDS[kind]
            left = [
                each for each in self.all(kind) if "network:" not in each.get("device_owner", "")
            ]
            for each in left:
                address = f"{path.removesuffix('/detail')}/{each['id']}"
                self.call(service, "DELETE", address, may_fail=True)
            return not left

        for kind in _KINDS:
            eventually(lambda kind=kind: is_clear(kind))
        for group in self.groups():
            self.call("compute", "DELETE", f"/os-server-groups/{group['id']}")


@contextmanager
def quota(admin, project, service, **limits):
    """Set some of the project's quota for a while."""
    path, key = (
        (f"/quotas/{project.id}", "quota")
        if service == "network"
        else (f"/os-quota-sets/{project.id}", "quota_set")
    )
    before = admin.call(service, "GET", path)[key]
    admin.call(service, "PUT", path, {key: limits})
    try:
        yield
    finally:
        admin.call(service, "PUT", path, {key: {name: before[name] for name in limits}})
