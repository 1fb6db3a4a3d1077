"""Checking a plan against the state as it is now, and booking all of it or nothing."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from nodeyard import limits
from nodeyard.engine import allowances, feasibility, keeping, nodes
from nodeyard.engine.errors import Refused
from nodeyard.engine.hosts import crowding, following
from nodeyard.engine.ledger import Account, charges
from nodeyard.engine.offers import Offer
from nodeyard.engine.queue import Shape
from nodeyard.engine.stacks import delegating, members
from nodeyard.engine.stacks.drafting import Action, Draft
from nodeyard.engine.stacks.stack import Stack
from nodeyard.engine.state import State
from nodeyard.model.ids import serial_of
from nodeyard.model.records import Lease, LeaseState, Node, NodeState, Site
from nodeyard.placement import checker, doubts
from nodeyard.placement.errors import Malformed
from nodeyard.placement.naming import entry_of
from nodeyard.placement.problem import Booking, Plan, Status
from nodeyard.placement.stack import NodeSpec, StackSpec
from nodeyard.sdk import add, scale, shortfall, subtract
from nodeyard.text import listed, quote, suggestion
from nodeyard.units import format_amount

_LAUNCHING = (Action.ADD, Action.REPLACE, Action.RELOCATE)


@dataclass(frozen=True, slots=True)
class Change:
    member: str
    action: Action
    label: str | None
    source: str | None
    target: str | None


def entry(spec: StackSpec, member: str) -> NodeSpec:
    return spec.nodes[entry_of(spec, member) or ""]


def why_unplaced(drafts: Sequence[Draft], plans: Sequence[Plan]) -> Refused:
    """Sum up searches of which none placed its draft. A provider's last is its most lenient."""
    last = {draft.record.provider: plan for draft, plan in zip(drafts, plans, strict=True)}
    undecided = any(plan.status is Status.UNDECIDED for plan in plans)
    causes = "; ".join(f"on {name}, {plan.reason}" for name, plan in last.items())
    verdict = "was not placed" if undecided else "cannot be placed"
    moving = [
        m for m, does in drafts[0].actions.items() if does in (Action.MIGRATE, Action.RELOCATE)
    ]
    subject, hints = f"stack {drafts[0].record.id}", ""
    if moving:
        subject, verdict = f"{listed(moving)} of {subject}", verdict.replace("placed", "moved")
    else:
        hints = "".join(f" ({warning})" for warning in warnings(drafts[-1]))
    return Refused(
        "undecided" if undecided else "impossible", f"{subject} {verdict}: {causes}{hints}"
    )


def warnings(draft: Draft) -> list[str]:
    """List what is valid in the stack but likely a slip, such as a host that there is not."""
    found = doubts.about_stack(draft.record.spec, draft.problem.hosts) if draft.problem else ()
    return [str(Malformed(*doubt)) for doubt in found]


def still_good(fresh: Sequence[Draft], tried: Draft, plan: Plan) -> Draft | None:
    """Return the draft of now that the plan solves. Hosts may have changed during the search."""
    for draft in fresh:
        if draft.is_like(tried) and not (draft.problem and checker.check(draft.problem, plan)):
            return draft
    return None


def changes(state: State, draft: Draft, plan: Plan) -> list[Change]:
    """List every member, with what the plan does to it."""
    stack, found = state.stacks.get(draft.record.id), []
    for member in dict.fromkeys((*draft.record.members, *draft.actions)):
        action = draft.actions.get(member, Action.KEEP)
        source = members.host_of(stack.lease_of(member)) if stack else None
        spec = stack.record.spec if stack and action is Action.REMOVE else draft.record.spec
        target = source if action is Action.KEEP else plan.placements.get(member)
        if action is Action.REPLAN and source == target:
            action = Action.KEEP
        found.append(Change(member, action, entry(spec, member).label, source, target))
    return found


