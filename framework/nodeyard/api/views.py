"""What responses carry. These names and fields are public."""

import math
from collections import Counter
from dataclasses import asdict
from typing import Annotated, Generic, Self, TypeVar

from pydantic import BaseModel, Field, PlainSerializer

from nodeyard import __version__
from nodeyard.engine import explain
from nodeyard.engine.callers import Caller
from nodeyard.engine.calls import Remains
from nodeyard.engine.ledger import WHOLE
from nodeyard.engine.provider import Provider as ProviderState
from nodeyard.engine.state import State
from nodeyard.engine.usage import usage_of
from nodeyard.model import records
from nodeyard.model.ids import serial_of
from nodeyard.model.records import LeaseState, NodeState
from nodeyard.sdk import Connection, Owner
from nodeyard.units import format_time

T = TypeVar("T")

Time = Annotated[str, Field(json_schema_extra={"format": "date-time"})]

Amount = Annotated[
    float, PlainSerializer(lambda amount: int(amount) if amount % 1 == 0 else amount, int | float)
]


def optional_time(timestamp: float | None) -> str | None:
    return None if timestamp is None else format_time(timestamp)


def expiry_of(lease: records.Lease) -> str | None:
    latest = min(lease.closed_at or math.inf, lease.end.expires_at if lease.end else math.inf)
    return optional_time(lease.expires_at and min(lease.expires_at, latest))


class Page(BaseModel, Generic[T]):
    items: list[T]
    next: str | None = Field(description="The `cursor` for the next page, if there is one.")


class Hold(BaseModel):
    reason: str
    ttl_seconds: Amount = Field(description="Its length, which a tenant's longest lease may cut.")
    expires_at: Time


class Node(BaseModel):
    id: str
    label: str
    provider: str
    state: NodeState
    reason: str
    lease: str | None
    tenant: str | None
    instance_id: str | None
    image: str | None = Field(description="The version that it boots, as IMAGE:NUMBER.")
    zone: str | None
    host: str | None
    connection: Connection | None
    cost: dict[str, Amount]
    hold: Hold | None
    created_at: Time

    @classmethod
    def of(cls, node: records.Node) -> Self:
        hold = node.hold
        return cls(
            id=node.id,
            label=node.label,
            provider=node.provider,
            state=node.state,
            reason=node.reason,
            lease=node.lease,
            tenant=node.tenant,
            instance_id=node.instance_id,
            image=node.image,
            zone=node.zone,
            host=node.booking.host if node.booking else node.host,
            connection=node.connection,
            cost=dict(node.cost),
            hold=Hold(
                reason=hold.reason,
                ttl_seconds=hold.duration,
                expires_at=format_time(hold.expires_at),
            )
            if hold
            else None,
            created_at=format_time(node.created_at),
        )


class Console(BaseModel):
    text: str = Field(description="The end of the log, as the node wrote it.")
    kept: bool = Field(description="Whether it was saved after a failed boot.")


class Credential(BaseModel):
    type: str = Field(description="The format of `content`, such as `kubeconfig`.")
    content: str
    expires_at: Time


class Lease(BaseModel):
    id: str
    state: LeaseState
    reason: str
    expires_at: Time | None = Field(
        description="An estimate. Null if it is pending or Nodeyard's own."
    )
    nodes: list[Node]
    requested: dict[str, int]
    host: str | None = Field(description="The host that it asked for.")
    tenant: str
    created_by: str | None = Field(
        description="The token that asked. Null if it is Nodeyard's own."
    )
    priority: int
    ttl_seconds: Amount
    key: str | None
    metadata: dict[str, str]
    created_at: Time
    ended_at: Time | None = Field(description="When it let go of its nodes.")

    @classmethod
    def of(cls, state: State, lease: records.Lease) -> Self:
        ended = lease.closed_at is not None
        nodes = state.members.get(lease.id, {}).values() if ended else state.nodes_of(lease)
        return cls(
            id=lease.id,
            state=lease.state,
            reason=lease.reason,
            expires_at=expiry_of(lease),
            nodes=[Node.of(node) for node in sorted(nodes, key=lambda node: serial_of(node.id))],
            requested=lease.request.nodes,
            host=lease.request.host,
            tenant=lease.tenant,
            created_by=lease.created_by,
            priority=lease.request.priority,
            ttl_seconds=lease.ttl,
            key=lease.key,
            metadata=lease.request.metadata,
            created_at=format_time(lease.created_at),
            ended_at=optional_time(lease.closed_at),
        )


class Usage(BaseModel):
    """One resource. Sizes are in bytes, and null is unlimited."""

    limit: Amount | None = Field(description="Our own, from the config.")
    provider_limit: Amount | None
    ours: Amount
    leaked: Amount
    foreign: Amount
    free: Amount | None

    @classmethod
    def all_of(cls, provider: ProviderState, scope: str) -> dict[str, Self]:
        return {name: cls(**asdict(use)) for name, use in usage_of(provider, scope).items()}


