"""Repairs stacks: replaces lost members, and moves members off hosts that are being evacuated."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial

from nodeyard.engine.leases import managed
from nodeyard.engine.stacks import commit, footprint, members, migration, operations
from nodeyard.engine.stacks.drafts import build_problem, variants
from nodeyard.engine.state import State
from nodeyard.engine.state.calls import Solve
from nodeyard.engine.state.errors import Refused
from nodeyard.engine.state.hosts import Health
from nodeyard.engine.state.node_status import NodeStatus
from nodeyard.engine.state.provider import Provider
from nodeyard.engine.state.quarantine import blaming
from nodeyard.engine.state.stacks import Action, Draft, Stack
from nodeyard.model.records import Lease, LeaseState, NodeState
from nodeyard.placement import checker
from nodeyard.placement.problem import Plan, Status
from nodeyard.sdk import DriverError
from nodeyard.util.text import listed
from nodeyard.util.units import format_duration

_BUDGET_SECONDS = 5.0
_REVIEW_SECONDS = 30.0
_FAILURES_BEFORE_ALARM = 3
_SUBSETS_TRIED = 4
_EVACUATED = "its host is being evacuated"
_REMEDY = "to replace it, run `nodeyard node delete {}`"
_NO_PLACE = "no host was found for it"


@dataclass(slots=True)
class _Repairs:
    placing: dict[str, Action] = field(default_factory=dict)
    causes: dict[str, None] = field(default_factory=dict)
    leaving: dict[str, bool] = field(default_factory=dict)
    """The members on hosts being evacuated, each with whether it may be replaced."""
    alarms: list[str] = field(default_factory=list)
    """Problems that only an operator can fix."""
    next_review: float = float("inf")

    def place(self, member: str, action: Action, cause: str) -> None:
        self.placing[member], self.causes[cause] = action, None

    def review_by(self, when: float) -> None:
        self.next_review = min(self.next_review, when)

    def is_due(self, now: float, due: float) -> bool:
        """Say whether `due` has passed. If it has not, schedule a review for that time."""
        if now < due:
            self.review_by(due)
        return now >= due


def review_marked(state: State) -> None:
    for name in state.dirty.take_stacks():
        if stack := state.stacks.get(name):
            with blaming(stack.record):
                review(state, stack)
            state.journal.batch.reviewed.add(name)


def subject_of(state: State, call: Solve) -> object:
    return getattr(state.stacks.get(call.stack), "record", None)


def review(state: State, stack: Stack) -> None:
    provider = state.providers.get(stack.record.provider)
    obstacle = why_paused = _why_paused(state, stack)
    if provider is None:
        obstacle = f"its provider {stack.record.provider} is not in the config"
    elif provider.configured:
        obstacle = obstacle or operations.why_inventory_changed(provider, stack.record)
    if not obstacle:
        for member in list(stack.leases):
            _prune_leases(state, stack, member)
    repairs = _find_repairs(state, stack, provider) if provider else _Repairs()
    if provider and stack.outline.exclusive:
        members.update_exclusive_domains(state, provider)
    if provider and footprint.applies_to(stack.record):
        footprint.recount(state, provider)
    must_recheck = stack.displaced or stack.broken_rules
    if provider and must_recheck and provider.hosts.by_name and obstacle == why_paused:
        _check_rules(state, stack, provider, is_paused=bool(why_paused))
        repairs = _find_repairs(state, stack, provider)

    stack.needs_plan = bool(repairs.placing or repairs.leaving)
    for member in stack.last_errors.keys() - repairs.placing.keys() - repairs.leaving.keys():
        if stack.last_errors[member].startswith(_NO_PLACE):
            del stack.last_errors[member]
    _end_streaks(state, stack, repairs)
    if not stack.needs_plan:
        stack.unplaced = None
        if all(len(own) == 1 and _is_active(state, own[0]) for own in stack.leases.values()):
            stack.failures = 0
    elif provider and not (obstacle := obstacle or operations.why_unavailable(provider)):
        if state.now < stack.plan_after:
            repairs.review_by(stack.plan_after)
        elif provider.quota_wanted_after is not None:  # Wait for the pending inventory refresh.
            repairs.review_by(state.now + provider.policy.poll_interval)
        elif stack.call is None:
            _search(state, stack, provider, repairs)
    if obstacle and stack.needs_plan:
        repairs.review_by(state.now + 1)
    if not stack.needs_plan or (provider and _is_only_starting(provider, obstacle)):
        obstacle = None
    if why_paused and not obstacle and state.tenant_was_removed(stack.record):
        repairs.alarms.append(why_paused)
    _raise_alarm(state, stack, obstacle, repairs.alarms)
    stack.stuck = {
        member: cause
        for member in (*repairs.placing, *repairs.leaving)
        if (cause := obstacle or _persistent_failure(stack, member))
    }
    if stack.waiting_since or stack.needs_plan or stack.troubles:
        repairs.review_by(state.now + _REVIEW_SECONDS)
    if repairs.next_review < float("inf"):
        delay = max(repairs.next_review - state.now, 0.001)
        state.after(delay, ("stack", stack.name), _mark, stack)


def solved(state: State, call: Solve, result: Sequence[Plan] | DriverError) -> None:
    stack = state.stacks.get(call.stack)
    if stack is None or stack.call is not call:
        return
    tried, stack.call, stack.tried = stack.tried, None, []
    state.dirty.mark_stacks([stack.name])
    provider = state.providers[stack.record.provider]
    if _why_paused(state, stack) or operations.why_unavailable(provider):
        return
    try:
        if isinstance(result, DriverError):
            raise Refused("undecided", str(result))
        if result[-1].status is not Status.PLACED:
            whole = [draft for draft in tried if draft.actions.keys() >= tried[0].actions.keys()]
            reason = result[tried.index(whole[-1])].reason
            raise Refused("impossible", reason or "the solver found no plan")
        fresh = _drafts(state, stack, provider, _find_repairs(state, stack, provider))
        if draft := commit.still_good(fresh, tried[len(result) - 1], result[-1]):
            commit.carry_out(state, draft, result[-1])
            stack.unplaced, stack.reshuffle = None, False
    except Refused as refusal:
        # A draft also replans members that have a host already, and those are not to blame.
        repairs, drafted = _find_repairs(state, stack, provider), list(tried[0].actions)
        needy = [name for name in drafted if name in repairs.placing or name in repairs.leaving]
        _fail(state, stack, needy or drafted, str(refusal))


def _why_paused(state: State, stack: Stack) -> str | None:
    if state.tenant_was_removed(stack.record):
        tenant = stack.record.tenant
        return f"its tenant {tenant} is not in the config; restore it, or delete the stack"
    return managed.why_frozen(state)


def _is_only_starting(provider: Provider, obstacle: str | None) -> bool:
    return (
        obstacle == operations.why_unavailable(provider) and provider.condition()[0] == "starting"
    )


def _persistent_failure(stack: Stack, member: str) -> str | None:
    cause = stack.last_errors.get(member, "")
    is_persistent = cause.startswith(_NO_PLACE) or stack.failures >= _FAILURES_BEFORE_ALARM
    return cause if is_persistent else None


def _end_streaks(state: State, stack: Stack, repairs: _Repairs) -> None:
    """Forget the failures of members that now run where they should, or have left the stack."""
    for member in stack.streaks.keys() - repairs.placing.keys() - repairs.leaving.keys():
        if all(_is_active(state, lease) for lease in stack.open_leases(member)):
            del stack.streaks[member]


def _mark(state: State, stack: Stack) -> None:
    state.dirty.mark_stacks([stack.name])


def _is_active(state: State, lease: Lease) -> bool:
    node = members.node_of(state, lease)
    return lease.state is LeaseState.ACTIVE and not (node and node.move)


def _prune_leases(state: State, stack: Stack, member: str) -> None:
    """Drop the member's ended leases, and release its old lease once the successor is active."""
    for lease in stack.leases[member]:
        if lease.state is LeaseState.FAILED or lease.closed_at is not None:
            stack.record_failure(state.now, member, lease.reason)
            message = f"{member} lost its node: {lease.reason}"
            members.note(state, stack.record, "member-lost", message)
            managed.release(state, lease, "its node was lost")
    old, successor = stack.lease_of(member), stack.successor_of(member)
    if old and successor and successor.state is LeaseState.ACTIVE:
        managed.release(state, old, f"{member} is now on {members.host_of(successor)}")
    elif successor and members.has_not_started(state, successor):
        hosts = state.providers[stack.record.provider].hosts
        if hosts.by_name and (closed := hosts.why_closed(members.host_of(successor) or "")):
            stack.record_failure(state.now, member, f"its target host is {closed}")
            managed.release(state, successor, f"its host is {closed}")
    for lease in stack.leases[member]:
        if lease.state is LeaseState.PENDING:
            stack.waiting_since.setdefault(lease.id, state.now)
    # When a relocation ends, an affinity group may be split, so recheck the rules.
    stack.displaced |= len(stack.leases[member]) > 1 and stack.successor_of(member) is None
    stack.leases[member] = stack.open_leases(member)
    if not stack.leases[member]:
        del stack.leases[member]


