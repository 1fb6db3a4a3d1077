"""Turns a proposed change to a stack into a problem for the solver, without changing state."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from nodeyard.engine.stacks import members
from nodeyard.engine.state import State
from nodeyard.engine.state.errors import Refused
from nodeyard.engine.state.hosts import DELETING, YIELDING, Health
from nodeyard.engine.state.provider import Provider
from nodeyard.engine.state.stacks import Action, Stack
from nodeyard.engine.state.state import move_key
from nodeyard.model.records import Node, NodeState, StackRecord
from nodeyard.placement.errors import Malformed
from nodeyard.placement.neighbours import Neighbour, second_place
from nodeyard.placement.problem import Group, Host, Level, Member, Problem, Rule, with_bookings
from nodeyard.placement.problem_builder import Label, compose
from nodeyard.placement.problem_inputs import Search
from nodeyard.placement.stack import StackSpec

_VACATING = (Action.REMOVE, Action.REPLACE, Action.REPLAN)


def variants(provider: Provider) -> tuple[bool, ...]:
    """Return the values of `lenient` to search with: True too, if that adds capacity or hosts."""
    hosts = provider.hosts
    reclaimable = any(account in YIELDING for _, account in hosts.bookings.values())
    return (False, True) if reclaimable or hosts.refusing else (False,)


def build_problem(
    state: State,
    record: StackRecord,
    actions: Mapping[str, Action],
    *,
    roster: Collection[str] | None,
    lenient: bool,
    allow_violations: bool = True,
    allow_refusing: bool = False,
    search: Search | None = None,
) -> Problem:
    """Build the problem of placing the members that have an action or have no host.

    `roster` lists the members to include, and None means all that the spec calls for. `lenient`
    counts spare and deleting nodes as free capacity, and allows hosts that recently refused a
    launch; `allow_refusing` does only the latter. With `allow_violations`, members that stay
    where they are may break rules among themselves.
    """
    provider, stack = state.providers[record.provider], state.stacks.get(record.id)
    places = {
        member: current
        for member in (stack.record.members if stack else ())
        if stack and member not in actions and (current := members.hosts_of(state, stack, member))
    }
    stacks = members.stacks_on(state, provider)
    others = [other for other in stacks if other is not stack and _affects_other_stacks(other)]
    neighbours = [_neighbour(state, other, record.tenant) for other in others]
    named = {host for each in neighbours for _, host in each.placements}.union(*places.values())
    unknown = sorted(named - provider.hosts.by_name.keys())
    hosts = _hosts(state, provider, stack, others, actions, lenient, allow_refusing)
    hosts += [Host(name=name, closed="unknown") for name in unknown]
    try:
        problem = compose(
            record.spec,
            hosts,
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
            return replace(member, excused=True) if allow_violations or is_moving else member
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
    """Restrict the hosts of the named members. `excluded` maps member to host to reason."""

    def narrow(member: Member) -> Member:
        if member.name not in names:
            return member
        reasons = dict((excluded or {}).get(member.name, {}))
        if candidates is not None:
            reasons |= {
                host: member.obstacles.get(host, "is not among the hosts that the stack allows it")
                for host in candidates
                if member.candidates is not None and host not in member.candidates
            }
        return replace(
            member,
            candidates=member.candidates if candidates is None else frozenset(candidates),
            excluded=member.excluded.union(reasons),
            obstacles={**member.obstacles, **reasons} if reasons else member.obstacles,
        )

    return replace(problem, members=[narrow(member) for member in problem.members])


def _as_launched(member: Member, node: Node | None) -> Member:
    """Use the size that a migrating instance was launched with, even if its label has changed."""
    if node is None or node.booking is None:
        return member
    return replace(member, demand=replace(member.demand, amounts=dict(node.booking.amounts)))


def _affects_other_stacks(stack: Stack) -> bool:
    groups = stack.record.spec.groups.values()
    return any(group.name or group.type is Rule.EXCLUSIVITY for group in groups)


def _neighbour(state: State, stack: Stack, tenant: str) -> Neighbour:
    """Omit affinity members on dead hosts, or two stacks would hold each other on such a host."""
    known = state.providers[stack.record.provider].hosts.by_name
    tied = {member for _, tie in stack.outline.ties for member in tie}
    placements = [
        (member, host)
        for member in stack.record.members
        for host in members.hosts_of(state, stack, member)
        if not (member in tied and host in known and known[host].health is Health.DEAD)
    ]
    own = stack.record.tenant == tenant
    return Neighbour(stack.record.spec if own else _anonymized(stack.record), placements)


def _anonymized(record: StackRecord) -> StackSpec:
    """Hide the name of another tenant's stack, and keep its named groups from being joined."""
    groups = {
        key: replace(group, name=group.name and f"\0{record.tenant}\0{group.name}")
        for key, group in record.spec.groups.items()
    }
    return replace(record.spec, name=f"(stack {record.serial}, another tenant's)", groups=groups)


