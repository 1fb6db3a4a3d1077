"""A hosts file: the hosts, what is on them already, and what labels demand."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from nodeyard import limits
from nodeyard.placement import values
from nodeyard.placement.coherence import hint
from nodeyard.placement.composing import Label
from nodeyard.placement.errors import Malformed, Place
from nodeyard.placement.problem import Host, Level, Rule
from nodeyard.placement.resources import read_resources, read_supply
from nodeyard.placement.stack import GroupSpec, NodeSpec
from nodeyard.sdk import Amounts
from nodeyard.text import quote

_KEYS = ("hosts", "labels", "groups", "overcommit", "standby")
_HOST_KEYS = (
    *("rack", "zone", "capacity", "usage", "resources", "attributes"),
    *("overcommit", "standby", "disabled", "members", "others"),
)


@dataclass(frozen=True, slots=True)
class Other:
    """Members of other stacks, alike and on one host."""

    node: NodeSpec
    groups: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class ListedHost:
    host: Host
    members: tuple[str, ...]
    """Those of the stack that is being planned."""
    others: tuple[Other, ...]
    recorded: frozenset[str]
    """The plugins whose usage the file states."""


@dataclass(frozen=True, slots=True)
class HostList:
    hosts: list[ListedHost]
    labels: dict[str, Label]
    groups: dict[str, GroupSpec]
    """The named groups of other stacks, without their members."""


def read_hosts(data: Any) -> HostList:
    if isinstance(data, Mapping) and "nodes" in data and "hosts" not in data:
        raise Malformed((), "this is a stack, and a hosts file lists `hosts`")
    top = values.Section(values.without_anchors(data), (), _KEYS)
    hosts = top.need("hosts", values.mapping)
    values.at_most(len(hosts), limits.HOSTS_IN_FILE, "hosts", ("hosts",))
    labels = {
        values.text(name, ("labels", name)): Label(read_resources(demand, ("labels", name)))
        for name, demand in top.get("labels", values.mapping, {}).items()
    }
    groups = {
        values.name(name, ("groups", name)): _group(name, group)
        for name, group in top.get("groups", values.mapping, {}).items()
    }
    overcommit, standby = top.get("overcommit", _ratios, {}), top.get("standby", _share, 0.0)
    listed = [_host(name, host, overcommit, standby) for name, host in hosts.items()]
    _check_others(listed, groups)
    return HostList(listed, labels, groups)


def _host(name: str, data: Any, overcommit: Amounts, standby: float) -> ListedHost:
    place = ("hosts", name)
    host = values.Section(data, place, _HOST_KEYS)
    records = host.get("resources", values.mapping, {})
    capacity, usage = (host.get(key, values.mapping, {}) for key in ("capacity", "usage"))
    with values.inside(*place):
        supply = read_supply(capacity, usage, records)
    others = host.get("others", values.sequence, ())
    return ListedHost(
        Host(
            name=values.text(name, place),
            rack=host.get("rack", values.text, None),
            zone=host.get("zone", values.text, None),
            capacity=supply.capacity,
            usage=supply.usage,
            pools=supply.pools,
            overcommit={**overcommit, **host.get("overcommit", _ratios, {})},
            standby=host.get("standby", _share, standby),
            attributes=host.get("attributes", values.attributes, {}),
            closed="disabled" if host.get("disabled", values.boolean, False) else None,
        ),
        host.get("members", values.texts, ()),
        tuple(_other(other, (*place, "others", index)) for index, other in enumerate(others)),
        frozenset(plugin for plugin, record in records.items() if record and record.get("usage")),
    )


def _other(data: Any, place: Place) -> Other:
    other = values.Section(data, place, ("groups", "count", "label", "resources"))
    label = other.get("label", values.text, None)
    resources = other.get("resources", values.mapping, {})
    node = NodeSpec(
        label=label,
        count=other.get("count", values.whole, 1),
        resources=read_resources(resources, other.place("resources"), partial=label is not None),
    )
    return Other(node, other.get("groups", values.texts, ()))


def _check_others(hosts: list[ListedHost], groups: Mapping[str, GroupSpec]) -> None:
    total = 0
    for listed in hosts:
        for index, other in enumerate(listed.others):
            place = ("hosts", listed.host.name, "others", index)
            total += other.node.count or 0
            values.at_most(total, limits.STACK_MEMBERS, "others", place)
            for name in other.groups:
                if name not in groups:
                    cause = f"{quote(name)} is not under `groups`{hint(name, groups)}"
                    raise Malformed((*place, "groups"), cause)


def _group(name: str, data: Any) -> GroupSpec:
    group = values.Section(data, ("groups", name), ("type", "level"))
    level = group.get("level", values.choice(Level), Level.HOST)
    return GroupSpec(type=group.need("type", values.choice(Rule)), level=level, name=name)


def _ratios(value: Any, place: Place) -> dict[str, float]:
    if not isinstance(value, Mapping):
        raise Malformed(place, "expected a ratio for each resource, such as {cores: 4}")
    ratios = {
        values.text(name, (*place, name)): values.number(ratio, (*place, name))
        for name, ratio in value.items()
    }
    for name, ratio in ratios.items():
        if not ratio:
            raise Malformed((*place, name), "a ratio must be above 0; 1 is no overcommit")
    return ratios


def _share(value: Any, place: Place) -> float:
    if isinstance(value, str) and value.rstrip().endswith("%"):
        if (share := values.number(value.rstrip()[:-1], place) / 100) > 1:
            raise Malformed(place, "it cannot be above 100%")
    # A bare 1 might mean all of it or 1%.
    elif (share := values.number(value, place)) >= 1:
        raise Malformed(place, "write a percentage such as 10%, or a share below 1 such as 0.1")
    return share