def _find_repairs(state: State, stack: Stack, provider: Provider) -> _Repairs:
    hosts, repairs, timeout = provider.hosts, _Repairs(), provider.hosts.policy.dead_after
    mass_failure = cache(partial(_mass_failure, state, provider))
    for member in stack.record.members:
        lease = stack.lease_of(member)
        if lease is None:
            repairs.place(member, Action.ADD, "a member had no node")
            continue
        node, host = members.node_of(state, lease), members.host_of(lease)
        if stack.successor_of(member):
            continue
        if members.has_not_started(state, lease):
            if host and provider.quota_known and (closed := hosts.why_closed(host)):
                repairs.place(member, Action.REPLAN, f"host {host} is {closed}")
            elif stack.reshuffle:
                repairs.place(member, Action.REPLAN, "a member started on an unplanned host")
            continue
        known = hosts.by_name.get(host or "")
        status = state.statuses[node.id] if node else NodeStatus()
        if node and node.state is NodeState.HELD:
            is_down = status.down_since is not None and repairs.is_due(
                state.now, status.down_since + timeout
            )
            if (
                is_down
                or status.broken_since is not None
                or (known and known.health is Health.DEAD)
            ):
                problem = f"{member} is failing, and is not replaced because its node is held"
                repairs.alarms.append(f"{problem}; {_REMEDY.format(node.id)}")
        elif members.is_on_unlisted_host(state, provider, lease):
            repairs.alarms.append(f"{member} runs on {host}, which {provider.name} does not list")
        elif known and known.health is Health.DEAD:
            repairs.place(member, Action.REPLACE, f"host {host} is dead")
        elif node and status.broken_since is not None and not hosts.halted:
            due = max(status.broken_since, hosts.many_failed_at) + timeout
            if many := mass_failure():
                hosts.many_failed_at = state.now
                repairs.alarms.append(
                    f"{member} is not replaced, because {many}; {_REMEDY.format(node.id)}"
                )
            elif repairs.is_due(state.now, due):
                repairs.place(member, Action.REPLACE, node.reason)
        elif node and status.down_since is not None:
            is_host_suspect = known and known.health is Health.SUSPECT
            if not is_host_suspect and repairs.is_due(state.now, status.down_since + timeout):
                how = "stopped" if node.is_stopped else "unreachable"
                problem = f"{member} has been {how} for {format_duration(timeout)}"
                repairs.alarms.append(f"{problem}; {_REMEDY.format(node.id)}")
        record = hosts.records.get(host or "") if member not in repairs.placing else None
        if record and record.evacuate and _is_active(state, lease):
            repairs.leaving[member] = record.replace
    return repairs


