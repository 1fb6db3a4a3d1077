"""Reads a stack from parsed YAML or JSON, validates it, and writes it back."""

import dataclasses
from collections.abc import Mapping
from enum import StrEnum
from typing import Annotated, Any

from pydantic import Field, PlainValidator, ValidationInfo, field_validator

from nodeyard.placement import fields, stack_checks, valet
from nodeyard.placement.errors import Malformed, Place
from nodeyard.placement.fields import ByName, Items, Name, Section, Text, Whole, choice, limited
from nodeyard.placement.problem import Colocation, Level, Rule, Strategy
from nodeyard.placement.resources import read_resources
from nodeyard.placement.stack import GroupSpec, NodeSpec, StackSpec
from nodeyard.util import limits


class Workload(Section):
    """The keys that a stack's `nodes` share with a host's `others`."""

    label: Text | None = None
    count: Whole | None = None
    resources: fields.Unchecked = Field(default_factory=dict)

    @field_validator("resources")
    @classmethod
    def _read_resources(cls, value: Any, info: ValidationInfo) -> dict[str, Any]:
        return read_resources(value, partial=info.data.get("label") is not None)


class GroupRule(Section):
    """The keys that a stack's groups share with those of a hosts file."""

    type: Annotated[Rule, choice(Rule)]
    level: Annotated[Level, choice(Level)] = Level.HOST


def _positive(value: Any) -> int:
    if not (found := fields.whole(value)):
        raise Malformed((), "it must be at least 1; leave it out for no limit")
    return found


def _as_record(record: type, section: type[Section]) -> PlainValidator:
    return PlainValidator(lambda data: record(**vars(section.read(data))))


class _Node(Workload):
    hosts: Annotated[Items[Text], limited(limits.HOSTS_IN_FILE, "hosts")] | None = None
    excluded_hosts: Annotated[Items[Text], limited(limits.HOSTS_IN_FILE, "hosts")] = ()
    zone: Text | None = None
    attributes: fields.Attributes = Field(default_factory=dict)
    max_per_host: Annotated[int | None, PlainValidator(_positive)] = None
    host_count: Annotated[int | None, PlainValidator(_positive)] = None


class _Group(GroupRule):
    members: Items[Text] = ()
    name: Name | None = None


class _Colocation(Section):
    beside: Text
    of: Text
    most: Whole


_Nodes = ByName[Annotated[Any, _as_record(NodeSpec, _Node)]]
_Groups = ByName[Annotated[Any, _as_record(GroupSpec, _Group)]]
_Colocations = Items[Annotated[Any, _as_record(Colocation, _Colocation)]]


class _Stack(Section):
    name: Annotated[str, PlainValidator(lambda name: fields.name(name, (), limits.NAME_LENGTH))]
    strategy: Annotated[Strategy, choice(Strategy)] = Strategy.PACK
    nodes: Annotated[_Nodes, limited(limits.STACK_MEMBERS, "nodes")]
    groups: Annotated[_Groups, limited(limits.STACK_GROUPS, "groups")] = Field(default_factory=dict)
    colocations: Annotated[_Colocations, limited(limits.STACK_COLOCATIONS, "colocations")] = ()
    provider: Text | None = None


def read_stack(
    data: Any, *, strategy: Strategy | None = None, default_name: str | None = None
) -> StackSpec:
    """Read a stack, or Valet's create request. `strategy` replaces the stack's own."""
    if not valet.is_request(data):
        return _stack(data, strategy, default_name)
    translation = valet.Translation(data)
    try:
        return _stack(translation.stack, strategy, default_name)
    except Malformed as error:
        raise Malformed(translation.origin(error.place), error.cause) from None


def origin(data: Any, place: Place) -> Place:
    """Translate a place in the stack to its place in `data`, which may be a Valet request."""
    return valet.Translation(data).origin(place) if valet.is_request(data) else place


def write_stack(stack: StackSpec) -> dict[str, Any]:
    """Return JSON data that reads back as an equal stack. Unset keys are omitted."""
    return _written(stack) | {
        "nodes": {entry: _written(node) for entry, node in stack.nodes.items()},
        "groups": {key: _written(group) for key, group in stack.groups.items()},
        "colocations": [_written(colocation) for colocation in stack.colocations],
    }


def _written(spec: Any) -> dict[str, Any]:
    data: dict[str, Any] = {}
    for field in dataclasses.fields(spec):
        key, value = field.name.replace("_", "-"), getattr(spec, field.name)
        if isinstance(value, StrEnum):
            data[key] = value.value
        elif value is not None and (value not in ((), {}) or key == "hosts"):
            data[key] = list(value) if isinstance(value, tuple) else value
    return data


def _stack(data: Any, strategy: Strategy | None, default_name: str | None) -> StackSpec:
    if isinstance(data, Mapping) and "hosts" in data and "nodes" not in data:
        raise Malformed((), "this looks like a hosts file; a stack lists `nodes`")
    given = fields.without_anchors(data)
    if given.get("name") is None:
        given["name"] = default_name
    top = _Stack.read(given)
    if not top.nodes:
        raise Malformed(("nodes",), "a stack needs at least one node")
    top.strategy = strategy or top.strategy
    stack = StackSpec(**vars(top))
    stack_checks.check(stack)
    return stack
