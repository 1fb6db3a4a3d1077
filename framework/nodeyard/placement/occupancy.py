"""Converts the members that a hosts file lists as already running into inputs for `compose`."""

from collections.abc import Mapping
from dataclasses import replace

from nodeyard.placement import fields
from nodeyard.placement.errors import Malformed
from nodeyard.placement.hosts_file import HostList, ListedHost
from nodeyard.placement.neighbours import Neighbour
from nodeyard.placement.problem import SLACK, Demand, Host
from nodeyard.placement.problem_builder import Label, demand_of
from nodeyard.placement.stack import GroupSpec, NodeSpec, StackSpec, entry_of
from nodeyard.placement.stack_checks import hint
from nodeyard.sdk import add, scale
from nodeyard.util.text import quote


def occupancy(
    listing: HostList, stack: StackSpec, labels: Mapping[str, Label]
) -> tuple[list[Host], dict[str, str], Neighbour]:
    """Return the hosts with their usage, the stack's running members, and all other members."""
    hosts = []
    staying: dict[str, str] = {}
    placements: list[tuple[str, str]] = []
    joined: dict[str, list[str]] = {name: [] for name in listing.groups}
    for listed in listing.hosts:
        name = listed.host.name
        known: list[tuple[Demand, int]] = []
        for index, member in enumerate(listed.members):
            with fields.inside("hosts", name, "members", index):
                known.append((demand_of(_node_of(stack, member, staying), labels), 1))
            staying[member] = name
        for index, other in enumerate(listed.others):
            node = NodeSpec(label=other.label, resources=other.resources)
            with fields.inside("hosts", name, "others", index):
                known.append((demand_of(node, labels), other.count))
            for _ in range(other.count):
                placements.append((member := f"#{len(placements) + 1}", name))
                for group in other.groups:
                    joined[group].append(member)
        hosts.append(_occupied(listed, known))
    groups = {
        name: GroupSpec(type=rule.type, level=rule.level, members=tuple(joined[name]), name=name)
        for name, rule in listing.groups.items()
    }
    others = StackSpec(name="others", nodes={}, groups=groups)
    return hosts, staying, Neighbour(others, placements)


def _node_of(stack: StackSpec, member: str, staying: Mapping[str, str]) -> NodeSpec:
    if member in staying:
        raise Malformed((), f"{member} is already on {staying[member]}")
    if (entry := entry_of(stack, member)) is None:
        names = [name if entry_of(stack, name) else f"{name}-0" for name in stack.nodes]
        cause = f"the stack {stack.name} has no member {quote(member)}{hint(member, names)}"
        raise Malformed((), cause)
    return stack.nodes[entry]


def _occupied(listed: ListedHost, known: list[tuple[Demand, int]]) -> Host:
    """Raise the host's usage to cover its listed members. Extra usage means other instances."""
    host = listed.host
    if not known:
        return replace(host, strangers=True) if any(host.usage.values()) else host
    explained = add(*(scale(demand.amounts, count) for demand, count in known))
    unsized = any(not each.label and not each.resources for each in listed.others)
    unexplained = any(used > explained.get(name, 0) + SLACK for name, used in host.usage.items())
    pools = dict(host.pools)
    for demand, count in known:
        for name in (demand.requests.keys() & pools.keys()) - listed.recorded:
            for _ in range(count):
                if (allocation := pools[name].allocate(demand.requests[name])) is None:
                    break
                pools[name] = pools[name].take(allocation)
    usage = {name: max(explained.get(name, 0), used) for name, used in host.usage.items()}
    return replace(
        host, usage=explained | usage, pools=pools, strangers=unexplained and not unsized
    )
