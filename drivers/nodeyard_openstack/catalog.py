"""From the names in a label to the cloud's flavors, images, networks and zones."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from nodeyard.sdk import Context, NotFound, Rejected
from nodeyard_openstack.api import GLANCE, NEUTRON, NOVA, Api, Record
from nodeyard_openstack.options import OpenStackLabel

MIB, GIB = 1 << 20, 1 << 30
HOST_VERSION = "2.74"
"""From this microversion, a server can name its host and still pass the scheduler."""

_KEPT_SECONDS = 30.0
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
# Extra specs that ask for scarce hardware.
_SPECIAL = ("trait:", "resources", "pci_passthrough:", "accel:")


@dataclass(frozen=True, kw_only=True, slots=True)
class Plan:
    """A label, with ids in place of names."""

    flavor: Record
    image: str | None
    networks: list[str]
    security_groups: list[str]
    floating_network: str | None


class Catalog:
    """Answers are kept for a moment, so that a burst of launches asks once."""

    def __init__(self, api: Api, context: Context) -> None:
        self._api = api
        self._context = context
        self._answers: dict[tuple[str, ...], tuple[float, Any]] = {}

    def plan(self, label: OpenStackLabel, image_id: str | None = None) -> Plan:
        """Raises Rejected if the label names something that the cloud lacks."""
        image = (
            {"id": image_id} if label.image in self._context.images else self._image(label.image)
        )
        flavors = self._listing(NOVA, "/flavors/detail", "flavors")
        return Plan(
            flavor=choose_flavor(flavors, label, image),
            image=image["id"],
            networks=[self._in_neutron("network", name) for name in label.networks or ()],
            security_groups=[self._security_group(name) for name in label.security_groups],
            floating_network=self._floating_network(label.floating_ip),
        )

    def zones(self, service: str) -> list[str]:
        """Return those that are available: none, if the cloud will not say."""

        def ask() -> list[Record]:
            try:
                return self._api.listing(service, "/os-availability-zone", "availabilityZoneInfo")
            except (NotFound, Rejected):
                return []

        zones = self._kept((service, "zones"), ask)
        return sorted(zone["zoneName"] for zone in zones if zone["zoneState"]["available"])

    def hypervisors(self) -> list[Record]:
        return self._listing(NOVA, "/os-hypervisors/detail", "hypervisors")

    def aggregates(self) -> list[Record]:
        def ask() -> list[Record]:
            # A cloud that is too old to be given a host says so here, before any launch.
            reply = self._api.call(NOVA, "GET", "/os-aggregates", version=HOST_VERSION)
            return list(reply["aggregates"])

        return self._kept((NOVA, "aggregates"), ask)

    def forget(self) -> None:
        self._answers.clear()

    def _image(self, name: str) -> Record:
        def by_id() -> list[Record]:
            """A listing leaves out hidden and community images."""
            try:
                return [self._api.call(GLANCE, "GET", f"/images/{name}")]
            except NotFound:
                return []

        if _UUID.fullmatch(name):
            found = self._kept((GLANCE, name), by_id)
        else:
            # Glance takes what is before a colon for an operator.
            exact = f"eq:{name}" if ":" in name else name
            found = _called(self._listing(GLANCE, "/images", "images", name=exact), name)
        active = [image for image in found if image["status"] == "active"]
        if found and not active:
            raise Rejected(f"the image {name!r} is {found[0]['status']}, and not active")
        return _only(active, "image", name)

    def _security_group(self, name: str) -> str:
        # An admin also sees the groups of other projects, and each has one called "default".
        mine = {} if _UUID.fullmatch(name) else {"project_id": self._api.project()}
        return self._in_neutron("security group", name, **mine)

    def _in_neutron(self, kind: str, name: str, **query: str) -> str:
        path, key = f"/{kind.replace(' ', '-')}s", f"{kind.replace(' ', '_')}s"
        query["id" if _UUID.fullmatch(name) else "name"] = name
        found = _called(self._listing(NEUTRON, path, key, **query), name)
        return str(_only(found, kind, name)["id"])

    def _floating_network(self, name: str | bool) -> str | None:
        if name is False:
            return None
        found = self._listing(NEUTRON, "/networks", "networks", **{"router:external": "true"})
        external = [network for network in found if network.get("router:external")]
        if name is not True:
            return str(_only(_called(external, name), "external network", name)["id"])
        if len(external) != 1:
            raise Rejected(f"there are {len(external)} external networks; name one as floating-ip")
        return str(external[0]["id"])

    def _listing(self, service: str, path: str, key: str, **query: str) -> list[Record]:
        ask = partial(self._api.listing, service, path, key, **query)
        return self._kept((service, path, str(query)), ask)

    def _kept(self, question: tuple[str, ...], ask: Callable[[], list[Record]]) -> list[Record]:
        asked, answer = self._answers.get(question, (-math.inf, []))
        if (now := self._context.clock.monotonic()) > asked + _KEPT_SECONDS:
            answer = ask()
            self._answers[question] = (now, answer)
        return list(answer)


def choose_flavor(flavors: list[Record], label: OpenStackLabel, image: Record) -> Record:
    if label.flavor:
        by_name = [flavor for flavor in flavors if flavor["name"] == label.flavor]
        return _only(by_name or _called(flavors, label.flavor), "flavor", label.flavor)
    memory = max(label.memory or 0, (image.get("min_ram") or 0) * MIB)
    # A flavor with no disk is for servers that boot from a volume.
    for_image = 0 if label.boot_volume else max(image.get("min_disk") or 0, 1) * GIB
    fitting = [
        flavor
        for flavor in flavors
        if flavor["vcpus"] >= (label.cores or 1)
        and flavor["ram"] * MIB >= memory
        and flavor["disk"] * GIB >= max(label.disk or 0, for_image)
        and not flavor.get("OS-FLV-DISABLED:disabled")
    ]
    if not fitting:
        raise Rejected("no flavor has as many cores and as much memory and disk as the label asks")
    return min(fitting, key=_extravagance)


def _extravagance(flavor: Record) -> tuple[bool, int, int, int, str]:
    specs = (flavor.get("extra_specs") or {}).items()
    special = any(key.startswith(_SPECIAL) and value != "forbidden" for key, value in specs)
    return special, flavor["vcpus"], flavor["ram"], flavor["disk"], flavor["name"]


def _called(records: list[Record], name: str) -> list[Record]:
    return [record for record in records if name in (record["id"], record.get("name"))]


def _only(records: list[Record], kind: str, name: str) -> Record:
    if not records:
        raise Rejected(f"the cloud has no {kind} {name!r}")
    if len(records) > 1:
        ids = ", ".join(sorted(record["id"] for record in records)[:5])
        raise Rejected(f"more than one {kind} is called {name!r}; give one of the ids: {ids}")
    return records[0]
