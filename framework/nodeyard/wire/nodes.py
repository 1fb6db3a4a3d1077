"""The requests and responses of the routes for nodes."""

from pydantic import Field

from nodeyard.model.records import NodeState
from nodeyard.sdk import Connection
from nodeyard.sdk import State as InstanceState
from nodeyard.util import limits
from nodeyard.wire.base import Amount, Body, Page, Period, Reason, SSHKey, Time, View


class HoldRequest(Body):
    reason: Reason
    ttl: Period = Field("1h", validate_default=True, description="How long to hold it, from now.")
    dry_run: bool = Field(False, description="Whether to only preview the hold.")


class KeysRequest(Body):
    ssh_keys: list[SSHKey] = Field(min_length=1, max_length=limits.SSH_KEYS)


class CredentialRequest(Body):
    ttl: Period = Field("1h", validate_default=True, description="Its approximate lifetime.")


class Hold(View):
    reason: str
    ttl_seconds: Amount = Field(description="The hold's length, from the latest request to hold.")
    expires_at: Time
    warning: str | None = Field(
        None, description="In the reply to a hold, why its length differs from the one requested."
    )
    unconfirmed: bool = Field(
        False, description="Whether the hold was restored from a backup, and so does not end yet."
    )


class Notice(View):
    reason: str = Field(description="The provider's explanation.")
    at: Time | None = Field(description="When the instance will go, if the provider says.")


class Node(View):
    id: str
    label: str
    provider: str
    state: NodeState
    reason: str
    lease: str | None
    tenant: str | None
    instance_id: str | None
    instance_state: InstanceState | None = Field(
        description="What its provider last reported. Null until it is ready, and while deleting."
    )
    image: str | None = Field(description="The version that it boots, as IMAGE:NUMBER.")
    zone: str | None
    host: str | None
    connection: Connection | None
    variant: str | None = Field(description="Which way it was made, if its label has several.")
    price: float | None = Field(description="What it costs for an hour, as of its creation.")
    cost: dict[str, Amount]
    notice: Notice | None = Field(description="Set once its provider says it will take it back.")
    hold: Hold | None
    created_at: Time


class Console(View):
    text: str = Field(description="The end of the log, as the node wrote it.")
    kept: bool = Field(description="Whether the log was saved after a failed boot.")


class Credential(View):
    type: str = Field(description="The format of `content`, such as `kubeconfig`.")
    content: str
    expires_at: Time


class NodePage(Page[Node]): ...
