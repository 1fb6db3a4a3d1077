"""The responses that describe the whole server: its status, events and explanations."""

from pydantic import Field

from nodeyard.model.records import LeaseState, NodeState
from nodeyard.wire.base import Page, Time, View
from nodeyard.wire.providers import Provider


class Alarm(View):
    code: str
    subject: str
    message: str
    since: Time


class WarmPool(View):
    label: str
    size: int = Field(description="How many warm nodes it should have now.")
    ready: int
    launching: int
    reason: str = Field(description="Why it has this size, in words that may change.")


class Status(View):
    version: str
    installation: str
    queue_depth: int
    leases: dict[LeaseState, int]
    nodes: dict[NodeState, int]
    providers: list[Provider]
    warm_pools: list[WarmPool]
    alarms: list[Alarm]


class Event(View):
    id: int
    time: Time
    kind: str
    message: str
    lease: str | None
    node: str | None
    provider: str | None
    label: str | None
    tenant: str | None
    actor: str | None = Field(description="The name of the token whose request caused the event.")
    details: dict[str, str | int | float]


class Explanation(View):
    id: str
    summary: str
    details: list[str]
    events: list[Event]


class EventPage(Page[Event]): ...
