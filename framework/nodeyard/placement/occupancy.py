"""What a hosts file says is there already, as `compose` takes it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from nodeyard.placement import values
from nodeyard.placement.coherence import hint
from nodeyard.placement.composing import Label, demand_of
from nodeyard.placement.errors import Malformed
from nodeyard.placement.grouping import Neighbour
from nodeyard.placement.hostlist import HostList, ListedHost
from nodeyard.placement.naming import entry_of
from nodeyard.placement.problem import SLACK, Demand, Host
from nodeyard.placement.stack import NodeSpec, StackSpec
from nodeyard.sdk import add, scale
from nodeyard.text import quote


@dataclass(frozen=True, slots=True)
class Occupancy:
    hosts: list[Host]
    staying: dict[str, str]
    neighbours: list[Neighbour]


def occupancy(listing: HostList, stack: StackSpec, labels: Mapping[str, Label]) -> Occupancy:
    """Faults have their place in the hosts file."""
    hosts = []
    staying: dict[str, str] = {}
    placements: list[tuple[str, str]] = []
    joined: dict[str, list[str]] = {name: [] for name in listing.groups}
    for listed in listing.hosts:
        name = listed.host.name
        known: list[tuple[Demand, int]] = []
        for index, member in enumerate(listed.members):
            with values.inside("hosts", name, "members", index):
                known.append((demand_of(_node_of(stack, member, staying), labels), 1))
            staying[member] = name
        for index, other in enumerate(listed.others):
            with values.inside("hosts", name, "others", index):
                known.append((demand_of(other.node, labels), other.node.count or 0))
            for _ in range(other.node.count or 0):
                placements.append((member := f"#{len(placements) + 1}", name))
                for group in other.groups:
                    joined[group].append(member)
        hosts.append(_occupied(listed, known))
    groups = {
        name: replace(group, members=tuple(joined[name])) for name, group in listing.groups.items()
    }
    others = StackSpec(name="others", nodes={}, groups=groups)
    return Occupancy(hosts, staying, [Neighbour(others, placements)])


def _node_of(stack: StackSpec, member: str, staying: Mapping[str, str]) -> NodeSpec:
    if member in staying:
        raise Malformed((), f"{member} is already on {staying[member]}")
    if (entry := entry_of(stack, member)) is None:
        names = [name if entry_of(stack, name) else f"{name}-0" for name in stack.nodes]
        cause = f"the stack {stack.name} has no member {quote(member)}{hint(member, names)}"
        raise Malformed((), cause)
    return stack.nodes[entry]


def _occupied(listed: ListedHost, known: list[tuple[Demand, int]]) -> Host:
    """A host's usage is at least what is listed on it. Any more than that is strangers'."""
    host = listed.host
    if not known:
        return replace(host, strangers=True) if any(host.usage.values()) else host
    explained = add(*(scale(demand.amounts, count) for demand, count in known))
    unsized = any(not each.node.label and not each.node.resources for each in listed.others)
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