def _labels(provider: Provider, record: StackRecord) -> dict[str, Label]:
    """Describe the stack's labels. One that left the config is empty, so its members can stay."""
    hosts = provider.hosts
    return {
        label: Label(hosts.inventory.labels.get(label, {}), frozenset(hosts.able_to_run(label)))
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
    allow_refusing: bool,
) -> list[Host]:
    hosts = provider.hosts
    known_keys: set[str] = set()
    vacated: set[str] = set()
    for each in filter(None, (stack, *others)):
        for member, leases in each.leases.items():
            nodes = [node for lease in leases for node in state.nodes_of(lease)]
            keys = [*(lease.id for lease in leases), *(n.id for n in nodes), *map(move_key, nodes)]
            if each is not stack or actions.get(member) not in _VACATING:
                known_keys.update(keys)
            elif all(node.state is not NodeState.HELD for node in nodes):
                vacated.update(keys)
    found = []
    for host in hosts.ledger.hosts:
        bookings = hosts.ledger.on(host.name)
        counted = {
            key: booking
            for key, (booking, account) in bookings.items()
            if key not in vacated and not (lenient and account in YIELDING)
        }
        refusing = host.name in hosts.refusing and not (lenient or allow_refusing)
        found.append(
            replace(
                with_bookings(host, list(counted.values())),
                strangers=host.strangers
                or any(
                    key not in known_keys and bookings[key][1] not in DELETING for key in counted
                ),
                closed=host.closed or ("refusing" if refusing else None),
            )
        )
    return found


def _with_sources(problem: Problem, stack: str, sources: Mapping[str, str]) -> Problem:
    """Add a copy of each moving member on its source host: rules must hold if the move fails."""
    copies = {
        member.name: replace(member, name=f"{stack}/{member.name}", host=sources[member.name])
        for member in problem.members
        if member.name in sources
    }
    if not copies:
        return problem
    groups = [
        replace(
            group, members=(*group.members, *(copies[m].name for m in group.members if m in copies))
        )
        for group in problem.groups
    ]
    return replace(problem, members=[*problem.members, *copies.values()], groups=groups)


def _counted_once(problem: Problem, stack: str) -> Problem:
    """Count a moving member once in a quorum, since a larger quorum allows more on one host."""
    names = {member.name for member in problem.members}
    groups, pairs = [], dict[str, tuple[str, str]]()
    for group in problem.groups:
        copies = {
            member: copy
            for member in (group.members if group.rule is Rule.QUORUM else ())
            if (copy := second_place(member) if "/" in member else f"{stack}/{member}") in names
        }
        if not copies:
            groups.append(group)
            continue
        nested = {f"{member} (moving)": (member, copy) for member, copy in copies.items()}
        paired, pairs = {*copies, *copies.values()}, pairs | nested
        single = tuple(member for member in group.members if member not in paired)
        groups.append(replace(group, members=single, groups=(*group.groups, *nested)))
    groups += [
        Group(name=name, rule=Rule.AFFINITY, level=Level.HOST, members=pair)
        for name, pair in pairs.items()
    ]
    return replace(problem, groups=groups)
