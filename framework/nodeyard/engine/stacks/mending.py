"""Keeping a stack whole: replacing what is lost, and leaving the hosts that are evacuated."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial

from nodeyard.engine import keeping
from nodeyard.engine.calls import Solve, Solved
from nodeyard.engine.errors import Refused
from nodeyard.engine.hosts.fleet import Health
from nodeyard.engine.provider import Provider
from nodeyard.engine.stacks import committing, members, moving, orders
from nodeyard.engine.stacks.drafting import Action, Draft, pose, variants
from nodeyard.engine.stacks.stack import Stack
from nodeyard.engine.state import State, Watch
from nodeyard.model.records import Lease, LeaseState, NodeState
from nodeyard.placement import checker
from nodeyard.placement.problem import Plan, Status
from nodeyard.sdk import DriverError
from nodeyard.text import listed
from nodeyard.units import format_duration

_BUDGET_SECONDS = 5.0
_LOOK_SECONDS = 30.0
_LASTING_FAILURES = 3
_TRIED_ALONE = 4
_EVACUATED = "its host is evacuated"
_NO_PLACE = "there is no place for it"


@dataclass(slots=True)
class _Needs:
    placing: dict[str, Action] = field(default_factory=dict)
    causes: dict[str, None] = field(default_factory=dict)
    leaving: dict[str, bool] = field(default_factory=dict)
    """The members on evacuated hosts, each with whether it may be replaced."""
    complaints: list[str] = field(default_factory=list)
    """What only an operator can mend."""
    next_look: float = float("inf")

    def place(self, member: str, action: Action, cause: str) -> None:
        self.placing[member], self.causes[cause] = action, None

    def has_come(self, now: float, due: float) -> bool:
        """Say whether it is time. If not, look again when it is."""
        if now < due:
            self.next_look = min(self.next_look, due)
        return now >= due


def review(state: State, stack: Stack) -> None:
    provider = state.providers.get(stack.record.provider)
    obstacle = keeping.why_frozen(state)
    if provider is None:
        obstacle = f"its provider {stack.record.provider} is not in the config"
    elif provider.configured:
        obstacle = obstacle or orders.why_changed(provider, stack.record)
    if not obstacle:
        for member in list(stack.leases):
            _follow_leases(state, stack, member)
    needs = _needs(state, stack, provider) if provider else _Needs()
    if provider and stack.outline.exclusive:
        members.note_exclusive(state, provider)
    doubted = stack.displaced or stack.broken_rules
    if provider and doubted and provider.fleet.hosts and not obstacle:
        _check_rules(state, stack, provider)
        needs = _needs(state, stack, provider)

    stack.needs_plan = bool(needs.placing or needs.leaving)
    for member in stack.setbacks.keys() - needs.placing.keys() - needs.leaving.keys():
        if stack.setbacks[member].startswith(_NO_PLACE):
            del stack.setbacks[member]
    if not stack.needs_plan:
        stack.unplaced = None
        if all(len(leases) == 1 and _serves(state, leases[0]) for leases in stack.leases.values()):
            stack.failures = 0
    elif provider and not (obstacle := obstacle or orders.why_not_now(provider)):
        if state.now < stack.plan_after:
            needs.next_look = min(needs.next_look, stack.plan_after)
        elif provider.quota_wanted_after is not None:  # fresh hosts are on their way
            needs.next_look = min(needs.next_look, state.now + provider.policy.poll_interval)
        elif stack.call is None:
            _search(state, stack, provider, needs)
    if obstacle and stack.needs_plan:
        needs.next_look = min(needs.next_look, state.now + 1)
    if not (obstacle and stack.needs_plan) or obstacle.endswith("not answered yet"):
        obstacle = None
    _raise_alarm(state, stack, obstacle, needs.complaints)
    stack.stuck = {
        member: cause
        for member in (*needs.placing, *needs.leaving)
        if (cause := obstacle or _lasting_setback(stack, member))
    }
    if stack.waiting_since or stack.needs_plan or stack.troubles:
        needs.next_look = min(needs.next_look, state.now + _LOOK_SECONDS)
    if needs.next_look < float("inf"):
        state.after(max(needs.next_look - state.now, 0.001), ("stack", stack.name), _wake, stack)


def solved(state: State, call: Solve, result: Solved | DriverError) -> None:
    stack = state.stacks.get(call.stack)
    if stack is None or stack.call is not call:
        return
    tried, stack.call, stack.tried = stack.tried, None, []
    state.unkept[stack.name] = None
    provider = state.providers[stack.record.provider]
    if keeping.why_frozen(state) or orders.why_not_now(provider):
        return
    try:
        if isinstance(result, DriverError):
            raise Refused("undecided", str(result))
        if result[-1].status is not Status.PLACED:
            whole = [draft for draft in tried if draft.actions.keys() >= tried[0].actions.keys()]
            reason = result[tried.index(whole[-1])].reason
            raise Refused("impossible", reason or "there is no plan")
        fresh = _drafts(state, stack, provider, _needs(state, stack, provider))
        if draft := committing.still_good(fresh, tried[len(result) - 1], result[-1]):
            committing.carry_out(state, draft, result[-1])
            stack.unplaced, stack.reshuffle = None, False
    except Refused as refusal:
        _fail(state, stack, list(tried[0].actions), str(refusal))


def _lasting_setback(stack: Stack, member: str) -> str | None:
    cause = stack.setbacks.get(member, "")
    return cause if cause.startswith(_NO_PLACE) or stack.failures >= _LASTING_FAILURES else None


def _wake(state: State, stack: Stack) -> None:
    state.unkept[stack.name] = None


def _serves(state: State, lease: Lease) -> bool:
    node = members.node_of(state, lease)
    return lease.state is LeaseState.ACTIVE and not (node and node.move)


def _follow_leases(state: State, stack: Stack, member: str) -> None:
    """Drop the member's leases that have ended, and the old one once its successor is up."""
    for lease in stack.leases[member]:
        if lease.state is LeaseState.FAILED or lease.closed_at is not None:
            stack.set_back(state.now, member, lease.reason)
            members.note(
                state, stack.record, "member-lost", f"{member} lost its node: {lease.reason}"
            )
            keeping.let_go(state, lease, "its node was lost")
    old, successor = stack.lease_of(member), stack.successor_of(member)
    if old and successor and successor.state is LeaseState.ACTIVE:
        keeping.let_go(state, old, f"{member} is now on {members.host_of(successor)}")
    elif successor and members.has_not_started(state, successor):
        fleet = state.providers[stack.record.provider].fleet
        if fleet.hosts and (closed := fleet.why_closed(members.host_of(successor) or "")):
            stack.set_back(state.now, member, f"the host that it was to move to is {closed}")
            keeping.let_go(state, successor, f"its host is {closed}")
    for lease in stack.leases[member]:
        if lease.state is LeaseState.PENDING:
            stack.waiting_since.setdefault(lease.id, state.now)
    # Those that affinity ties may have ended up apart, if only some of them have moved.
    stack.displaced |= len(stack.leases[member]) > 1 and stack.successor_of(member) is None
    stack.leases[member] = stack.open_leases(member)
    if not stack.leases[member]:
        del stack.leases[member]


