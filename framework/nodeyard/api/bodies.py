"""What requests may carry."""

import re
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    WithJsonSchema,
    model_validator,
)

from nodeyard import limits
from nodeyard.config.settings import check_name
from nodeyard.model.records import Request, Role
from nodeyard.sdk.options import NOT_BOOLEAN
from nodeyard.text import quote, suggestion
from nodeyard.units import parse_duration

_SSH_KEY = re.compile(r"(ssh|ecdsa|sk)-[\w@.-]+ +[A-Za-z0-9+/]+={0,2}( [^\x00-\x1f\x7f]*)?")
_MOST_SHARED = 100
_requests: dict[object, Request] = {}


def _period(value: object) -> float:
    if not (seconds := parse_duration(value)):
        raise ValueError("must be longer than 0s")
    return seconds


def _public_key(text: str) -> str:
    # The text is not quoted back, since it may be a private key given by mistake.
    if not _SSH_KEY.fullmatch(text.strip()):
        raise ValueError("expected one line of an OpenSSH public key, such as 'ssh-ed25519 AAAA…'")
    return text.strip()


def _few_enough(nodes: dict[str, int]) -> dict[str, int]:
    if (total := sum(nodes.values())) > limits.NODES_IN_LEASE:
        raise ValueError(
            f"{total:,} nodes is past the limit of {limits.NODES_IN_LEASE:,} in a lease"
        )
    return nodes


_Period = Annotated[
    float, BeforeValidator(_period), WithJsonSchema({"type": "string", "examples": ["10m"]})
]
_Label = Annotated[str, Field(min_length=1, max_length=limits.NAME_LENGTH)]
_Name = Annotated[str, Field(min_length=1, max_length=1024)]
_Identifier = Annotated[_Label, AfterValidator(check_name)]
_Reason = Annotated[str, Field(min_length=1, max_length=limits.REASON_LENGTH)]
_Key = Annotated[str, Field(min_length=1, max_length=limits.KEY_LENGTH)]
_Note = Annotated[str, Field(max_length=limits.METADATA_LENGTH)]
_SSHKey = Annotated[str, Field(max_length=limits.SSH_KEY_LENGTH), AfterValidator(_public_key)]


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            raise ValueError("expected a JSON object")
        known = cls.model_fields
        for key in data:
            if key not in known:
                raise ValueError(f"unknown key {quote(key)}{suggestion(key, known)}")
        return {key: value for key, value in data.items() if value is not None}


class LeaseRequest(_Body):
    nodes: Annotated[
        dict[_Label, Annotated[int, Field(ge=1), NOT_BOOLEAN]],
        Field(min_length=1, description="How many nodes of each label.", examples=[{"small": 2}]),
        AfterValidator(_few_enough),
    ]
    ttl: _Period | None = Field(None, description="How long it lasts, once active, unrenewed.")
    queue_timeout: _Period | None = Field(None, description="How long it may stay pending.")
    priority: Annotated[int, Field(ge=0, le=limits.PRIORITY), NOT_BOOLEAN] | None = Field(
        None, description="Lower goes first. By default 100, or the tenant's best if that is worse."
    )
    key: str | None = Field(
        None,
        min_length=1,
        max_length=limits.KEY_LENGTH,
        description="The same key returns the same lease.",
    )
    same_provider: bool = Field(True, description="Whether one provider must make all the nodes.")
    ssh_keys: list[_SSHKey] = Field([], max_length=limits.SSH_KEYS)
    metadata: dict[_Note, _Note] = Field({}, max_length=limits.METADATA_ITEMS)
    host: _Name | None = Field(None, description="The host that all of its nodes must be on.")

    def to_request(self, usual_priority: int) -> Request:
        request = Request(
            nodes=self.nodes,
            ttl=self.ttl,
            queue_timeout=self.queue_timeout,
            priority=usual_priority if self.priority is None else self.priority,
            same_provider=self.same_provider,
            ssh_keys=tuple(self.ssh_keys),
            metadata=self.metadata,
            host=self.host,
        )
        if request.metadata:
            return request
        # Most leases ask for one of a few things, and can share the record of that.
        key = (*self.nodes.items(), self.ttl, request.priority)
        if (known := _requests.get(key)) == request:
            return known
        if len(_requests) > _MOST_SHARED:
            _requests.clear()
        _requests[key] = request
        return request


class RenewRequest(_Body):
    ttl: _Period | None = Field(None, description="A new ttl, for this renewal and later ones.")


class KeysRequest(_Body):
    ssh_keys: list[_SSHKey] = Field(min_length=1, max_length=limits.SSH_KEYS)


class CredentialRequest(_Body):
    ttl: _Period = Field("1h", validate_default=True, description="About how long it lasts.")


class HoldRequest(_Body):
    reason: _Reason
    ttl: _Period = Field("1h", validate_default=True, description="How long the hold lasts.")


class ScaleRequest(_Body):
    size: Annotated[int, Field(ge=0, le=limits.CLUSTER_SIZE), NOT_BOOLEAN]
    drain: bool = Field(False, description="Whether busy hosts may go, if their work can move.")
    timeout: _Period = Field("10m", validate_default=True, description="The drain's deadline.")
    dry_run: bool = False


class PlanRequest(_Body):
    dry_run: bool = False
    budget: Annotated[_Period, Field(le=limits.BUDGET_SECONDS)] = Field(
        "5s", validate_default=True, description="How long to search for a plan."
    )


class ApplyRequest(PlanRequest):
    stack: dict[str, Any] = Field(description="A stack file's content, or Valet's create request.")


class ReplanRequest(PlanRequest):
    members: list[_Name] = Field([], description="Whom `hosts` binds; by default, all.")
    hosts: list[_Name] | None = Field(None, min_length=1, description="The candidates.")


class MigrateRequest(PlanRequest):
    member: _Name
    excluded_hosts: list[_Name] = []
    replace: bool = Field(False, description="Whether it may get a new node, and lose its disk.")


class DisableRequest(_Body):
    reason: _Reason = "an operator asked for it"
    evacuate: bool = Field(False, description="Whether stacks' members leave it.")
    replace: bool = Field(False, description="Whether those that cannot move get new nodes.")


class BuildRequest(_Body):
    key: _Key | None = Field(None, description="The same key returns the same version.")


class AddRequest(BuildRequest):
    path: str = Field(pattern=r"^/[^\x00]*$", max_length=4096, description="On the server.")
    size: int | None = Field(None, description="If given, a file of another size is not found.")
    modified_ns: int | None = Field(None, description="Likewise, for its time of change.")


class TokenRequest(_Body):
    name: _Identifier
    role: Role = Role.USER
    tenant: _Identifier | None = Field(None, description="A viewer without one sees everything.")
    ttl: _Period | None = Field(None, description="When it expires; by default, never.")


class PauseRequest(_Body):
    reason: _Reason = "an operator asked for it"


class PurgeRequest(_Body):
    installation: str | None = Field(None, description="Needed unless it is a dry run.")
    dry_run: bool = True
    nodes: list[str] | None = Field(
        None, description="The nodes that a dry run showed. Needed unless it is a dry run."
    )

    @model_validator(mode="after")
    def _confirmed(self) -> "PurgeRequest":
        if not self.dry_run and (self.installation is None or self.nodes is None):
            raise ValueError("name the installation, and the nodes that a dry run showed")
        return self