def refuse_if_unservable(state: State, draft: Draft) -> None:
    """Raise what would otherwise stop `carry_out` halfway."""
    provider, wanted = state.providers[draft.record.provider], _wanted(draft)
    elsewhere = frozenset(state.providers).difference([provider.name])
    tenant = allowances.limited(state, draft.record.tenant)
    for label in wanted:
        if label not in provider.policy.labels:
            hint = suggestion(label, provider.policy.labels)
            message = f"provider {provider.name} does not make the label {quote(label)}{hint}"
            raise Refused("unservable", message)
        shape = Shape(((label, 1),), True, elsewhere, tenant=tenant)
        if cause := feasibility.why_never(state, shape):
            raise Refused("unservable", f"no {label} can be had: {cause}")
        if bar := provider.bar(label, patient=True):
            raise Refused("wrong-state", f"{provider.name} cannot launch {label}: {bar}")
    if state.lease_counts[LeaseState.PENDING] + wanted.total() > limits.PENDING_LEASES:
        raise Refused("queue-full", f"the limit of {limits.PENDING_LEASES:,} pending leases is met")


def refuse_if_short(state: State, draft: Draft) -> None:
    """Refuse unless the quota has room for all that is to be launched, behind those who wait."""
    refuse_if_unservable(state, draft)
    provider, stack = state.providers[draft.record.provider], state.stacks.get(draft.record.id)
    going = [
        lease
        for member, action in draft.actions.items()
        if stack and action in (Action.REMOVE, Action.REPLACE)
        for lease in stack.open_leases(member)
    ]
    leaving = [
        node
        for lease in going
        for node in state.nodes_of(lease)
        if node.state is not NodeState.HELD
    ]
    _refuse_past_tenants_limits(state, draft, going, leaving)
    freed = (charges(node.label, node.cost) for node in leaving)
    offer = Offer(provider)
    need = offer.need(_wanted(draft))
    room = subtract(
        provider.ledger.room(Account.LEAVING, Account.SPARE),
        provider.reserved,
        offer.need(_promised(state, members.stacks_on(state, provider), going)),
        {key: -amount for key, amount in add(*freed).items()},
    )
    for key in shortfall(need, room):
        resource = key[1]
        source = feasibility.limit_name(provider, key, provider.ledger.capacity[key])
        raise Refused(
            "no-room",
            f"stack {draft.record.id} needs {format_amount(resource, need[key])} more {resource} "
            f"on {provider.name}, and {source} leaves {format_amount(resource, max(room[key], 0))}",
        )


def _refuse_past_tenants_limits(
    state: State, draft: Draft, going: list[Lease], leaving: list[Node]
) -> None:
    if (tenant := allowances.limited(state, draft.record.tenant)) is None:
        return
    offers = {name: [Offer(provider)] for name, provider in state.providers.items()}
    promised = (
        allowances.cost(offers[stack.record.provider], _promised(state, [stack], going).items())
        for stack in state.stacks.values()
        if stack.record.tenant == tenant and stack.record.provider in offers
    )
    freed = scale(add(*(node.cost for node in leaving)), -1)
    room = subtract(allowances.room(state, tenant), freed, *promised)
    need = allowances.cost(offers[draft.record.provider], _wanted(draft).items())
    for resource in shortfall(need, room):
        raise Refused(
            "no-room",
            f"stack {draft.record.id} needs {format_amount(resource, need[resource])} more "
            f"{resource}, and the limit of tenant {tenant} leaves "
            f"{format_amount(resource, max(room[resource], 0))}",
        )


