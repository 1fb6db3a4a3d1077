"""A change to a stack, as a problem for the solver. Nothing here changes the state."""

import enum
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from nodeyard.engine.errors import Refused
from nodeyard.engine.hosts.fleet import GOING, YIELDING, Health
from nodeyard.engine.provider import Provider
from nodeyard.engine.stacks import members
from nodeyard.engine.stacks.stack import Stack
from nodeyard.engine.state import State, move_key
from nodeyard.model.records import Node, NodeState, StackRecord
from nodeyard.placement.composing import Label, compose
from nodeyard.placement.errors import Malformed
from nodeyard.placement.grouping import Neighbour, second_place
from nodeyard.placement.loading import loaded
from nodeyard.placement.problem import Group, Host, Level, Member, Problem, Rule
from nodeyard.placement.stack import StackSpec
from nodeyard.placement.wish import Search


class Action(enum.StrEnum):
    ADD = "add"
    KEEP = "keep"
    REMOVE = "remove"
    REPLACE = "replace"  # its node goes, and then another comes
    REPLAN = "replan"  # it has not started, and may get another host
    MIGRATE = "migrate"
    RELOCATE = "relocate"  # another node comes elsewhere, and then its own goes


_VACATING = (Action.REMOVE, Action.REPLACE, Action.REPLAN)


@dataclass(frozen=True, kw_only=True, slots=True)
class Draft:
    record: StackRecord
    """The stack as it would be."""
    actions: Mapping[str, Action]
    """By member. Those that it leaves alone are not among them."""
    reason: str
    problem: Problem | None = None
    """None if the provider chooses hosts."""
    lenient: bool = False
    """Whether it counts on spare nodes giving way, deletes ending, and hosts that refused."""

    def is_like(self, other: "Draft") -> bool:
        return all(
            (
                self.record.provider == other.record.provider,
                self.record.spec == other.record.spec,
                self.actions == other.actions,
                self.lenient == other.lenient,
            )
        )


def variants(provider: Provider) -> tuple[bool, ...]:
    """Return the values of `lenient` that are worth a search."""
    fleet = provider.fleet
    yielding = any(account in YIELDING for _, account in fleet.bookings.values())
    return (False, True) if yielding or fleet.refusing else (False,)


def pose(
    state: State,
    record: StackRecord,
    actions: Mapping[str, Action],
    *,
    roster: Collection[str] | None,
    lenient: bool,
    excuse: bool = True,
    forgive: bool = False,
    search: Search | None = None,
) -> Problem:
    """Ask for hosts for the members that have none, or that have an action.

    Without a `roster`, the members are all that the spec calls for. With `excuse`, it is no
    obstacle that those which stay break a rule among themselves. `forgive` is the part of
    `lenient` that lets in the hosts which refused lately.
    """
    provider, stack = state.providers[record.provider], state.stacks.get(record.id)
    places = {
        member: hosts
        for member in (stack.record.members if stack else ())
        if stack and member not in actions and (hosts := members.hosts_of(state, stack, member))
    }
    others = [
        other
        for other in members.stacks_on(state, provider)
        if other is not stack and _bears_on_others(other)
    ]
    neighbours = [_neighbour(state, other, record.tenant) for other in others]
    named = {host for each in neighbours for _, host in each.placements}.union(*places.values())
    ghosts = [
        Host(name=name, closed="unknown") for name in sorted(named - provider.fleet.hosts.keys())
    ]
    try:
        problem = compose(
            record.spec,
            [*_hosts(state, provider, stack, others, actions, lenient, forgive), *ghosts],
            _labels(provider, record),
            staying={member: hosts[-1] for member, hosts in places.items()},
            roster=roster,
            neighbours=neighbours,
            search=search,
        )
    except Malformed as error:
        raise Refused("invalid-request", str(error)) from None

    def adjusted(member: Member) -> Member:
        if member.host is not None:
            is_moving = len(places.get(member.name, ())) > 1
            return replace(member, excused=True) if excuse or is_moving else member
        if stack and actions.get(member.name) is Action.MIGRATE:
            return _as_launched(member, members.node_of(state, stack.lease_of(member.name)))
        if stack and actions.get(member.name) in (Action.REPLAN, Action.REPLACE):
            return replace(member, prefer=members.host_of(stack.lease_of(member.name)))
        return member

    problem = replace(problem, members=[adjusted(member) for member in problem.members])
    sources = {member: hosts[0] for member, hosts in places.items() if len(hosts) > 1}
    return _counted_once(_with_sources(problem, record.id, sources), record.id)


def narrowed(
    problem: Problem,
    names: Collection[str],
    *,
    candidates: Collection[str] | None = None,
    excluded: Mapping[str, Mapping[str, str]] | None = None,
) -> Problem:
    """Give some members fewer hosts to choose from. `excluded` has the reason for each host."""

    def narrow(member: Member) -> Member:
        if member.name not in names:
            return member
        barred = dict((excluded or {}).get(member.name, {}))
        if candidates is not None:
            barred |= {
                host: member.obstacles.get(host, "is not among its hosts in the stack")
                for host in candidates
                if member.candidates is not None and host not in member.candidates
            }
        return replace(
            member,
            candidates=member.candidates if candidates is None else frozenset(candidates),
            excluded=member.excluded.union(barred),
            obstacles={**member.obstacles, **barred} if barred else member.obstacles,
        )

    return replace(problem, members=[narrow(member) for member in problem.members])


