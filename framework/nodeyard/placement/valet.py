"""Translates a create request of Valet, a placement service for OpenStack, into a stack.

Keys that do not affect placement, such as a server's image, are ignored.
"""

from collections.abc import Mapping
from typing import Any

from nodeyard.placement import fields
from nodeyard.placement.errors import Malformed, Place
from nodeyard.placement.stack_checks import hint
from nodeyard.util.text import quote

_SERVER = "OS::Nova::Server"
_GROUP = "OS::Valet::Group"
_ASSIGNMENTS = (
    "OS::Valet::GroupAssignment",
    "ATT::Valet::GroupAssignment",
    "ATT::CloudQoS::ResourceGroup",
)
_AMOUNTS = {"vcpus": ("cores", 1), "mem": ("memory", 1 << 20), "local_volume": ("disk", 1 << 30)}


def is_request(data: Any) -> bool:
    marks = ("action", "stack_id", "resources")
    return isinstance(data, Mapping) and "nodes" not in data and any(key in data for key in marks)


class Translation:
    """Reads a request into `stack`, which is plain data in the form of a stack file."""

    def __init__(self, request: Mapping[str, Any]) -> None:
        action = fields.text(request.get("action", "create"), ("action",))
        if action.lower() != "create":
            cause = f"only Valet's create request is read, not {quote(action)}"
            raise Malformed(("action",), cause)
        self._request = request
        self._resources = fields.mapping(request.get("resources"), ("resources",))
        self._nodes: dict[str, Any] = {}
        self._groups: dict[str, dict[str, Any]] = {}
        self._keys: dict[str, str] = {}
        """The stack's key for each group, by the group's id in the request."""
        self._named: dict[str, str] = {}
        """The stack's key for each group, by the group's name."""
        self._origins: dict[Place, Place] = {("nodes",): ("resources",)}
        self.stack = {"nodes": self._nodes, "groups": self._groups}
        for key in ("application_name", "stack_name", "stack_id"):
            if request.get(key) is not None:
                self.stack["name"], self._origins["name",] = request[key], (key,)
        self._read()

    def origin(self, place: Place) -> Place:
        """Translate a place in the stack to its place in the request."""
        while place and place not in self._origins:
            place = place[:-1]
        return self._origins.get(place, ())

    def _read(self) -> None:
        for key, group in fields.mapping(self._request.get("groups"), ("groups",)).items():
            self._define(key, fields.mapping(group, ("groups", key)), ("groups", key))
        servers, assignments = self._sort_resources()
        if not servers:
            raise Malformed(("resources",), f"there is no {_SERVER}")
        for key, properties in servers.items():
            self._server(key, properties)
        # An assignment may refer to a later one, so find all their groups before adding members.
        owners = {key: self._assigned_to(key, each) for key, each in assignments.items()}
        for key, properties in servers.items():
            self._join_by_metadata(key, properties)
        for key, properties in assignments.items():
            place = ("resources", key, "properties", "resources")
            for index, item in enumerate(fields.sequence(properties.get("resources"), place)):
                name = _reference(item, (*place, index))
                if member := name if name in servers else owners.get(name, self._keys.get(name)):
                    self._join(owners[key], member, (*place, index))
                elif name not in self._resources:
                    cause = f"unknown member {quote(name)}{hint(name, self._resources)}"
                    raise Malformed((*place, index), cause)

    def _sort_resources(self) -> tuple[dict[str, Mapping[str, Any]], dict[str, Mapping[str, Any]]]:
        servers, assignments = {}, {}
        for key, item in self._resources.items():
            place: Place = ("resources", key)
            resource = fields.mapping(item, place)
            if "type" not in resource:
                raise Malformed(place, "the key 'type' is missing")
            kind = fields.text(resource["type"], (*place, "type"))
            properties = fields.mapping(resource.get("properties"), (*place, "properties"))
            if kind == _SERVER:
                servers[key] = properties
            elif kind in _ASSIGNMENTS:
                assignments[key] = properties
            elif kind == _GROUP:
                self._define(key, properties, (*place, "properties"))
            elif _may_matter(kind):
                cause = f"{quote(kind)} is not read{hint(kind, (_SERVER, _GROUP, *_ASSIGNMENTS))}"
                raise Malformed((*place, "type"), cause)
        return servers, assignments

    def _server(self, key: str, properties: Mapping[str, Any]) -> None:
        place = ("resources", key, "properties")
        node: dict[str, Any] = {"resources": {}}
        self._nodes[key], self._origins["nodes", key] = node, place[:2]
        for spelling in ("flavor", "label"):
            if properties.get(spelling) is not None:
                node["label"] = fields.text(properties[spelling], (*place, spelling))
                self._origins["nodes", key, "label"] = (*place, spelling)
        for spelling, (resource, unit) in _AMOUNTS.items():
            if properties.get(spelling) is not None:
                amount = fields.number(properties[spelling], (*place, spelling))
                node["resources"][resource] = amount * unit
        if "label" not in node and not node["resources"]:
            raise Malformed(place, "a server needs a flavor, a label, or vcpus and mem")
        if (locations := self._request.get("locations")) is not None:
            listed = enumerate(fields.sequence(locations, ("locations",)))
            node["hosts"] = [fields.text(host, ("locations", n)) for n, host in listed] or None
        if where := properties.get("availability_zone"):
            # Nova also takes ZONE:HOST.
            zone, host, *_ = *fields.text(where, (*place, "availability_zone")).split(":"), ""
            node["zone"] = zone or None
            if host:
                node["hosts"] = [host] if host in (node.get("hosts") or [host]) else []

    def _join_by_metadata(self, key: str, properties: Mapping[str, Any]) -> None:
        place: Place = ("resources", key, "properties")
        found: Any = properties
        for step in ("metadata", "valet", "groups"):
            found, place = fields.mapping(found, place).get(step), (*place, step)
        if isinstance(found, str):
            found = [name.strip() for name in found.split(",")]
        for index, item in enumerate(fields.sequence(found or (), place)):
            self._join(self._find(item, (*place, index)), key, (*place, index))

    def _assigned_to(self, key: str, properties: Mapping[str, Any]) -> str:
        place = ("resources", key, "properties")
        if properties.get("group") is not None:
            return self._find(properties["group"], (*place, "group"))
        if not properties.keys() & {"group_type", "relationship", "type"}:
            raise Malformed(place, "it needs a `group`, or else a `group_type` and a `level`")
        return self._define(key, properties, place)

    def _define(self, identifier: str, given: Mapping[str, Any], place: Place) -> str:
        spellings = {
            own_key: next((each for each in aliases if given.get(each) is not None), aliases[0])
            for own_key, aliases in (
                ("name", ("name", "group_name")),
                ("type", ("type", "group_type", "relationship")),
                ("level", ("level",)),
            )
        }
        name, rule, level = (
            None if given.get(key) is None else fields.text(given[key], (*place, key))
            for key in spellings.values()
        )
        name = None if name == "any" else name
        level = "zone" if level == "cluster" else level or "host"
        if name is not None and (key := self._named.get(name)):
            if (self._groups[key]["type"], self._groups[key]["level"]) != (rule, level):
                raise Malformed(place, f"another group named {name} has another type or level")
        else:
            key = name or identifier
            while key in self._groups or (key in self._resources and key != identifier):
                key += "-group"
            self._groups[key] = {"name": name, "type": rule, "level": level, "members": []}
            self._origins["groups", key] = place
            for own_key, aliases in spellings.items():
                self._origins["groups", key, own_key] = (*place, aliases)
            if name:
                self._named[name] = key
        self._keys[identifier] = key
        return key

    def _find(self, value: Any, place: Place) -> str:
        name = _reference(value, place)
        if key := self._keys.get(name) or self._named.get(name):
            return key
        raise Malformed(place, f"unknown group {quote(name)}{hint(name, self._keys | self._named)}")

    def _join(self, group: str, member: str, place: Place) -> None:
        members = self._groups[group]["members"]
        self._origins["groups", group, "members", len(members)] = place
        members.append(member)


def _may_matter(kind: str) -> bool:
    """Return whether ignoring this resource type could lose servers or placement rules."""
    if kind.endswith("::Pipe"):
        return False
    return (
        "valet" in kind.lower()
        or "::" not in kind
        or kind.lower() in (_SERVER.lower(), "os::nova::servergroup", "os::heat::resourcegroup")
    )


def _reference(value: Any, place: Place) -> str:
    if isinstance(value, Mapping) and "get_resource" in value:
        value = value["get_resource"]
    return fields.text(value, place)