def _mass_failure(state: State, provider: Provider) -> str | None:
    """Detect a mass failure, such as a power cut, after which the disks are probably intact."""
    stacks = members.stacks_on(state, provider)
    found = (members.node_of(state, stack.lease_of(m)) for stack in stacks for m in stack.leases)
    used = [node for node in found if node and node.state is NodeState.IN_USE]
    failed = sum(state.statuses[node.id].broken_since is not None for node in used)
    if failed <= max(1, len(used) * provider.hosts.policy.max_silent):
        return None
    return f"{failed:,} of the {len(used):,} members on {provider.name} have failed at once"


def _search(state: State, stack: Stack, provider: Provider, repairs: _Repairs) -> None:
    try:
        drafts = _drafts(state, stack, provider, repairs)
    except Refused as refusal:
        _fail(state, stack, [*repairs.placing, *repairs.leaving], str(refusal))
        repairs.review_by(stack.plan_after)
        return
    problems = [draft.problem for draft in drafts]
    stack.call = Solve(
        stack=stack.name, tenant=stack.record.tenant, problems=problems, budget=_BUDGET_SECONDS
    )
    stack.tried = drafts
    state.journal.request(stack.call)


def _drafts(state: State, stack: Stack, provider: Provider, repairs: _Repairs) -> list[Draft]:
    """Return drafts that repair all members, then a few, as a partial repair is still useful."""
    reason, drafts = listed(repairs.causes, most=3), []
    placing, refusal = _servable(state, stack, repairs.placing)
    if placing and not stack.record.has_hosts:
        return [Draft(record=stack.record, actions=placing, reason=reason)]
    for subset in _subsets(stack, placing):
        unstarted = (m for m in stack.leases if members.has_not_started(state, stack.lease_of(m)))
        actions = {m: Action.REPLAN for m in unstarted if m not in repairs.placing}
        actions |= {member: repairs.placing[member] for member in subset}
        roster = [m for m in stack.record.members if m in actions or stack.lease_of(m)]
        draft = Draft(record=stack.record, actions=actions, reason=reason)
        for lenient in variants(provider):
            problem = build_problem(state, stack.record, actions, roster=roster, lenient=lenient)
            drafts.append(replace(draft, problem=problem, lenient=lenient))
    for subset in _subsets(stack, repairs.leaving):
        may_replace = all(repairs.leaving[member] for member in subset)
        try:
            for draft in migration.drafts_for(state, stack, subset, (), may_replace, _EVACUATED):
                # Without spare quota, the new node would wait for ever for the old node's share.
                commit.refuse_if_short(state, draft)
                drafts.append(draft)
        except Refused as error:
            refusal = error
    if refusal and not drafts:
        raise refusal
    return drafts


