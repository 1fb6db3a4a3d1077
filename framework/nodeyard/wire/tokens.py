"""The requests and responses of the routes for tokens, tenants and signing in."""

from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema

from nodeyard.config.settings import check_name
from nodeyard.model.token_records import Role
from nodeyard.util.units import parse_duration
from nodeyard.wire.base import Amount, Body, Label, Page, Period, Time, View

_Identifier = Annotated[Label, AfterValidator(check_name)]


class TokenRequest(Body):
    name: _Identifier
    role: Role = Role.USER
    tenant: _Identifier | None = Field(None, description="A viewer with no tenant sees everything.")
    ttl: Period | None = Field(None, description="The token's lifetime; by default, unlimited.")


class RotateRequest(Body):
    overlap: Annotated[
        float, BeforeValidator(parse_duration), WithJsonSchema({"type": "string"})
    ] = Field("1h", validate_default=True, description="How long the old secret still works.")
    ttl: Period | None = Field(
        None, description="The new secret's lifetime; by default, the same as the old one's."
    )


class Identity(View):
    name: str
    role: Role
    tenant: str | None = Field(description="Null for a viewer that sees every tenant.")
    expires_at: Time | None


class Token(View):
    name: str
    role: Role
    tenant: str | None
    created_at: Time
    created_by: str
    expires_at: Time | None
    expired: bool
    disabled: bool = Field(description="Whether a restore disabled it until an admin enables it.")
    rotated_at: Time | None
    overlap_ends_at: Time | None = Field(
        description="When the previous secret stops working, if it still works."
    )


class NewToken(Token):
    token: str = Field(description="The secret. It cannot be shown again.")


class SignInLink(View):
    path: str = Field(description="Append this to the server's URL to get the link.")
    expires_at: Time


class Tenant(View):
    name: str
    limits: dict[str, Amount] = Field(description="The tenant's limits. Sizes are in bytes.")
    used: dict[str, Amount] = Field(
        description="What its nodes, except those being deleted, and its stacks use."
    )
    labels: list[str] | None = Field(description="The labels that it may use. Null means all.")
    best_priority: int
    longest_lease_seconds: Amount | None
    stacks: bool
    share: Amount = Field(description="Its weight in fair share.")
    waiting: int = Field(description="How many of its leases are waiting for capacity.")
    request_rate: Amount = Field(description="The most requests a second, on average.")
    longest_hold_seconds: Amount
    longest_queue_timeout_seconds: Amount


class TokenPage(Page[Token]): ...


class TenantPage(Page[Tenant]): ...
