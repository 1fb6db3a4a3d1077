"""Checks a placement plan against the current state, and commits all of it or none of it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from nodeyard.engine.hosts import eviction, location
from nodeyard.engine.leases import bounds, managed
from nodeyard.engine.nodes import nodes
from nodeyard.engine.scheduler import feasibility, tenant_limits
from nodeyard.engine.scheduler.offers import Offer
from nodeyard.engine.stacks import footprint, members, provider_placement
from nodeyard.engine.state import State
from nodeyard.engine.state.errors import Refused
from nodeyard.engine.state.lease_queue import Shape
from nodeyard.engine.state.ledger import Account, charges
from nodeyard.engine.state.stacks import Action, Draft, Stack
from nodeyard.model.codec import Stored
from nodeyard.model.ids import serial_of
from nodeyard.model.records import Lease, LeaseState, Node, NodeState, Site, StackRecord
from nodeyard.placement import checker, lint
from nodeyard.placement.errors import Malformed
from nodeyard.placement.problem import Booking, Plan, Status
from nodeyard.placement.stack import NodeSpec, StackSpec, entry_of
from nodeyard.sdk import Amounts, add, scale, shortfall, subtract
from nodeyard.util.text import listed, quote, suggestion
from nodeyard.util.units import format_amount

_LAUNCHING = (Action.ADD, Action.REPLACE, Action.RELOCATE)
_MOVING = (Action.MIGRATE, Action.RELOCATE)


@dataclass(frozen=True, slots=True)
class Change:
    member: str
    action: Action
    label: str | None
    source: str | None
    target: str | None


def recover(state: State, stored: Stored) -> None:
    for record in sorted(stored.all(StackRecord), key=lambda record: record.serial):
        state.stacks[record.id] = Stack(record)
        if provider := state.providers.get(record.provider):
            provider.groups.update(group.id for group in record.groups.values())
    for lease in state.leases.values():
        if lease.site and lease.closed_at is None and (stack := state.stack_of(lease)):
            stack.leases.setdefault(lease.site.member, []).append(lease)


def entry(spec: StackSpec, member: str) -> NodeSpec:
    return spec.nodes[entry_of(spec, member) or ""]


def why_unplaced(drafts: Sequence[Draft], plans: Sequence[Plan]) -> Refused:
    """Explain why no draft was placed. For each provider, quote its last, most lenient search."""
    last = {draft.record.provider: plan for draft, plan in zip(drafts, plans, strict=True)}
    undecided = any(plan.status is Status.UNDECIDED for plan in plans)
    causes = "; ".join(f"on {name}, {plan.reason}" for name, plan in last.items())
    verdict = "was not placed" if undecided else "cannot be placed"
    moving = [m for m, action in drafts[0].actions.items() if action in _MOVING]
    subject, hints = f"stack {drafts[0].record.id}", ""
    if moving:
        subject, verdict = f"{listed(moving)} of {subject}", verdict.replace("placed", "moved")
    else:
        hints = "".join(f" ({warning})" for warning in warnings(drafts[-1]))
    code = "undecided" if undecided else "impossible"
    return Refused(code, f"{subject} {verdict}: {causes}{hints}")


def warnings(draft: Draft) -> list[str]:
    """List likely mistakes in a valid stack, such as the name of a host that does not exist."""
    found = lint.about_stack(draft.record.spec, draft.problem.hosts) if draft.problem else ()
    return [str(Malformed(*doubt)) for doubt in found]


def still_good(fresh: Sequence[Draft], tried: Draft, plan: Plan) -> Draft | None:
    """Return the fresh draft that the plan still solves, as hosts can change during a search."""
    for draft in fresh:
        if draft.matches(tried) and not (draft.problem and checker.check(draft.problem, plan)):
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
    """Refuse a draft whose leases cannot be created, so that `carry_out` never stops halfway."""
    provider, wanted = state.providers[draft.record.provider], _labels_to_launch(draft)
    other_providers = frozenset(state.providers).difference([provider.name])
    tenant = tenant_limits.limited(state, draft.record.tenant)
    for label in wanted:
        if label not in provider.policy.labels:
            hint = suggestion(label, provider.policy.labels)
            message = f"provider {provider.name} does not make the label {quote(label)}{hint}"
            raise Refused("unservable", message)
        shape = Shape(((label, 1),), True, other_providers, tenant=tenant)
        if cause := feasibility.why_never(state, shape):
            raise Refused("unservable", f"no {label} node can be launched: {cause}")
        if block_reason := provider.block_reason(label, ignore_transient=True):
            raise Refused("wrong-state", f"{provider.name} cannot launch {label}: {block_reason}")
    user_tenant = draft.record.tenant if draft.record.restricted else None
    if wanted:
        bounds.refuse_if_queue_is_full(state, user_tenant, wanted.total())


def refuse_if_short(state: State, draft: Draft) -> None:
    """Refuse unless quota covers the new nodes, after what waiting leases have reserved."""
    refuse_if_unservable(state, draft)
    provider = state.providers[draft.record.provider]
    released, leaving = _released_by(state, draft)
    # The surcharge depends on the plan, so `refuse_if_too_costly` checks it later.
    _check_tenant_limits(state, draft, surcharge={})
    freed = (charges(node.label, node.cost) for node in leaving)
    offer = Offer(provider)
    need = offer.need(_labels_to_launch(draft))
    available = subtract(
        provider.ledger.available(Account.LEAVING, Account.SPARE),
        provider.reserved,
        offer.need(_unscheduled(state, members.stacks_on(state, provider), released)),
        {key: -amount for key, amount in add(*freed).items()},
    )
    for key in shortfall(need, available):
        resource, left = key[1], max(available[key], 0)
        source = feasibility.limit_name(provider, key, provider.ledger.capacity[key])
        raise Refused(
            "no-room",
            f"stack {draft.record.id} needs {format_amount(resource, need[key])} more {resource} "
            f"on {provider.name}, and {source} leaves {format_amount(resource, left)}",
        )


def refuse_if_too_costly(state: State, draft: Draft, plan: Plan) -> None:
    """Refuse a plan whose use of hosts would exceed the tenant's limits (see `footprint`)."""
    record = draft.record
    surcharges = state.providers[record.provider].surcharges
    has_surcharge = record.tenant in surcharges or footprint.applies_to(record)
    if has_surcharge and tenant_limits.limited(state, record.tenant):
        surcharge = footprint.after(state, draft, _bookings(draft, plan))
        _check_tenant_limits(state, draft, surcharge)


