"""The side resources of a server: ports, floating IPs and boot volumes.

The driver creates each one itself and marks its owner in the same request. Those that Nova creates
are unmarked, so if Nova failed to remove one, its owner could not be proved.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from typing import ClassVar

from nodeyard.sdk import (
    Amounts,
    DriverError,
    LaunchSpec,
    NoCapacity,
    NotFound,
    Owner,
    Rejected,
    Resource,
)
from nodeyard_openstack.api import CINDER, NEUTRON, Api, Record
from nodeyard_openstack.flavors import GIB
from nodeyard_openstack.options import OpenStackLabel

_MARK = "nodeyard"
_MESSAGES_VERSION, _ATTACHMENTS_VERSION = "3.5", "3.27"
_NO_BACK_END = "Could not find any available weighted backend"


class ResourceKind(ABC):
    name: ClassVar[str]

    def __init__(self, api: Api) -> None:
        self._api = api
        self.was_needed = False
        """Whether a launch has needed this kind, which is then listed even if no label uses it."""

    @staticmethod
    def cost(label: OpenStackLabel) -> Amounts:
        """Return the quota of this kind that a node of the label uses, or {} if it uses none."""
        return {}

    def limits(self) -> Amounts:
        return {}

    @abstractmethod
    def all(self) -> list[Resource]:
        """Return all of the project's resources of this kind, whoever owns them."""

    @abstractmethod
    def delete(self, resource_id: str) -> None: ...


class _InNeutron(ResourceKind):
    """A Neutron resource. It cannot be tagged at creation, so its description holds the owner."""

    singular: ClassVar[str]
    resource: ClassVar[str]

    def limits(self) -> Amounts:
        quota = self._api.call(NEUTRON, "GET", f"/quotas/{self._api.project()}")["quota"]
        return {self.resource: max(quota.get(self.singular, -1), -1)}

    def all(self) -> list[Resource]:
        return [
            Resource(
                kind=self.name,
                id=record["id"],
                tags=tags_in(record.get("description") or ""),
                cost={self.resource: 1},
            )
            for record in self._listing(project_id=self._api.project())
        ]

    def delete(self, resource_id: str) -> None:
        self._api.call(NEUTRON, "DELETE", f"/{self.singular}s/{resource_id}")

    def _listing(self, **query: str) -> list[Record]:
        found = self._api.listing(NEUTRON, f"/{self.singular}s", f"{self.singular}s", **query)
        return [each for each in found if all(each.get(key) == query[key] for key in query)]

    def _made_for(self, spec: LaunchSpec) -> list[Record]:
        return self._listing(description=mark_of(spec.tags))

    def _create(self, spec: LaunchSpec, fields: Record) -> None:
        body = {self.singular: fields | {"description": mark_of(spec.tags)}}
        self._api.call(NEUTRON, "POST", f"/{self.singular}s", body)


class Ports(_InNeutron):
    name, singular, resource = "port", "port", "ports"

    @staticmethod
    def cost(label: OpenStackLabel) -> Amounts:
        return {"ports": len(label.networks)} if label.networks else {}

    def make(self, spec: LaunchSpec, networks: list[str], security_groups: list[str]) -> None:
        made = {port["name"] for port in self._made_for(spec)}
        groups = {"security_groups": security_groups} if security_groups else {}
        for number, network in enumerate(networks):
            if (name := f"{spec.name}-{number}") not in made:
                self._create(spec, {"name": name, "network_id": network, **groups})

    def of(self, spec: LaunchSpec) -> list[str]:
        """Return the ids, in the order of the label's networks."""
        made = {port["name"]: port["id"] for port in self._made_for(spec)}
        try:
            return [made[f"{spec.name}-{number}"] for number in range(len(spec.options.networks))]
        except KeyError as error:
            raise Rejected(f"the port {error} that was made for it has gone") from None

    def on(self, server_id: str) -> list[str]:
        return [port["id"] for port in self._listing(device_id=server_id)]


class Addresses(_InNeutron):
    name, singular, resource = "address", "floatingip", "addresses"

    @staticmethod
    def cost(label: OpenStackLabel) -> Amounts:
        return {"addresses": 1} if label.floating_ip else {}

    def exists(self, spec: LaunchSpec) -> bool:
        return bool(self._made_for(spec))

    def make(self, spec: LaunchSpec, network: str, port: str) -> None:
        """Allocate a new floating IP. An unattached one is never reused: it may be someone's."""
        try:
            self._create(spec, {"floating_network_id": network, "port_id": port})
        except NotFound as error:  # also Neutron's answer when no router joins the networks
            raise Rejected(str(error)) from None