def _needs(state: State, stack: Stack, provider: Provider) -> _Needs:
    fleet, needs = provider.fleet, _Needs()
    many_have_failed = cache(partial(_many_have_failed, state, provider))
    for member in stack.record.members:
        lease = stack.lease_of(member)
        if lease is None:
            needs.place(member, Action.ADD, "a member had no node")
            continue
        node, host = members.node_of(state, lease), members.host_of(lease)
        if stack.successor_of(member):
            continue
        if members.has_not_started(state, lease):
            if host and provider.quota_known and (closed := fleet.why_closed(host)):
                needs.place(member, Action.REPLAN, f"host {host} is {closed}")
            elif stack.reshuffle:
                needs.place(member, Action.REPLAN, "a member landed on another host")
            continue
        known, record = fleet.hosts.get(host or ""), fleet.records.get(host or "")
        watch, patience = state.watches[node.id] if node else Watch(), fleet.policy.dead_after
        if node and node.state is NodeState.HELD:
            pass  # an operator wants this very node
        elif members.is_off_the_map(state, provider, lease):
            needs.complaints.append(f"{member} runs on {host}, which {provider.name} does not list")
        elif known and known.health is Health.DEAD:
            needs.place(member, Action.REPLACE, f"host {host} is dead")
        elif node and watch.broken_since is not None and not fleet.halted:
            if many := many_have_failed():
                fleet.many_failed_at = state.now
                needs.complaints.append(
                    f"{member} is kept, since {many}; "
                    f"`nodeyard node delete {node.id}` has it replaced"
                )
            elif needs.has_come(
                state.now, max(watch.broken_since, fleet.many_failed_at) + patience
            ):
                needs.place(member, Action.REPLACE, node.reason)
        elif node and watch.unreachable_since is not None:
            is_timed = known and known.health is Health.SUSPECT
            if not is_timed and needs.has_come(state.now, watch.unreachable_since + patience):
                needs.complaints.append(
                    f"{member} has been out of reach for {format_duration(patience)}; "
                    f"`nodeyard node delete {node.id}` has it replaced"
                )
        if record and record.evacuate and member not in needs.placing and _serves(state, lease):
            needs.leaving[member] = record.replace
    return needs


