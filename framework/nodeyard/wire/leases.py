"""The requests and responses of the routes for leases."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field

from nodeyard.model.records import LeaseState
from nodeyard.sdk.options import NOT_BOOLEAN
from nodeyard.util import limits
from nodeyard.wire.base import Amount, Body, Key, Label, Name, Page, Period, SSHKey, Time, View
from nodeyard.wire.nodes import Node

_Note = Annotated[str, Field(max_length=limits.METADATA_LENGTH)]


def _check_total(nodes: dict[str, int]) -> dict[str, int]:
    if (total := sum(nodes.values())) > (limit := limits.NODES_IN_LEASE):
        raise ValueError(f"{total:,} nodes is more than the limit of {limit:,} in a lease")
    return nodes


def _check_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]*", name):
        raise ValueError("use only letters, digits and _ . -, and start with a letter or a digit")
    if re.fullmatch(r"[a-z]-[a-z0-9]+-[0-9]+", name):
        raise ValueError("a name must not look like an id")
    return name


class LeaseRequest(Body):
    nodes: Annotated[
        dict[Label, Annotated[int, Field(ge=1), NOT_BOOLEAN]],
        Field(min_length=1, description="How many nodes of each label.", examples=[{"small": 2}]),
        AfterValidator(_check_total),
    ]
    ttl: Period | None = Field(None, description="How long the active lease lasts without renewal.")
    queue_timeout: Period | None = Field(None, description="How long the lease may stay pending.")
    priority: Annotated[int, Field(ge=0, le=limits.PRIORITY), NOT_BOOLEAN] | None = Field(
        None,
        description="Lower is served first. The default is 100, or the tenant's `best_priority` "
        "if that is a higher number.",
    )
    key: Key | None = Field(None, description="Repeating a key returns the same lease.")
    same_provider: bool = Field(True, description="Whether one provider must make all the nodes.")
    ssh_keys: list[SSHKey] = Field([], max_length=limits.SSH_KEYS)
    metadata: dict[_Note, _Note] = Field({}, max_length=limits.METADATA_ITEMS)
    host: Name | None = Field(None, description="The host that all the nodes must be on.")
    name: Annotated[Label, AfterValidator(_check_name)] | None = Field(
        None, description="A name that serves in place of the lease's id, or its only node's."
    )


class RenewRequest(Body):
    ttl: Period | None = Field(None, description="A new ttl, for this renewal and later ones.")


class Lease(View):
    id: str
    name: str | None
    state: LeaseState
    reason: str
    expires_at: Time | None = Field(
        description="An estimate. Null if the lease is pending, unconfirmed, managed by Nodeyard, "
        "or kept by a detached job."
    )
    unconfirmed: bool = Field(
        description="Whether the lease was restored from a backup, and so does not expire yet."
    )
    nodes: list[Node]
    lost_nodes: list[str] = Field(description="The ids of its nodes that have failed or gone.")
    requested: dict[str, int]
    host: str | None = Field(description="The host that the lease asked for.")
    tenant: str
    created_by: str | None = Field(
        description="The name of the token that created the lease. Null if Nodeyard created it."
    )
    priority: int
    ttl_seconds: Amount
    key: str | None
    metadata: dict[str, str]
    created_at: Time
    ended_at: Time | None = Field(description="When the lease gave up its nodes.")


class LeasePage(Page[Lease]): ...
