"""What responses carry about stacks and hosts. These names and fields are public."""

from typing import Any, Self

from pydantic import BaseModel, Field

from nodeyard.api.views import Amount, Node, Page, Time
from nodeyard.engine.hosts.fleet import Health
from nodeyard.engine.provider import Provider
from nodeyard.engine.stacks import committing, members
from nodeyard.engine.stacks.drafting import Action, Draft
from nodeyard.engine.stacks.members import MemberState, StackState
from nodeyard.engine.stacks.stack import Stack as KeptStack
from nodeyard.engine.state import State
from nodeyard.placement.problem import Plan
from nodeyard.placement.reading import write_stack
from nodeyard.sdk import add
from nodeyard.units import format_time


class Member(BaseModel):
    name: str
    label: str
    state: MemberState
    reason: str | None
    zone: str | None
    rack: str | None
    host: str | None
    moving_to: str | None
    allocation: dict[str, dict[str, Any]] = Field(description="By resource plugin.")
    lease: str | None
    node: Node | None

    @classmethod
    def of(cls, state: State, stack: KeptStack, name: str) -> Self:
        lease, provider = stack.lease_of(name), state.providers.get(stack.record.provider)
        node = members.node_of(state, lease)
        booking = lease.site.booking if lease and lease.site else None
        known = provider.fleet.hosts.get(booking.host) if provider and booking else None
        word, reason = members.standing(state, stack, name)
        return cls(
            name=name,
            label=committing.entry(stack.record.spec, name).label or "",
            state=word,
            reason=reason or None,
            zone=known.seen.host.zone if known else node.zone if node else None,
            rack=known.seen.host.rack if known else None,
            host=booking.host if booking else node.host if node else None,
            moving_to=members.target_of(state, stack, name),
            allocation=booking.allocation if booking else {},
            lease=lease.id if lease else None,
            node=Node.of(node) if node else None,
        )


class Stack(BaseModel):
    name: str
    tenant: str
    provider: str
    state: StackState
    reason: str | None = Field(description="What an operator should mend.")
    members: list[Member]
    spec: dict[str, Any] = Field(description="As it was applied, in the form of a stack file.")
    created_at: Time

    @classmethod
    def of(cls, state: State, stack: KeptStack) -> Self:
        record = stack.record
        return cls(
            name=stack.name,
            tenant=record.tenant,
            provider=record.provider,
            state=members.condition(state, stack),
            reason="; ".join(stack.troubles) or None,
            members=[Member.of(state, stack, name) for name in record.members],
            spec=write_stack(record.spec),
            created_at=format_time(record.created_at),
        )


class MemberChange(BaseModel):
    member: str
    action: Action
    label: str | None
    source: str | None = Field(description="The host that it is on.")
    target: str | None = Field(description="The host that it is to be on.")


class StackChange(BaseModel):
    stack: str
    provider: str
    dry_run: bool
    members: list[MemberChange]
    weights: dict[str, float] = Field(description="How scarce each resource is.")
    order: list[str] = Field(description="The members that were placed, heaviest first.")
    warnings: list[str] = Field(description="What is valid in the stack, but likely a slip.")

    @classmethod
    def of(cls, state: State, draft: Draft, plan: Plan, dry_run: bool) -> Self:
        found = committing.changes(state, draft, plan)
        return cls(
            stack=draft.record.id,
            provider=draft.record.provider,
            dry_run=dry_run,
            members=[MemberChange.model_validate(each, from_attributes=True) for each in found],
            weights=dict(plan.weights),
            order=list(plan.order),
            warnings=committing.warnings(draft),
        )


class HostResource(BaseModel):
    """Sizes are in bytes."""

    capacity: Amount
    usable: Amount = Field(description="With overcommit, and less standby.")
    ours: Amount
    foreign: Amount
    free: Amount


class Host(BaseModel):
    name: str
    provider: str
    state: Health
    closed: str | None = Field(description="Why it gets nothing new.")
    disabled: str | None = Field(description="The operator's reason.")
    evacuating: bool
    obstacle: str | None = Field(description="Set once none of its members can leave, with why.")
    zone: str | None
    rack: str | None
    attributes: dict[str, str]
    resources: dict[str, HostResource]
    nodes: list[str] = Field(description="Ours that are on it.")
    members: list[str] = Field(description="The stacks' members among them, as STACK/MEMBER.")

    @classmethod
    def of(cls, state: State, provider: Provider, name: str) -> Self:
        fleet, record = provider.fleet, provider.fleet.records.get(name)
        books, known = fleet.books, fleet.hosts.get(name)
        host = books.hosts[books.columns[name]] if known else None
        ours = add(*(booking.amounts for booking, _ in books.on(name).values()))
        nodes = [provider.nodes[key] for key in books.on(name) if key in provider.nodes]
        sites = [lease.site for node in nodes if (lease := state.open_lease(node))]
        causes = [
            stack.stuck.get(site.member)
            for site in sites
            if site and (stack := state.stacks.get(site.stack))
        ]
        resources = {
            each: HostResource(
                capacity=capacity,
                usable=round(host.usable(each), 6),
                ours=ours.get(each, 0),
                foreign=host.usage.get(each, 0),
                free=round(host.usable(each) - ours.get(each, 0) - host.usage.get(each, 0), 6),
            )
            for each, capacity in (host.capacity.items() if host else ())
            if host
        }
        return cls(
            name=name,
            provider=provider.name,
            state=known.health if known else Health.DEAD,
            closed=fleet.why_closed(name),
            disabled=record.reason if record else None,
            evacuating=bool(record and record.evacuate),
            obstacle=causes[0] if causes and all(causes) else None,
            zone=host.zone if host else None,
            rack=host.rack if host else None,
            attributes=dict(host.attributes) if host else {},
            resources=resources,
            nodes=[node.id for node in nodes],
            members=[f"{site.stack}/{site.member}" for site in sites if site],
        )


class StackPage(Page[Stack]):
    pass


class HostPage(Page[Host]):
    pass