def _many_have_failed(state: State, provider: Provider) -> str | None:
    """After a power cut all are stopped, and their disks are sound."""
    leases = (
        stack.lease_of(m) for stack in members.stacks_on(state, provider) for m in stack.leases
    )
    found = (members.node_of(state, lease) for lease in leases if lease)
    used = [node for node in found if node and node.state is NodeState.IN_USE]
    failed, total = sum(state.watches[node.id].broken_since is not None for node in used), len(used)
    if failed <= max(1, total * provider.fleet.policy.max_silent):
        return None
    return f"{failed:,} of the {total:,} members on {provider.name} have failed at once"


def _search(state: State, stack: Stack, provider: Provider, needs: _Needs) -> None:
    try:
        drafts = _drafts(state, stack, provider, needs)
    except Refused as refusal:
        _fail(state, stack, [*needs.placing, *needs.leaving], str(refusal))
        needs.next_look = min(needs.next_look, stack.plan_after)
        return
    problems = [draft.problem for draft in drafts]
    stack.call, stack.tried = (
        Solve(stack=stack.name, problems=problems, budget=_BUDGET_SECONDS),
        drafts,
    )
    state.journal.batch.calls.append(stack.call)


def _drafts(state: State, stack: Stack, provider: Provider, needs: _Needs) -> list[Draft]:
    """Try all at once, and then a few alone: some members back are better than none."""
    reason, drafts = listed(needs.causes, most=3), []
    placing, refusal = _servable(state, stack, needs.placing)
    if placing and not stack.record.has_hosts:
        return [Draft(record=stack.record, actions=placing, reason=reason)]
    for part in _parts(stack, placing):
        unstarted = (m for m in stack.leases if members.has_not_started(state, stack.lease_of(m)))
        actions = {m: Action.REPLAN for m in unstarted if m not in needs.placing}
        actions |= {member: needs.placing[member] for member in part}
        roster = [m for m in stack.record.members if m in actions or stack.lease_of(m)]
        for lenient in variants(provider):
            problem = pose(state, stack.record, actions, roster=roster, lenient=lenient)
            drafts.append(
                Draft(
                    record=stack.record,
                    actions=actions,
                    reason=reason,
                    problem=problem,
                    lenient=lenient,
                )
            )
    for part in _parts(stack, needs.leaving):
        may_replace = all(needs.leaving[member] for member in part)
        try:
            for draft in moving.drafts_for(state, stack, part, (), may_replace, _EVACUATED):
                # A successor would wait for ever for the quota that the old node has.
                committing.refuse_if_short(state, draft)
                drafts.append(draft)
        except Refused as error:
            refusal = error
    if refusal and not drafts:
        raise refusal
    return drafts


