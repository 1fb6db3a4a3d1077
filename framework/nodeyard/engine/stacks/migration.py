"""Plans moves off a host: which members move together, by what method, and to which hosts."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace

from nodeyard.engine.stacks import members
from nodeyard.engine.stacks.drafts import build_problem, narrowed, variants
from nodeyard.engine.state import State
from nodeyard.engine.state.errors import Refused
from nodeyard.engine.state.provider import Provider
from nodeyard.engine.state.stacks import Action, Draft, Stack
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
    """Return drafts that move the members alone, then with more and more of their companions."""
    provider, record = state.providers[stack.record.provider], stack.record
    options = [{member: _how_to_move(state, stack, member, may_replace) for member in leaving}]
    with suppress(Refused):  # A companion cannot move, so no wider draft is possible.
        for level in Level:
            companions = members.companions(stack, up_to=level)
            tied = dict.fromkeys(each for member in leaving for each in companions.get(member, ()))
            if more := [member for member in tied if member not in options[-1]]:
                added = {member: _how_to_move(state, stack, member, may_replace) for member in more}
                options.append(options[-1] | added)
    drafts = []
    for actions in options:
        roster = [m for m in record.members if m in actions or stack.lease_of(m)]
        forbidden = _forbidden_hosts(provider, stack, actions, excluded)
        draft = Draft(record=record, actions=actions, reason=reason)
        for lenient in variants(provider):
            # A live migration cannot wait for capacity to be freed.
            waits = lenient and Action.MIGRATE not in actions.values()
            problem = build_problem(
                state, record, actions, roster=roster, lenient=waits, allow_refusing=lenient
            )
            problem = narrowed(problem, actions, excluded=forbidden)
            drafts.append(replace(draft, problem=problem, lenient=lenient))
    return drafts


def _forbidden_hosts(
    provider: Provider, stack: Stack, actions: Mapping[str, Action], excluded: Collection[str]
) -> dict[str, dict[str, str]]:
    """Map each moving member to the hosts that it may not move to, with the reason for each.

    No member may take another's place. They would share it until both moves end, or if one fails.
    """
    hosts = {name: known.seen.host for name, known in provider.hosts.by_name.items()}
    sources = {member: members.host_of(stack.lease_of(member)) or "" for member in actions}
    running = {sources[m] for m, action in actions.items() if action is not Action.REPLAN}
    levels = {level for member in actions for level in stack.outline.apart.get(member, ())}
    level = max(levels, key=list(Level).index, default=Level.HOST)
    taken = {hosts[name].domain(level) for name in running if name in hosts}
    near = {name: host.domain(level) for name, host in hosts.items() if host.domain(level) in taken}
    by_source = {
        source: {
            name: f"is in the {level} of another moving member"
            for name, domain in near.items()
            if domain != near.get(source)
        }
        | dict.fromkeys(running, "is the host of another moving member")
        | dict.fromkeys(excluded, "is excluded")
        | {source: "is its current host"}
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
        remedy = "with --replace it gets a new node, and its disk is lost"
        raise Refused("wrong-state", f"{member} cannot move live: {obstacle}; {remedy}")
    return Action.RELOCATE if lease.state is LeaseState.ACTIVE else Action.REPLACE