def _as_launched(member: Member, node: Node | None) -> Member:
    """An instance that moves keeps its size, whatever its label has become."""
    if node is None or node.booking is None:
        return member
    return replace(member, demand=replace(member.demand, amounts=dict(node.booking.amounts)))


def _bears_on_others(stack: Stack) -> bool:
    groups = stack.record.spec.groups.values()
    return any(group.name or group.type is Rule.EXCLUSIVITY for group in groups)


def _neighbour(state: State, stack: Stack, tenant: str) -> Neighbour:
    """Affinity to a member on a dead host would keep each stack there for the other's sake."""
    known = state.providers[stack.record.provider].fleet.hosts
    tied = {member for _, tie in stack.outline.ties for member in tie}
    placements = [
        (member, host)
        for member in stack.record.members
        for host in members.hosts_of(state, stack, member)
        if not (member in tied and host in known and known[host].health is Health.DEAD)
    ]
    own = stack.record.tenant == tenant
    return Neighbour(stack.record.spec if own else _as_a_strangers(stack.record), placements)


def _as_a_strangers(record: StackRecord) -> StackSpec:
    """Another tenant's stack goes unnamed, and its named groups are none that ours can join."""
    groups = {
        key: replace(group, name=group.name and f"\0{record.tenant}\0{group.name}")
        for key, group in record.spec.groups.items()
    }
    return replace(record.spec, name=f"(stack {record.serial}, another tenant's)", groups=groups)


def _labels(provider: Provider, record: StackRecord) -> dict[str, Label]:
    """A label that has left the config is no obstacle while its members stay."""
    fleet = provider.fleet
    return {
        label: Label(fleet.inventory.labels.get(label, {}), frozenset(fleet.suited(label)))
        for label in dict.fromkeys(node.label for node in record.spec.nodes.values())
        if label
    }


def _hosts(
    state: State,
    provider: Provider,
    stack: Stack | None,
    others: list[Stack],
    actions: Mapping[str, Action],
    lenient: bool,
    forgive: bool,
) -> list[Host]:
    fleet = provider.fleet
    familiar: set[str] = set()
    vacated: set[str] = set()
    for each in filter(None, (stack, *others)):
        for member, leases in each.leases.items():
            nodes = [node for lease in leases for node in state.nodes_of(lease)]
            keys = [*(lease.id for lease in leases), *(n.id for n in nodes), *map(move_key, nodes)]
            if each is not stack or actions.get(member) not in _VACATING:
                familiar.update(keys)
            elif all(node.state is not NodeState.HELD for node in nodes):
                vacated.update(keys)
    hosts = []
    for host in fleet.books.hosts:
        there = fleet.books.on(host.name)
        counted = {
            key: booking
            for key, (booking, account) in there.items()
            if key not in vacated and not (lenient and account in YIELDING)
        }
        refusing = host.name in fleet.refusing and not (lenient or forgive)
        hosts.append(
            replace(
                loaded(host, list(counted.values())),
                strangers=host.strangers
                or any(key not in familiar and there[key][1] not in GOING for key in counted),
                closed=host.closed or ("refusing" if refusing else None),
            )
        )
    return hosts


def _with_sources(problem: Problem, stack: str, sources: Mapping[str, str]) -> Problem:
    """A move can fail, so the rules also see a moving member on the host that it comes from."""
    twins = {
        member.name: replace(member, name=f"{stack}/{member.name}", host=sources[member.name])
        for member in problem.members
        if member.name in sources
    }
    if not twins:
        return problem
    groups = [
        replace(
            group, members=(*group.members, *(twins[m].name for m in group.members if m in twins))
        )
        for group in problem.groups
    ]
    return replace(problem, members=[*problem.members, *twins.values()], groups=groups)


def _counted_once(problem: Problem, stack: str) -> Problem:
    """A member that is on two hosts must not make its quorum larger, and so more lenient."""
    names = {member.name for member in problem.members}
    groups, pairs = [], dict[str, tuple[str, str]]()
    for group in problem.groups:
        twins = {
            member: twin
            for member in (group.members if group.rule is Rule.QUORUM else ())
            if (twin := second_place(member) if "/" in member else f"{stack}/{member}") in names
        }
        if not twins:
            groups.append(group)
            continue
        nested = {f"{member} (moving)": (member, twin) for member, twin in twins.items()}
        paired, pairs = {*twins, *twins.values()}, pairs | nested
        single = tuple(member for member in group.members if member not in paired)
        groups.append(replace(group, members=single, groups=(*group.groups, *nested)))
    groups += [
        Group(name=name, rule=Rule.AFFINITY, level=Level.HOST, members=pair)
        for name, pair in pairs.items()
    ]
    return replace(problem, groups=groups)