def carry_out(state: State, draft: Draft, plan: Plan) -> None:
    refuse_if_unservable(state, draft)
    record, provider = draft.record, state.providers[draft.record.provider]
    done = Counter(each.action for each in changes(state, draft, plan))
    stack = state.stacks.get(record.id)
    if stack is None or (record.spec, record.members) != (stack.record.spec, stack.record.members):
        if stack is None:
            record = replace(record, serial=serial_of(state.issue_id("s")))
        if not record.has_hosts:
            record = replace(record, groups=delegating.groups_for(state, record))
        stack = state.stacks.setdefault(record.id, Stack(record))
        stack.record = record
        state.journal.save(record)
        delegating.recount(state, provider)
    elif done.keys() <= {Action.KEEP}:
        return

    bookings = _bookings(draft, plan)
    for member, action in draft.actions.items():
        if action in (Action.REMOVE, Action.REPLACE):
            for lease in stack.leases.pop(member, ()):
                keeping.let_go(state, lease, f"{member} is {action}d, as {draft.reason}")
        stack.setbacks.pop(member, None)
    crowding.make_room(state, provider, list(bookings.values()), f"stack {record.id}")
    for member, action in draft.actions.items():
        _act(state, stack, member, action, bookings.get(member), draft.reason)
    members.note_exclusive(state, provider)
    stack.displaced, state.unkept[stack.name] = True, None
    summary = listed(f"{action} {count:,}" for action, count in done.items())
    members.note(state, record, "planned", f"{summary}, as {draft.reason}")


def delete(state: State, name: str) -> list[str]:
    """Delete a stack, and return the ids of the nodes that go with it."""
    stack, going = state.find_stack(name), []
    for member in list(stack.leases):
        for lease in stack.leases.pop(member):
            keeping.let_go(state, lease, "the stack was deleted")
            own = state.members.get(lease.id, {}).values()
            going += [node.id for node in own if node.state is NodeState.DELETING]
    del state.stacks[name]
    state.journal.drop(stack.record)
    state.timers.cancel(("stack", name))
    state.journal.alarm(
        "stack", name, None, provider=stack.record.provider, tenant=stack.record.tenant
    )
    if provider := state.providers.get(stack.record.provider):
        delegating.recount(state, provider)
        members.note_exclusive(state, provider)
    members.note(state, stack.record, "deleted", "it was deleted")
    return going


def _act(
    state: State, stack: Stack, member: str, action: Action, booking: Booking | None, reason: str
) -> None:
    record, lease = stack.record, stack.lease_of(member)
    node = members.node_of(state, lease)
    if action in _LAUNCHING:
        keys = [] if record.has_hosts else delegating.keys_of(record.spec, member)
        label = entry(record.spec, member).label or ""
        site = Site(
            stack=stack.name,
            member=member,
            provider=record.provider,
            booking=booking,
            group=record.groups[keys[0]] if keys else None,
            recipe=state.providers[record.provider].policy.labels[label].recipe,
        )
        asked = keeping.ask(state, "stack", stack.name, record.tenant, label, site)
        stack.leases.setdefault(member, []).append(asked)
    elif action is Action.MIGRATE:
        assert node
        assert booking
        following.begin_move(state, node, booking, reason)
    elif action is Action.REPLAN and node and booking:
        node.zone = nodes.zone_of(state.providers[record.provider], booking)
        following.rebook(state, node, booking)
        nodes.enqueue(state, node)
    elif action is Action.REPLAN and lease and lease.site:
        lease.site = replace(lease.site, booking=booking)
        state.journal.save(lease)
        state.keep_room(lease, needed=True)


def _bookings(draft: Draft, plan: Plan) -> Mapping[str, Booking]:
    return {
        member.name: Booking(
            host=plan.placements[member.name],
            amounts={name: amount for name, amount in member.demand.amounts.items() if amount},
            allocation=dict(plan.allocations.get(member.name, {})),
        )
        for member in (draft.problem.members if draft.problem else ())
        if member.host is None
    }


def _wanted(draft: Draft) -> Counter[str]:
    launched = (member for member, action in draft.actions.items() if action in _LAUNCHING)
    return Counter(entry(draft.record.spec, member).label or "" for member in launched)


def _promised(state: State, stacks: list[Stack], going: list[Lease]) -> Counter[str]:
    """Count the members that are planned, and that the allocator has yet to see."""
    skipped = {lease.id for lease in going}
    return Counter(
        label
        for stack in stacks
        for member in stack.leases
        for lease in stack.open_leases(member)
        if lease.state is LeaseState.PENDING and lease.id not in skipped
        if not state.nodes_of(lease)
        for label in lease.request.nodes
    )
