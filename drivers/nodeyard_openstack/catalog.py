"""Resolves the names in a label to the cloud's flavors, images, networks and zones."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any

from nodeyard.sdk import Context, NotFound, Rejected, is_image_pattern, newest_image
from nodeyard_openstack import flavors
from nodeyard_openstack.api import GLANCE, NEUTRON, NOVA, Api, Record
from nodeyard_openstack.options import OWN_PREFIX, OpenStackLabel

HOST_VERSION = "2.74"
"""From this microversion, a server can name its host and still pass the scheduler."""

_CACHE_SECONDS = 30.0
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


@dataclass(frozen=True, kw_only=True, slots=True)
class Plan:
    """A label, with ids in place of names."""

    flavor: Record
    image: str | None
    networks: list[str]
    security_groups: list[str]
    floating_network: str | None


class Catalog:
    """Looks up names. Answers are cached briefly, so that a burst of launches asks only once."""

    def __init__(self, api: Api, context: Context) -> None:
        self._api = api
        self._context = context
        self._answers: dict[tuple[str, ...], tuple[float, Any]] = {}

    def plan(
        self, label: OpenStackLabel, image_id: str | None = None, variant: str | None = None
    ) -> Plan:
        """Raises Rejected if the label names something that the cloud lacks."""
        is_uploaded = label.image in self._context.images
        image = {"id": image_id} if is_uploaded else self._image(label.image)
        if label.flavor:
            flavor = self._flavor(variant or label.flavor)
        else:
            images = self._versions(label.image, image_id) if is_uploaded else [image]
            usable = self._listing(NOVA, "/flavors/detail", "flavors")
            flavor = flavors.smallest(usable, label, images)
        return Plan(
            flavor=flavor,
            image=image["id"],
            networks=[self._network(name) for name in label.networks or ()],
            security_groups=[self._security_group(name) for name in label.security_groups],
            floating_network=self._floating_network(label.floating_ip),
        )

    def zones(self, service: str) -> list[str]:
        """Return the available zones, or none if the cloud refuses to list them."""

        def ask() -> list[Record]:
            try:
                return self._api.listing(service, "/os-availability-zone", "availabilityZoneInfo")
            except (NotFound, Rejected):
                return []

        zones = self._cached((service, "zones"), ask)
        return sorted(zone["zoneName"] for zone in zones if zone["zoneState"]["available"])

    def hypervisors(self) -> list[Record]:
        return self._listing(NOVA, "/os-hypervisors/detail", "hypervisors")

    def aggregates(self) -> list[Record]:
        def ask() -> list[Record]:
            # With this version, a cloud too old to launch on a named host fails before any launch.
            reply = self._api.call(NOVA, "GET", "/os-aggregates", version=HOST_VERSION)
            return list(reply["aggregates"])

        return self._cached((NOVA, "aggregates"), ask)

    def forget(self) -> None:
        self._answers.clear()

    def _flavor(self, name: str) -> Record:
        # Without this filter, an admin does not see private flavors. Nova ignores it for others.
        found = self._listing(NOVA, "/flavors/detail", "flavors", is_public="None")
        by_name = [flavor for flavor in found if flavor["name"] == name]
        return _only(by_name or _named(found, name), "flavor", name)

    def _versions(self, name: str, image_id: str | None) -> list[Record]:
        """Return the uploads of one of Nodeyard's images. A label has one flavor for them all."""
        tags = {f"{OWN_PREFIX}provider={self._context.provider}", f"{OWN_PREFIX}image={name}"}
        found = self._listing(GLANCE, "/images", "images", tag=f"{OWN_PREFIX}image={name}")
        ours = [
            image
            for image in found
            if tags.issubset(image.get("tags") or ()) and image.get("owner") == self._api.project()
        ]
        return ours + (self._image_by_id(image_id) if image_id else [])

    def _image_by_id(self, image_id: str) -> list[Record]:
        """Get the image directly, as listings leave out hidden and community images."""

        def ask() -> list[Record]:
            try:
                return [self._api.call(GLANCE, "GET", f"/images/{image_id}")]
            except NotFound:
                return []

        return self._cached((GLANCE, image_id), ask)

    def _image(self, name: str) -> Record:
        # Glance reads the text before a colon as a filter operator, so name one.
        exact = f"eq:{name}" if ":" in name else name
        listing = partial(self._listing, GLANCE, "/images", "images", name=exact)
        found = (
            (self._image_by_id(name) if _UUID.fullmatch(name) else [])
            or _named(listing(), name)
            or _named(listing(os_hidden="true"), name)
        )
        if not found and is_image_pattern(name):
            return self._newest(name)
        active = [image for image in found if image["status"] == "active"]
        if found and not active:
            raise Rejected(f"the image {name!r} is {found[0]['status']}, and not active")
        return _only(active, "image", name)

    def _newest(self, pattern: str) -> Record:
        """Match public images and the project's own. Anybody can share one under any name."""
        trusted = {
            image["id"]: image
            for image in self._listing(GLANCE, "/images", "images", status="active")
            if image.get("visibility") == "public" or image.get("owner") == self._api.project()
        }
        dated = (
            (key, image.get("name") or "", datetime.fromisoformat(image["created_at"]).timestamp())
            for key, image in trusted.items()
            # Nodeyard's own uploads are booted only once they have passed their check.
            if not any(tag.startswith(OWN_PREFIX) for tag in image.get("tags") or ())
        )
        return trusted[newest_image(pattern, dated)]

    def _network(self, name: str) -> str:
        return str(_only(self._in_neutron("networks", name), "network", name)["id"])

    def _security_group(self, name: str) -> str:
        # The project's own groups come before shared ones, as every project has a "default".
        find = partial(self._in_neutron, "security_groups", name)
        found = find(project_id=self._api.project()) or find()
        return str(_only(found, "security group", name)["id"])

    def _in_neutron(self, kind: str, name: str, **query: str) -> list[Record]:
        query["id" if _UUID.fullmatch(name) else "name"] = name
        return _named(self._listing(NEUTRON, f"/{kind.replace('_', '-')}", kind, **query), name)

    def _floating_network(self, name: str | bool) -> str | None:
        if name is False:
            return None
        found = self._listing(NEUTRON, "/networks", "networks", **{"router:external": "true"})
        external = [network for network in found if network.get("router:external")]
        if name is not True:
            return str(_only(_named(external, name), "external network", name)["id"])
        if len(external) != 1:
            raise Rejected(f"there are {len(external)} external networks; name one as floating-ip")
        return str(external[0]["id"])

    def _listing(self, service: str, path: str, key: str, **query: str) -> list[Record]:
        ask = partial(self._api.listing, service, path, key, **query)
        return self._cached((service, path, str(query)), ask)

    def _cached(self, question: tuple[str, ...], ask: Callable[[], list[Record]]) -> list[Record]:
        asked, answer = self._answers.get(question, (-math.inf, []))
        if (now := self._context.clock.monotonic()) > asked + _CACHE_SECONDS:
            answer = ask()
            self._answers[question] = (now, answer)
        return list(answer)


def _named(records: list[Record], name: str) -> list[Record]:
    return [record for record in records if name in (record["id"], record.get("name"))]


def _only(records: list[Record], kind: str, name: str) -> Record:
    if not records:
        raise Rejected(f"the cloud has no {kind} {name!r}")
    if len(records) > 1:
        ids = ", ".join(sorted(record["id"] for record in records)[:5])
        raise Rejected(f"more than one {kind} is called {name!r}; give one of the ids: {ids}")
    return records[0]