def _released_by(state: State, draft: Draft) -> tuple[list[Lease], list[Node]]:
    """Return the leases that the draft releases, and the nodes that are deleted with them."""
    stack = state.stacks.get(draft.record.id)
    released = [
        lease
        for member, action in draft.actions.items()
        if stack and action in (Action.REMOVE, Action.REPLACE)
        for lease in stack.open_leases(member)
    ]
    own = (node for lease in released for node in state.nodes_of(lease))
    return released, [node for node in own if node.state is not NodeState.HELD]


def _check_tenant_limits(state: State, draft: Draft, surcharge: Amounts) -> None:
    """Check the tenant's limits, with `surcharge` replacing its current one on this provider."""
    if (tenant := tenant_limits.limited(state, draft.record.tenant)) is None:
        return
    released, leaving = _released_by(state, draft)
    offers = {name: [Offer(provider)] for name, provider in state.providers.items()}
    unscheduled = (
        tenant_limits.cost(offers[s.record.provider], _unscheduled(state, [s], released).items())
        for s in state.stacks.values()
        if s.record.tenant == tenant and s.record.provider in offers
    )
    freed = scale(add(*(node.cost for node in leaving)), -1)
    available = subtract(tenant_limits.available(state, tenant), freed, *unscheduled)
    need = tenant_limits.cost(offers[draft.record.provider], _labels_to_launch(draft).items())
    before = state.providers[draft.record.provider].surcharges.get(tenant, {})
    need = {key: more for key, more in add(need, surcharge, scale(before, -1)).items() if more > 0}
    for resource in shortfall(need, available):
        counting = ", counting its `resources` and exclusive hosts" * (resource in surcharge)
        raise Refused(
            "no-room",
            f"stack {draft.record.id} needs {format_amount(resource, need[resource])} more "
            f"{resource}{counting}, and the limit of tenant {tenant} leaves "
            f"{format_amount(resource, max(available[resource], 0))}",
        )