def _servable(
    state: State, stack: Stack, placing: Mapping[str, Action]
) -> tuple[dict[str, Action], Refused | None]:
    """Leave out members whose label cannot be launched, so that they do not block the others."""
    by_label: dict[str | None, dict[str, Action]] = {}
    for member, action in placing.items():
        by_label.setdefault(commit.entry(stack.record.spec, member).label, {})[member] = action
    servable, refusal = dict[str, Action](), None
    for actions in by_label.values():
        draft = Draft(record=stack.record, actions=actions, reason="")
        try:
            commit.refuse_if_unservable(state, draft)
            servable |= actions
        except Refused as error:
            refusal = error
    return servable, refusal


def _subsets(stack: Stack, names: Mapping[str, object]) -> list[list[str]]:
    """Return all the members as one set, then a few smaller sets that change on each retry."""
    tied = members.companions(stack) if len(names) > 1 else {}
    units = list({tied.get(m, [m])[0]: tied.get(m, [m]) for m in names}.values())
    if len(units) < 2:
        return [list(names)] if names else []
    first = stack.failures * _SUBSETS_TRIED % len(units)
    some = (units[first:] + units[:first])[:_SUBSETS_TRIED]
    return [list(names), *([member for member in unit if member in names] for unit in some)]


def _fail(state: State, stack: Stack, names: list[str], cause: str) -> None:
    stack.reshuffle = False
    stack.unplaced = f"cannot place {listed(names, most=3)}: {cause}"
    for member in names:
        stack.back_off(state.now, member, f"{_NO_PLACE}: {cause}")


def _check_rules(state: State, stack: Stack, provider: Provider, *, is_paused: bool) -> None:
    """A paused stack only reports its broken rules. It is checked again when it can be repaired."""
    displaced = stack.displaced and not is_paused
    stack.displaced &= is_paused
    known = provider.hosts.by_name
    hosts = {name: each.seen.host for name, each in known.items() if each.listed}
    roster = [m for m in stack.record.members if members.host_of(stack.lease_of(m)) in hosts]
    with suppress(Refused):
        problem = build_problem(
            state, stack.record, {}, roster=roster, lenient=False, allow_violations=False
        )
        stack.broken_rules = checker.check(problem, Plan(status=Status.PLACED))
        stack.broken_rules += [
            f"member {member.name} is misplaced: {cause}"
            for member in problem.members
            if member.host in hosts and "/" not in member.name
            if (cause := checker.why_barred(member, hosts[member.host]))
        ]
        stack.reshuffle |= displaced and bool(stack.broken_rules)


def _raise_alarm(state: State, stack: Stack, obstacle: str | None, alarms: list[str]) -> None:
    troubles = [f"a rule is broken: {rule}" for rule in stack.broken_rules[:3]] + alarms[:2]
    if obstacle and state.policy.permanent:
        troubles.append(f"it cannot be repaired: {obstacle}")
    if stack.unplaced:
        troubles.append(stack.unplaced)
    failing = [
        name for name, (count, _) in stack.streaks.items() if count >= _FAILURES_BEFORE_ALARM
    ]
    troubles += [f"{name} keeps failing: {stack.streaks[name][1]}" for name in failing[:2]]
    for lease_id, since in list(stack.waiting_since.items()):
        lease = state.leases.get(lease_id)
        if lease is None or lease.site is None or lease.state is not LeaseState.PENDING:
            del stack.waiting_since[lease_id]
        elif len(troubles) < 5 and (delay := managed.long_wait(state, lease, since)):
            troubles.append(f"{lease.site.member} {delay}")
    stack.troubles = troubles
    message = f"stack {stack.name}: {'; '.join(troubles)}" if troubles else None
    state.journal.alarm(
        "stack", stack.name, message, provider=stack.record.provider, tenant=stack.record.tenant
    )
