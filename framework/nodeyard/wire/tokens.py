"""The requests and responses of the routes for tokens, tenants and signing in."""

from typing import Annotated

from pydantic import AfterValidator, Field

from nodeyard.config.settings import check_name
from nodeyard.model.records import Role
from nodeyard.wire.base import Amount, Body, Label, Page, Period, Time, View

_Identifier = Annotated[Label, AfterValidator(check_name)]


class TokenRequest(Body):
    name: _Identifier
    role: Role = Role.USER
    tenant: _Identifier | None = Field(None, description="A viewer with no tenant sees everything.")
    ttl: Period | None = Field(None, description="The token's lifetime; by default, unlimited.")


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


class TokenPage(Page[Token]): ...


class TenantPage(Page[Tenant]): ...