class ProviderLabel(BaseModel):
    cost: dict[str, Amount] | None
    quota: dict[str, Usage]
    reason: str | None = Field(description="Why it is not launched at the moment, room aside.")


class Provider(BaseModel):
    name: str
    driver: str | None
    priority: int
    state: str = Field(
        description="ok, starting, failing, rate-limited, paused, suspended, draining or missing."
    )
    healthy: bool = Field(description="Whether its last listing worked.")
    reason: str | None
    nodes: int
    leaks: int
    strays: int
    quota: dict[str, Usage]
    quota_error: str | None = Field(description="Why the quota is the last known one.")
    labels: dict[str, ProviderLabel]

    @classmethod
    def of(cls, provider: ProviderState) -> Self:
        word, reason = provider.condition()
        strays = sum(left.stray for left in provider.leftovers.values())
        costs = provider.quota.costs
        return cls(
            name=provider.name,
            driver=provider.policy.driver or None,
            priority=provider.policy.priority,
            state=word,
            healthy=provider.quota_known and not provider.fault and word != "failing",
            reason=reason,
            nodes=len(provider.nodes),
            leaks=len(provider.leftovers) - strays,
            strays=strays,
            quota=Usage.all_of(provider, WHOLE),
            quota_error=provider.quota.stale or (provider.fault if provider.quota_known else None),
            labels={
                label: ProviderLabel(
                    cost=dict(costs[label]) if label in costs else None,
                    quota=Usage.all_of(provider, label),
                    reason=provider.bar(label),
                )
                for label in provider.policy.labels
            },
        )


class Alarm(BaseModel):
    code: str
    subject: str
    message: str
    since: Time


class Status(BaseModel):
    version: str
    installation: str
    queue_depth: int
    leases: dict[LeaseState, int]
    nodes: dict[NodeState, int]
    providers: list[Provider]
    alarms: list[Alarm]

    @classmethod
    def of(cls, state: State, caller: Caller) -> Self:
        nodes, alarms = dict.fromkeys(NodeState, 0), list(state.journal.alarms.values())
        if caller.sees_all:
            leases, queue_depth = state.lease_counts, len(state.queue.waiters)
            for provider in state.providers.values():
                for (_, node_state), count in provider.counts.items():
                    nodes[node_state] += count
        else:
            own = [lease for lease in state.leases.values() if lease.tenant == caller.tenant]
            leases, alarms = Counter(lease.state for lease in own), []
            queue_depth = sum(lease.id in state.queue.waiters for lease in own)
            nodes |= Counter(n.state for n in state.nodes.values() if n.tenant == caller.tenant)
        return cls(
            version=__version__,
            installation=state.installation,
            queue_depth=queue_depth,
            leases={each: leases[each] for each in LeaseState},
            nodes=nodes,
            providers=[Provider.of(provider) for provider in state.providers.values()],
            alarms=[
                Alarm(**asdict(alarm) | {"since": format_time(alarm.since)}) for alarm in alarms
            ],
        )


class Event(BaseModel):
    id: int
    time: Time
    kind: str
    message: str
    lease: str | None
    node: str | None
    provider: str | None
    label: str | None
    tenant: str | None
    actor: str | None = Field(description="The token whose request it came of.")
    details: dict[str, str | int | float]

    @classmethod
    def of(cls, event: records.Event) -> Self:
        return cls(**asdict(event) | {"time": format_time(event.time)})


class Explanation(BaseModel):
    id: str
    summary: str
    details: list[str]
    events: list[Event]

    @classmethod
    def of(cls, state: State, identifier: str, caller: Caller) -> Self:
        found = explain.explain(state, identifier, caller)
        events = [Event.of(event) for event in found.events]
        return cls(id=identifier, summary=found.summary, details=found.details, events=events)


class Leftover(BaseModel):
    installation: str
    node: str
    kind: str = Field(description="`instance`, or a kind of side resource.")
    id: str

    @classmethod
    def all_of(cls, owner: Owner, remains: Remains) -> list[Self]:
        things = [("instance", each.id) for each in remains.instances]
        things += [(each.kind, each.id) for each in remains.resources]
        return [
            cls(installation=owner.installation, node=owner.node, kind=kind, id=thing_id)
            for kind, thing_id in things
        ]


class Purge(BaseModel):
    dry_run: bool
    done: bool = Field(description="Whether all of the items have been seen gone.")
    items: list[Leftover]


class LeasePage(Page[Lease]):
    pass


class NodePage(Page[Node]):
    pass


class ProviderPage(Page[Provider]):
    pass


class EventPage(Page[Event]):
    pass
