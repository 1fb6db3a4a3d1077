"""The requests and responses of the routes for stacks."""

from enum import StrEnum
from typing import Annotated, Any

from pydantic import Field

from nodeyard.util import limits
from nodeyard.wire.base import Body, Name, Page, Period, Time, View
from nodeyard.wire.nodes import Node

# These repeat enums of the engine, which wire may not import. A test keeps them equal.
StackState = StrEnum("StackState", "READY CHANGING DEGRADED")
MemberState = StrEnum("MemberState", "UNPLACED LAUNCHING READY MOVING FAILING")
Action = StrEnum("Action", "ADD KEEP REMOVE REPLACE REPLAN MIGRATE RELOCATE")


class PlanRequest(Body):
    dry_run: bool = False
    budget: Annotated[Period, Field(le=limits.BUDGET_SECONDS)] = Field(
        "5s", validate_default=True, description="How long to search for a plan."
    )


class ApplyRequest(PlanRequest):
    stack: dict[str, Any] = Field(description="A stack file's content, or Valet's create request.")


class ReplanRequest(PlanRequest):
    members: list[Name] = Field(
        [], description="The members that `hosts` applies to; by default, all."
    )
    hosts: list[Name] | None = Field(None, min_length=1, description="The hosts to choose from.")


class MigrateRequest(PlanRequest):
    member: Name
    excluded_hosts: list[Name] = Field([])
    replace: bool = Field(
        False, description="Whether the member may get a new node, which loses its disk."
    )


class Member(View):
    name: str
    label: str
    state: MemberState
    reason: str | None
    zone: str | None
    rack: str | None
    host: str | None
    moving_to: str | None
    allocation: dict[str, dict[str, Any]] = Field(
        description="What each resource plugin allocated."
    )
    lease: str | None
    node: Node | None


class Stack(View):
    name: str
    tenant: str
    provider: str
    state: StackState
    reason: str | None = Field(description="The problem that an operator should repair.")
    members: list[Member]
    spec: dict[str, Any] = Field(description="The stack as applied, in the form of a stack file.")
    created_at: Time


class MemberChange(View):
    member: str
    action: Action
    label: str | None
    source: str | None = Field(description="The member's current host.")
    target: str | None = Field(description="The member's planned host.")


class StackChange(View):
    stack: str
    provider: str
    dry_run: bool
    members: list[MemberChange]
    weights: dict[str, float] = Field(description="How scarce each resource is.")
    order: list[str] = Field(description="The members that were placed, heaviest first.")
    warnings: list[str] = Field(
        description="Parts of the stack that are valid but likely mistakes."
    )


class StackPage(Page[Stack]): ...