class Volumes(ResourceKind):
    name = "volume"

    @staticmethod
    def cost(label: OpenStackLabel) -> Amounts:
        return {"volumes": 1, "storage": _gibibytes(label) * GIB} if label.boot_volume else {}

    def limits(self) -> Amounts:
        quota = self._api.call(CINDER, "GET", "/limits")["limits"]["absolute"]
        return {
            "volumes": max(quota["maxTotalVolumes"], -1),
            "storage": max(quota["maxTotalVolumeGigabytes"] * GIB, -1),
        }

    def all(self) -> list[Resource]:
        return [
            Resource(
                kind=self.name,
                id=volume["id"],
                tags=_own_metadata(volume),
                cost={"volumes": 1, "storage": volume["size"] * GIB},
            )
            for volume in self._api.listing(CINDER, "/volumes/detail", "volumes")
        ]

    def of(self, spec: LaunchSpec) -> Record | None:
        found = self._api.listing(CINDER, "/volumes/detail", "volumes", name=spec.name)
        owner = Owner.of(spec.tags)
        return next((each for each in found if Owner.of(_own_metadata(each)) == owner), None)

    def make(self, spec: LaunchSpec, image: str | None, zone: str | None) -> bool:
        """Return True once the volume can be booted from."""
        if volume := self.of(spec):
            if volume["status"].startswith("error"):
                raise self._failure_of(volume)
            return volume["status"] not in ("creating", "downloading")
        fields = {
            "name": spec.name,
            "size": _gibibytes(spec.options),
            "imageRef": image,
            "metadata": dict(spec.tags),
            "volume_type": spec.options.volume_type,
            "availability_zone": zone,
        }
        self._api.call(CINDER, "POST", "/volumes", {"volume": fields})
        return False

    def delete(self, resource_id: str) -> None:
        try:
            self._api.call(CINDER, "DELETE", f"/volumes/{resource_id}")
        except Rejected:
            volume = self._api.call(CINDER, "GET", f"/volumes/{resource_id}")["volume"]
            if volume["status"] in ("creating", "downloading", "deleting"):
                return
            if not self._delete_stale_attachments(resource_id):
                raise
            self._api.call(CINDER, "DELETE", f"/volumes/{resource_id}")

    def _failure_of(self, volume: Record) -> DriverError:
        """Return why a volume failed. The cause is not on the volume, but in Cinder's messages."""
        query, found = {"resource_uuid": volume["id"]}, []
        with suppress(NotFound, Rejected):
            reply = self._api.call(
                CINDER, "GET", "/messages", query=query, version=_MESSAGES_VERSION
            )
            found = [
                each for each in reply["messages"] if each.get("resource_uuid") == volume["id"]
            ]
        cause = "; ".join(dict.fromkeys(each["user_message"] for each in found))
        if _NO_BACK_END in cause:
            wanted = f"a boot volume of {volume['size']:,} GiB"
            return NoCapacity(f"Cinder has no back end with room for {wanted} ({cause})")
        failed = f"Cinder could not make the boot volume {volume['id']}"
        return DriverError(f"{failed}: {cause or 'it gives no cause'}")

    def _delete_stale_attachments(self, volume_id: str) -> bool:
        """Delete attachments to servers that are gone. Nova leaves them if deleted in mid-build."""
        query, freed = {"volume_id": volume_id}, False
        found = self._api.call(
            CINDER, "GET", "/attachments", query=query, version=_ATTACHMENTS_VERSION
        )
        for attachment in found["attachments"]:
            server_id = attachment["instance"] if attachment["volume_id"] == volume_id else None
            if server_id and self._api.server(server_id) is None:
                with suppress(NotFound):
                    path = f"/attachments/{attachment['id']}"
                    self._api.call(CINDER, "DELETE", path, version=_ATTACHMENTS_VERSION)
                freed = True
        return freed


def _own_metadata(volume: Record) -> dict[str, str]:
    """Return a volume's tags, unless it was restored from a backup and only has a copy of them."""
    metadata = volume.get("metadata") or {}
    return {} if "src_backup_id" in metadata else metadata


def _gibibytes(label: OpenStackLabel) -> int:
    return math.ceil((label.boot_volume or 0) / GIB)


def mark_of(tags: Mapping[str, str]) -> str:
    owner = Owner.of(tags)
    assert owner
    return ":".join((_MARK, owner.installation, owner.provider, owner.node))


def tags_in(description: str) -> dict[str, str]:
    match description.split(":"):
        case [mark, installation, provider, node] if mark == _MARK:
            return Owner(installation=installation, provider=provider, node=node).tags()
    return {}
