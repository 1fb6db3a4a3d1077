"""From plain parsed data to a checked stack, and back."""

from collections.abc import Mapping
from dataclasses import fields
from enum import StrEnum
from typing import Any

from nodeyard import limits
from nodeyard.placement import coherence, valet, values
from nodeyard.placement.errors import Malformed, Place
from nodeyard.placement.problem import Colocation, Level, Rule, Strategy
from nodeyard.placement.resources import read_resources
from nodeyard.placement.stack import GroupSpec, NodeSpec, StackSpec


def _keys(spec: Any) -> dict[str, str]:
    return {field.name.replace("_", "-"): field.name for field in fields(spec)}


_KEYS = {spec: _keys(spec) for spec in (StackSpec, NodeSpec, GroupSpec, Colocation)}
_read_rule = values.choice(Rule)
_read_level = values.choice(Level)
_read_strategy = values.choice(Strategy)


def read_stack(
    data: Any, *, strategy: Strategy | None = None, default_name: str | None = None
) -> StackSpec:
    """Read a stack, or Valet's create request. `strategy` replaces the stack's own."""
    if not valet.is_request(data):
        return _stack(data, strategy, default_name)
    translation = valet.translate(data)
    try:
        return _stack(translation.stack, strategy, default_name)
    except Malformed as error:
        raise Malformed(translation.origin(error.place), error.cause) from None


def origin(data: Any, place: Place) -> Place:
    """Return where in `data` a place in the stack that was read from it comes from."""
    return valet.translate(data).origin(place) if valet.is_request(data) else place


def write_stack(stack: StackSpec) -> dict[str, Any]:
    """Return JSON data that reads back equal. What is not set is left out."""
    return _written(stack) | {
        "nodes": {entry: _written(node) for entry, node in stack.nodes.items()},
        "groups": {key: _written(group) for key, group in stack.groups.items()},
        "colocations": [_written(colocation) for colocation in stack.colocations],
    }


def _written(spec: Any) -> dict[str, Any]:
    data: dict[str, Any] = {}
    for key, attribute in _KEYS[type(spec)].items():
        value = getattr(spec, attribute)
        if isinstance(value, StrEnum):
            data[key] = value.value
        elif value is not None and (value not in ((), {}) or key == "hosts"):
            data[key] = list(value) if isinstance(value, tuple) else value
    return data


def _stack(data: Any, strategy: Strategy | None, default_name: str | None) -> StackSpec:
    if isinstance(data, Mapping) and "hosts" in data and "nodes" not in data:
        raise Malformed((), "this lists hosts, and a stack lists `nodes`")
    top = values.Section(values.without_anchors(data), (), _KEYS[StackSpec])
    name = top.get("name", _stack_name, default_name) or top.need("name", _stack_name)
    nodes, groups = top.need("nodes", values.mapping), top.get("groups", values.mapping, {})
    colocations = top.get("colocations", values.sequence, ())
    if not nodes:
        raise Malformed(("nodes",), "a stack needs at least one")
    values.at_most(len(nodes), limits.STACK_MEMBERS, "nodes", ("nodes",))
    values.at_most(len(groups), limits.STACK_GROUPS, "groups", ("groups",))
    values.at_most(len(colocations), limits.STACK_COLOCATIONS, "colocations", ("colocations",))
    own_strategy = top.get("strategy", _read_strategy, Strategy.PACK)
    stack = StackSpec(
        name=name,
        nodes={
            values.name(key, ("nodes", key)): _node(value, ("nodes", key))
            for key, value in nodes.items()
        },
        groups={
            values.name(key, ("groups", key)): _group(value, ("groups", key))
            for key, value in groups.items()
        },
        colocations=tuple(_colocation(v, ("colocations", i)) for i, v in enumerate(colocations)),
        strategy=strategy or own_strategy,
        provider=top.get("provider", values.text, None),
    )
    coherence.check(stack)
    return stack


def _stack_name(value: Any, place: Place) -> str:
    return values.name(value, place, limits.NAME_LENGTH)


def _node(data: Any, place: Place) -> NodeSpec:
    node = values.Section(data, place, _KEYS[NodeSpec])
    label = node.get("label", values.text, None)
    resources = node.get("resources", values.mapping, {})
    return NodeSpec(
        label=label,
        count=node.get("count", values.whole, None),
        resources=read_resources(resources, node.place("resources"), partial=label is not None),
        hosts=node.get("hosts", _hosts, None),
        excluded_hosts=node.get("excluded-hosts", _hosts, ()),
        zone=node.get("zone", values.text, None),
        attributes=node.get("attributes", values.attributes, {}),
        max_per_host=node.get("max-per-host", _positive, None),
        host_count=node.get("host-count", _positive, None),
    )


def _hosts(value: Any, place: Place) -> tuple[str, ...]:
    values.at_most(len(values.sequence(value, place)), limits.HOSTS_IN_FILE, "hosts", place)
    return values.texts(value, place)


def _positive(value: Any, place: Place) -> int:
    if not (found := values.whole(value, place)):
        raise Malformed(place, "it must be at least 1; leave it out for no limit")
    return found


def _group(data: Any, place: Place) -> GroupSpec:
    group = values.Section(data, place, _KEYS[GroupSpec])
    return GroupSpec(
        type=group.need("type", _read_rule),
        level=group.get("level", _read_level, Level.HOST),
        members=group.get("members", values.texts, ()),
        name=group.get("name", values.name, None),
    )


def _colocation(data: Any, place: Place) -> Colocation:
    limit = values.Section(data, place, _KEYS[Colocation])
    return Colocation(
        beside=limit.need("beside", values.text),
        of=limit.need("of", values.text),
        most=limit.need("most", values.whole),
    )