def _servable(
    state: State, stack: Stack, placing: Mapping[str, Action]
) -> tuple[dict[str, Action], Refused | None]:
    """Leave out the members whose label cannot be had, so that they hold up no others."""
    by_label: dict[str | None, dict[str, Action]] = {}
    for member, action in placing.items():
        by_label.setdefault(committing.entry(stack.record.spec, member).label, {})[member] = action
    servable, refusal = dict[str, Action](), None
    for actions in by_label.values():
        try:
            committing.refuse_if_unservable(
                state, Draft(record=stack.record, actions=actions, reason="")
            )
            servable |= actions
        except Refused as error:
            refusal = error
    return servable, refusal


def _parts(stack: Stack, needy: Mapping[str, object]) -> list[list[str]]:
    """Return all of them; and then some smaller sets, other ones after each failure."""
    tied = members.companions(stack) if len(needy) > 1 else {}
    units = list({tied.get(m, [m])[0]: tied.get(m, [m]) for m in needy}.values())
    if len(units) < 2:
        return [list(needy)] if needy else []
    first = stack.failures * _TRIED_ALONE % len(units)
    some = (units[first:] + units[:first])[:_TRIED_ALONE]
    return [list(needy), *([member for member in unit if member in needy] for unit in some)]


def _fail(state: State, stack: Stack, needy: list[str], cause: str) -> None:
    stack.reshuffle = False
    stack.unplaced = f"no place for {listed(needy, most=3)}: {cause}"
    for member in needy:
        stack.set_back(state.now, member, f"{_NO_PLACE}: {cause}")


def _check_rules(state: State, stack: Stack, provider: Provider) -> None:
    displaced, stack.displaced = stack.displaced, False
    hosts = {name: known.seen.host for name, known in provider.fleet.hosts.items() if known.listed}
    roster = [m for m in stack.record.members if members.host_of(stack.lease_of(m)) in hosts]
    with suppress(Refused):
        problem = pose(state, stack.record, {}, roster=roster, lenient=False, excuse=False)
        stack.broken_rules = checker.check(problem, Plan(status=Status.PLACED))
        stack.broken_rules += [
            f"member {member.name} is misplaced: {cause}"
            for member in problem.members
            if member.host in hosts and "/" not in member.name
            if (cause := checker.why_barred(member, hosts[member.host]))
        ]
        stack.reshuffle |= displaced and bool(stack.broken_rules)


def _raise_alarm(state: State, stack: Stack, obstacle: str | None, complaints: list[str]) -> None:
    troubles = [f"a rule is broken: {rule}" for rule in stack.broken_rules[:3]] + complaints[:2]
    if obstacle and state.policy.lasting:
        troubles.append(f"it cannot be mended: {obstacle}")
    if stack.unplaced:
        troubles.append(stack.unplaced)
    elif stack.failures >= _LASTING_FAILURES and stack.setbacks:
        member, cause = next(reversed(stack.setbacks.items()))
        troubles.append(f"{member} keeps failing: {cause}")
    for lease_id, since in list(stack.waiting_since.items()):
        lease = state.leases.get(lease_id)
        if lease is None or lease.site is None or lease.state is not LeaseState.PENDING:
            del stack.waiting_since[lease_id]
        elif len(troubles) < 5 and (complaint := keeping.long_wait(state, lease, since)):
            troubles.append(f"{lease.site.member} {complaint}")
    stack.troubles = troubles
    message = f"in stack {stack.name}, {'; '.join(troubles)}" if troubles else None
    state.journal.alarm(
        "stack", stack.name, message, provider=stack.record.provider, tenant=stack.record.tenant
    )
