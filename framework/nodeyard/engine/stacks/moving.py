"""Taking members off their hosts: who comes along, how each moves, and where none may go."""

from collections.abc import Collection, Mapping
from contextlib import suppress

from nodeyard.engine.errors import Refused
from nodeyard.engine.provider import Provider
from nodeyard.engine.stacks import members
from nodeyard.engine.stacks.drafting import Action, Draft, narrowed, pose, variants
from nodeyard.engine.stacks.stack import Stack
from nodeyard.engine.state import State
from nodeyard.model.records import LeaseState, NodeState
from nodeyard.placement.problem import Level


def drafts_for(
    state: State,
    stack: Stack,
    leaving: Collection[str],
    excluded: Collection[str],
    may_replace: bool,
    reason: str,
) -> list[Draft]:
    """Take members off their hosts: alone, or else with as few of their companions as will do."""
    provider, record = state.providers[stack.record.provider], stack.record
    ways = [{member: _how_to_move(state, stack, member, may_replace) for member in leaving}]
    with suppress(Refused):  # then the others cannot come along
        for level in Level:
            companions = members.companions(stack, up_to=level)
            tied = dict.fromkeys(each for member in leaving for each in companions.get(member, ()))
            if more := [member for member in tied if member not in ways[-1]]:
                ways.append(
                    ways[-1] | {m: _how_to_move(state, stack, m, may_replace) for m in more}
                )
    drafts = []
    for actions in ways:
        roster = [m for m in record.members if m in actions or stack.lease_of(m)]
        barred = _barred(provider, stack, actions, excluded)
        for lenient in variants(provider):
            # A running instance cannot wait for room, so it takes only what is there.
            waits = lenient and Action.MIGRATE not in actions.values()
            problem = pose(state, record, actions, roster=roster, lenient=waits, forgive=lenient)
            drafts.append(
                Draft(
                    record=record,
                    actions=actions,
                    reason=reason,
                    problem=narrowed(problem, actions, excluded=barred),
                    lenient=lenient,
                )
            )
    return drafts


def _barred(
    provider: Provider, stack: Stack, actions: Mapping[str, Action], excluded: Collection[str]
) -> dict[str, dict[str, str]]:
    """Say where each that moves may not go, and why.

    None takes another's place: they would meet there, and for good if one of the moves failed.
    """
    hosts = {name: known.seen.host for name, known in provider.fleet.hosts.items()}
    sources = {member: members.host_of(stack.lease_of(member)) or "" for member in actions}
    running = {sources[m] for m, action in actions.items() if action is not Action.REPLAN}
    levels = {level for member in actions for level in stack.outline.apart.get(member, ())}
    level = max(levels, key=list(Level).index, default=Level.HOST)
    taken = {hosts[name].domain(level) for name in running if name in hosts}
    near = {name: host.domain(level) for name, host in hosts.items() if host.domain(level) in taken}
    by_source = {
        source: {
            name: f"is in the {level} of another that moves"
            for name, domain in near.items()
            if domain != near.get(source)
        }
        | dict.fromkeys(running, "is the host of another that moves")
        | dict.fromkeys(excluded, "is excluded")
        | {source: "is the host that it leaves"}
        for source in set(sources.values())
    }
    return {member: by_source[source] for member, source in sources.items()}


def _how_to_move(state: State, stack: Stack, member: str, may_replace: bool) -> Action:
    provider, lease = state.providers[stack.record.provider], stack.lease_of(member)
    if lease is None:
        raise Refused("wrong-state", f"{member} has no host at the moment")
    if target := members.target_of(state, stack, member):
        raise Refused("wrong-state", f"{member} is moving already, to {target}")
    if members.has_not_started(state, lease):
        return Action.REPLAN
    if not provider.policy.migrates or provider.cannot_migrate:
        obstacle = provider.cannot_migrate or f"{provider.name} cannot move a running instance"
    elif (found := members.standing(state, stack, member))[0] is not members.MemberState.READY:
        obstacle = f"it is {found[0]} ({found[1]})"
    else:
        return Action.MIGRATE
    if (node := members.node_of(state, lease)) and node.state is NodeState.HELD:
        raise Refused("wrong-state", f"{member} cannot move live: {obstacle}; its node is held")
    if not may_replace:
        cure = "with --replace it gets a new node, and its disk is lost"
        raise Refused("wrong-state", f"{member} cannot move live: {obstacle}; {cure}")
    return Action.RELOCATE if lease.state is LeaseState.ACTIVE else Action.REPLACE
