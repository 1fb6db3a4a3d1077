"""The driver for OpenStack. An instance is a Nova server."""

import dataclasses
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from nodeyard.sdk import (
    SSH,
    Cache,
    DriverError,
    Holder,
    Instance,
    LaunchSpec,
    NodeDeleter,
    NodeLauncher,
    NotFound,
    Owner,
    RateLimited,
    Refusal,
    Rejected,
    Resource,
)
from nodeyard_openstack import console, pins, servers, services
from nodeyard_openstack.api import CINDER, NOVA
from nodeyard_openstack.base import OpenStackBase
from nodeyard_openstack.catalog import HOST_VERSION, Plan
from nodeyard_openstack.errors import Forbidden
from nodeyard_openstack.faults import Faults
from nodeyard_openstack.groups import POLICIES, Groups
from nodeyard_openstack.host_keys import HostKeys
from nodeyard_openstack.images import OpenStackUploader
from nodeyard_openstack.inventory import OpenStackInventory
from nodeyard_openstack.options import OpenStackLabel, OpenStackOptions
from nodeyard_openstack.quota import OpenStackQuota
from nodeyard_openstack.resources import Addresses, Ports, ResourceKind, Volumes

_ZONES_SECONDS = 60.0
_UNUSED_KIND_SECONDS = 600.0
_UNUSED_KIND_TIMEOUT = 10.0


class OpenStackLauncher(NodeLauncher):
    driver: OpenStackBase
    group_types = tuple(POLICIES)

    def __init__(self, driver: OpenStackBase) -> None:
        super().__init__(driver)
        self.wants_holder = driver.options.tag_holders
        self._faults = Faults(driver.api, self.context)
        self._host_keys = HostKeys(driver.api, self.context)
        clock, spawn = self.context.clock, self.context.spawn
        self._zones = Cache(self._read_zones, max_age=_ZONES_SECONDS, clock=clock, spawn=spawn)

    def zones(self) -> Sequence[str]:
        configured = self.driver.options.zones
        return self._zones.get() if configured is None else configured

    def prepare(self, spec: LaunchSpec) -> bool:
        driver = self.driver
        with self._planned(spec) as plan:
            if spec.group and not driver.groups.make(spec.group):
                return False
            if spec.options.boot_volume:
                # Use Nova's zone if Cinder has it too, as some clouds attach only within a zone.
                zone = self._zone_of(spec.host) if spec.host else spec.zone
                shared = zone and zone in driver.catalog.zones(CINDER)
                if not driver.volumes.make(spec, plan.image, zone if shared else None):
                    return False
            if plan.networks:
                driver.ports.make(spec, plan.networks, plan.security_groups)
        return True

    def launch(self, spec: LaunchSpec) -> str:
        driver = self.driver
        with self._planned(spec) as plan:
            ports = driver.ports.of(spec) if plan.networks else []
            volume = driver.volumes.of(spec) if spec.options.boot_volume else None
            if spec.options.boot_volume and not volume:
                raise Rejected("the boot volume that was made for it has gone")
            group = driver.groups.of(spec.group) if spec.group else None
            body = servers.request(spec, plan, ports, volume["id"] if volume else None, group)
            version = HOST_VERSION if spec.host else None
            made = driver.api.call(NOVA, "POST", "/servers", body, version=version)["server"]
        driver.claims.note(made["id"], spec.host)
        return str(made["id"])

    def finish(self, spec: LaunchSpec, instance: Instance) -> bool:
        link, driver = instance.connection, self.driver
        if link is None:
            return True
        if not spec.options.floating_ip or servers.FLOATING in link.details:
            return bool(link.address)
        if not driver.addresses.exists(spec):
            with self._planned(spec) as plan:
                ports = driver.ports.of(spec) if plan.networks else driver.ports.on(instance.id)
                if ports and plan.floating_network:
                    driver.addresses.make(spec, plan.floating_network, ports[0])
        return False  # not done until a listing shows the address that holders will get

    def list_instances(self) -> Iterable[Instance]:
        api, options = self.driver.api, self.driver.options
        found = api.listing(NOVA, "/servers/detail", "servers")
        found += self.driver.missing.find(found)
        self._faults.fill_in(found)
        down = services.down_hosts(api, found) if options.inventory else ()
        return [
            servers.instance(each, prefer_ipv6=options.prefer_ipv6, down=down) for each in found
        ]

    def probe(self, instance: Instance) -> bool:
        if not pins.is_pending(instance.tags):
            return super().probe(instance)
        # Without a key to log in with, only the console can say how the first boot went.
        has_no_key = self.driver.options.identity_file is None
        self._host_keys.pin_after_boot(instance.id, check_outcome=has_no_key)
        return False  # not done until a listing shows the keys that holders will get

    def ssh(self, instance: Instance) -> SSH:
        connection = super().ssh(instance).connection
        if pins.is_pending(instance.tags):  # it was never probed, as with `ready-check: none`
            connection = dataclasses.replace(connection, host_keys=self._host_keys.pin(instance.id))
        return SSH(connection, identity_file=self.driver.options.identity_file)

    def assign(self, instance: Instance, holder: Holder) -> None:
        path = f"/servers/{instance.id}/metadata"
        self.driver.api.call(NOVA, "POST", path, {"metadata": holder.tags()})

    def console(self, instance: Instance) -> str:
        return console.read(self.driver.api, instance.id)

    def _zone_of(self, host: str) -> str | None:
        aggregates = (each for each in self.driver.catalog.aggregates() if host in each["hosts"])
        return next(filter(None, (each["availability_zone"] for each in aggregates)), None)

    def _read_zones(self) -> list[str]:
        with self.driver.call():
            return self.driver.catalog.zones(NOVA)

    @contextmanager
    def _planned(self, spec: LaunchSpec) -> Iterator[Plan]:
        plan = self.driver.catalog.plan(spec.options, spec.image_id, spec.variant)
        try:
            yield plan
        except (NotFound, Rejected):
            self.driver.catalog.forget()  # an image may have been replaced under its name
            raise


