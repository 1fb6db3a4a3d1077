"""Reads a hosts file: the hosts, what already runs on them, and what each label demands."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field, PlainValidator

from nodeyard.placement import fields
from nodeyard.placement.errors import Malformed
from nodeyard.placement.fields import ByName, ByText, Items, Section, Text, Unchecked
from nodeyard.placement.problem import Host
from nodeyard.placement.problem_builder import Label
from nodeyard.placement.resources import read_resources, read_supply
from nodeyard.placement.stack_checks import hint
from nodeyard.placement.stack_file import GroupRule, Workload
from nodeyard.util import limits
from nodeyard.util.text import quote


def _ratios(value: Any) -> dict[str, float]:
    if not isinstance(value, Mapping):
        raise Malformed((), "expected a ratio for each resource, such as {cores: 4}")
    ratios = {fields.text(key, (key,)): fields.number(item, (key,)) for key, item in value.items()}
    for name, ratio in ratios.items():
        if not ratio:
            raise Malformed((name,), "a ratio must be above 0; 1 is no overcommit")
    return ratios


def _share(value: Any) -> float:
    if isinstance(value, str) and value.rstrip().endswith("%"):
        if (share := fields.number(value.rstrip()[:-1]) / 100) > 1:
            raise Malformed((), "it cannot be above 100%")
    # A bare 1 is refused, because it could mean 100% or 1%.
    elif (share := fields.number(value)) >= 1:
        raise Malformed((), "write a percentage such as 10%, or a share below 1 such as 0.1")
    return share


class Other(Workload):
    """Identical members of other stacks that run on one host."""

    count: fields.Whole = 1
    groups: Items[Text] = ()


class _Margins(Section):
    """The keys that the file sets for all hosts, and that each host can override."""

    overcommit: Annotated[dict[str, float], PlainValidator(_ratios)] = Field(default_factory=dict)
    standby: Annotated[float, PlainValidator(_share)] = 0.0


class _Host(_Margins):
    resources: Unchecked = Field(default_factory=dict)
    capacity: Unchecked | None = None
    usage: Unchecked | None = None
    rack: Text | None = None
    zone: Text | None = None
    attributes: fields.Attributes = Field(default_factory=dict)
    disabled: fields.Boolean = False
    members: Items[Text] = ()
    others: Items[Annotated[Other, PlainValidator(Other.read)]] = ()


class _File(_Margins):
    # Hosts are validated one at a time, so that a large file is not held in memory twice.
    hosts: Annotated[Unchecked, fields.limited(limits.HOSTS_IN_FILE, "hosts")]
    labels: ByText[Annotated[Any, PlainValidator(read_resources)]] = Field(default_factory=dict)
    groups: ByName[Annotated[Any, PlainValidator(GroupRule.read)]] = Field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class ListedHost:
    host: Host
    members: tuple[str, ...]
    """The members of the stack being planned that are already on this host."""
    others: tuple[Other, ...]
    recorded: frozenset[str]
    """The plugins whose usage the file states."""


@dataclass(frozen=True, slots=True)
class HostList:
    hosts: list[ListedHost]
    labels: dict[str, Label]
    groups: dict[str, GroupRule]
    """The named groups of other stacks."""


def read_hosts(data: Any) -> HostList:
    if isinstance(data, Mapping) and "nodes" in data and "hosts" not in data:
        raise Malformed((), "this looks like a stack; a hosts file lists `hosts`")
    file = _File.read(fields.without_anchors(data))
    listed = [_host(name, host, file) for name, host in file.hosts.items()]
    _check_others(listed, file.groups)
    return HostList(listed, {name: Label(each) for name, each in file.labels.items()}, file.groups)


def _host(name: str, data: Any, file: _File) -> ListedHost:
    with fields.inside("hosts", name):
        given = _Host.read(data)
        supply = read_supply(given.capacity, given.usage, given.resources)
        host = Host(
            name=fields.text(name),
            rack=given.rack,
            zone=given.zone,
            capacity=supply.capacity,
            usage=supply.usage,
            pools=supply.pools,
            overcommit=file.overcommit | given.overcommit,
            standby=given.standby if "standby" in given.model_fields_set else file.standby,
            attributes=given.attributes,
            closed="disabled" if given.disabled else None,
        )
    recorded = (plugin for plugin, each in given.resources.items() if each and each.get("usage"))
    return ListedHost(host, given.members, given.others, frozenset(recorded))


def _check_others(hosts: list[ListedHost], groups: Mapping[str, GroupRule]) -> None:
    total = 0
    for listed in hosts:
        for index, other in enumerate(listed.others):
            place = ("hosts", listed.host.name, "others", index)
            total += other.count
            fields.at_most(total, limits.STACK_MEMBERS, "others", place)
            for name in other.groups:
                if name not in groups:
                    cause = f"{quote(name)} is not under `groups`{hint(name, groups)}"
                    raise Malformed((*place, "groups"), cause)
