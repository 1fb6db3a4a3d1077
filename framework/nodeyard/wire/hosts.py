"""The requests and responses of the routes for hosts."""

from enum import StrEnum

from pydantic import Field

from nodeyard.wire.base import Amount, Body, Page, Reason, View

# This repeats an enum of the engine, which wire may not import. A test keeps the two equal.
Health = StrEnum("Health", "ALIVE SUSPECT DEAD")


class DisableRequest(Body):
    reason: Reason = "an operator asked for it"
    evacuate: bool = Field(False, description="Whether to move stack members off the host.")
    replace: bool = Field(False, description="Whether members that cannot move get new nodes.")


class HostResource(View):
    """The capacity and use of one resource on a host. Sizes are in bytes."""

    capacity: Amount
    usable: Amount = Field(description="The capacity with overcommit, minus the standby reserve.")
    ours: Amount
    foreign: Amount
    free: Amount


class Host(View):
    name: str
    provider: str
    state: Health
    closed: str | None = Field(description="Why no new node is placed on the host.")
    disabled: str | None = Field(description="The reason that an operator gave for disabling it.")
    evacuating: bool
    obstacle: str | None = Field(
        description="Why its stack members cannot be moved. Null unless all of them are stuck."
    )
    zone: str | None
    rack: str | None
    attributes: dict[str, str]
    resources: dict[str, HostResource]
    nodes: list[str] = Field(description="The ids of Nodeyard's nodes on the host.")
    members: list[str] = Field(description="The stack members on the host, as STACK/MEMBER.")


class HostPage(Page[Host]): ...