def carry_out(state: State, draft: Draft, plan: Plan) -> None:
    refuse_if_unservable(state, draft)
    refuse_if_too_costly(state, draft, plan)
    record, provider = draft.record, state.providers[draft.record.provider]
    done = Counter(each.action for each in changes(state, draft, plan))
    stack = state.stacks.get(record.id)
    if stack is None or (record.spec, record.members) != (stack.record.spec, stack.record.members):
        if stack is None:
            record = replace(record, serial=serial_of(state.issue_id("s")))
        if not record.has_hosts:
            record = replace(record, groups=provider_placement.groups_for(state, record))
        stack = state.stacks.setdefault(record.id, Stack(record))
        stack.record = record
        state.journal.save(record)
        provider_placement.delete_unused_groups(state, provider)
    elif done.keys() <= {Action.KEEP}:
        return

    bookings = _bookings(draft, plan)
    for member, action in draft.actions.items():
        if action in (Action.REMOVE, Action.REPLACE):
            for lease in stack.leases.pop(member, ()):
                managed.release(state, lease, f"{member} is {action}d, because {draft.reason}")
        stack.last_errors.pop(member, None)
    eviction.free_capacity(state, provider, list(bookings.values()), f"stack {record.id}")
    for member, action in draft.actions.items():
        _apply_action(state, stack, member, action, bookings.get(member), draft.reason)
    members.update_exclusive_domains(state, provider)
    footprint.recount(state, provider)
    members.recheck_rules(state, stack)
    summary = listed(f"{action} {count:,}" for action, count in done.items())
    members.note(state, record, "planned", f"{summary}, because {draft.reason}")


def delete(state: State, name: str) -> list[str]:
    """Delete a stack, and return the ids of the nodes that are deleted with it."""
    stack, deleted = state.find_stack(name), []
    record = stack.record
    for member in list(stack.leases):
        for lease in stack.leases.pop(member):
            managed.release(state, lease, "the stack was deleted")
            own = state.members.get(lease.id, {}).values()
            deleted += [node.id for node in own if node.state is NodeState.DELETING]
    del state.stacks[name]
    state.journal.drop(record)
    state.timers.cancel(("stack", name))
    state.journal.alarm("stack", name, None, provider=record.provider, tenant=record.tenant)
    if provider := state.providers.get(record.provider):
        provider_placement.delete_unused_groups(state, provider)
        members.update_exclusive_domains(state, provider)
        footprint.recount(state, provider)
    members.note(state, record, "deleted", "it was deleted")
    return deleted


def _apply_action(
    state: State, stack: Stack, member: str, action: Action, booking: Booking | None, reason: str
) -> None:
    record, lease = stack.record, stack.lease_of(member)
    node = members.node_of(state, lease)
    if action in _LAUNCHING:
        keys = [] if record.has_hosts else provider_placement.group_keys(record.spec, member)
        label = entry(record.spec, member).label or ""
        site = Site(
            stack=stack.name,
            member=member,
            provider=record.provider,
            booking=booking,
            group=record.groups[keys[0]] if keys else None,
            recipe=state.providers[record.provider].policy.labels[label].recipe,
        )
        new_lease = managed.ask(state, "stack", stack.name, record.tenant, label, site)
        stack.leases.setdefault(member, []).append(new_lease)
    elif action is Action.MIGRATE:
        assert node
        assert booking
        location.begin_move(state, node, booking, reason)
    elif action is Action.REPLAN and node and booking:
        node.zone = nodes.zone_of(state.providers[record.provider], booking)
        location.rebook(state, node, booking)
        nodes.enqueue(state, node)
    elif action is Action.REPLAN and lease and lease.site:
        lease.site = replace(lease.site, booking=booking)
        state.journal.save(lease)
        state.book_host(lease, needed=True)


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


def _labels_to_launch(draft: Draft) -> Counter[str]:
    launched = (member for member, action in draft.actions.items() if action in _LAUNCHING)
    return Counter(entry(draft.record.spec, member).label or "" for member in launched)


def _unscheduled(state: State, stacks: list[Stack], released: list[Lease]) -> Counter[str]:
    """Count, by label, the planned members to which the scheduler has not yet assigned a node."""
    skipped = {lease.id for lease in released}
    return Counter(
        label
        for stack in stacks
        for member in stack.leases
        for lease in stack.open_leases(member)
        if lease.state is LeaseState.PENDING and lease.id not in skipped
        if not state.nodes_of(lease)
        for label in lease.request.nodes
    )
