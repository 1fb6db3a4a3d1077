"""What responses carry about tokens and tenants. These names and fields are public."""

from typing import Self

from pydantic import BaseModel, Field

from nodeyard.api.views import Amount, Page, Time, optional_time
from nodeyard.engine.callers import Caller
from nodeyard.engine.state import State
from nodeyard.model import records
from nodeyard.model.records import Role
from nodeyard.units import format_time


class Identity(BaseModel):
    name: str
    role: Role
    tenant: str | None = Field(description="Null for a viewer of everything.")
    expires_at: Time | None

    @classmethod
    def of(cls, caller: Caller) -> Self:
        expires_at = optional_time(caller.expires_at)
        return cls(name=caller.name, role=caller.role, tenant=caller.tenant, expires_at=expires_at)


class Token(BaseModel):
    name: str
    role: Role
    tenant: str | None
    created_at: Time
    created_by: str
    expires_at: Time | None
    expired: bool

    @classmethod
    def of(cls, now: float, token: records.Token) -> Self:
        return cls(
            **dict(Identity.of(Caller.of(token))),
            created_at=format_time(token.created_at),
            created_by=token.created_by,
            expired=token.expires_at is not None and token.expires_at <= now,
        )


class NewToken(Token):
    token: str = Field(description="The secret. It cannot be had again.")


class SignInLink(BaseModel):
    path: str = Field(description="To go after the server's URL.")
    expires_at: Time


class Tenant(BaseModel):
    name: str
    limits: dict[str, Amount] = Field(description="Sizes are in bytes.")
    used: dict[str, Amount] = Field(description="By its nodes that are not being deleted.")
    labels: list[str] | None = Field(description="Null if all are allowed.")
    best_priority: int
    longest_lease_seconds: Amount | None
    stacks: bool

    @classmethod
    def of(cls, state: State, name: str) -> Self:
        policy = state.policy.tenant(name)
        return cls(
            name=name,
            limits=dict(policy.limits),
            used={**dict.fromkeys(policy.limits, 0), **state.used.get(name, {})},
            labels=None if policy.labels is None else list(policy.labels),
            best_priority=policy.best_priority,
            longest_lease_seconds=policy.longest_lease,
            stacks=policy.stacks,
        )


def tenants_seen_by(state: State, caller: Caller) -> list[str]:
    named = {*state.policy.tenants, *state.used, *(each.tenant for each in state.tokens.values())}
    # Clusters and images stand in their leases as KIND:NAME, and are no tenants.
    return sorted(name for name in named if name and ":" not in name and caller.sees(name))


class TokenPage(Page[Token]):
    pass


class TenantPage(Page[Tenant]):
    pass