class OpenStackDeleter(NodeDeleter):
    driver: OpenStackBase
    resource_order = (Addresses.name, Ports.name, Volumes.name, Groups.name)

    def __init__(self, driver: OpenStackBase) -> None:
        super().__init__(driver)
        self._next_look: dict[str, float] = {}

    def delete(self, instance: Instance) -> None:
        api, path = self.driver.api, f"/servers/{instance.id}"
        if self.driver.options.inventory:
            server = api.call(NOVA, "GET", path)["server"]
            # Nova would drop its record at once, although the server may still be running.
            if (host := server.get(servers.HOST)) in services.down_hosts(api, [server]):
                raise Refusal(f"host {host} is down, so its servers cannot be stopped")
        try:
            # A cloud may only soft-delete, and the server would keep its resources for days.
            api.call(NOVA, "POST", f"{path}/action", {"forceDelete": None})
        except Forbidden:
            api.call(NOVA, "DELETE", path)
        self.driver.missing.note_delete(instance.id)

    def list_resources(self) -> Iterable[Resource]:
        for kind in self.driver.kinds:
            in_use = kind.was_needed or self.driver.uses(kind)
            yield from _marked(kind) if in_use else self._unused_kind(kind)

    def delete_resource(self, resource: Resource) -> None:
        (kind,) = (kind for kind in self.driver.kinds if kind.name == resource.kind)
        kind.delete(resource.id)

    def _unused_kind(self, kind: ResourceKind) -> list[Resource]:
        """Occasionally list a kind that only an earlier config used. The cloud may forbid it."""
        now, found = self.context.clock.monotonic(), []
        if now < self._next_look.get(kind.name, -math.inf):
            return []
        try:
            with self.context.deadline(min(_UNUSED_KIND_TIMEOUT, self.context.remaining() / 4)):
                found = _marked(kind)
        except RateLimited:
            raise
        except (DriverError, TimeoutError) as error:
            self.context.log.debug("cannot look for a leftover %s: %s", kind.name, error)
        if not found:
            self._next_look[kind.name] = now + _UNUSED_KIND_SECONDS
        return found


def _marked(kind: ResourceKind) -> list[Resource]:
    return [resource for resource in kind.all() if Owner.of(resource.tags)]


class OpenStackDriver(OpenStackBase):
    """Servers in an OpenStack project."""

    api_version = 1
    provider_options = OpenStackOptions
    label_options = OpenStackLabel
    launcher = OpenStackLauncher
    deleter = OpenStackDeleter
    quota = OpenStackQuota
    uploader = OpenStackUploader
    inventory = OpenStackInventory

    def location(self) -> str:
        return "/".join(filter(None, (self.options.cloud, self.options.region)))

    def identity(self) -> str:
        return f"project {self.api.project()} {self.api.region()}".strip()

    def close(self) -> None:
        self.api.close()
