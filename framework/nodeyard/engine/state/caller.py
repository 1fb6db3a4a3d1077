"""The identity and role of whoever made a request."""

from dataclasses import dataclass

from nodeyard.model.records import DEFAULT_TENANT
from nodeyard.model.token_records import Role, Token


@dataclass(frozen=True, slots=True)
class Caller:
    name: str
    role: Role
    tenant: str | None
    """None for a viewer who may see all tenants."""
    expires_at: float | None = None
    digest: str | None = None
    """The `identity` of the caller's token. None for the server's own, which is not stored."""

    secret_digest: str | None = None
    """The digest of the secret that the caller has shown, which a rotation can outdate."""

    @classmethod
    def of(cls, token: Token, secret_digest: str | None = None) -> "Caller":
        return cls(
            token.id, token.role, token.tenant, token.expires_at, token.identity, secret_digest
        )

    @property
    def is_admin(self) -> bool:
        return self.role is Role.ADMIN

    @property
    def sees_all(self) -> bool:
        return self.role is Role.ADMIN or self.tenant is None

    @property
    def owner(self) -> str:
        """The tenant that owns the leases and stacks that this caller creates."""
        return self.tenant or DEFAULT_TENANT

    @property
    def account(self) -> str:
        """Whose part of the server its requests use. No tenant has a name with a space."""
        return "the admins" if self.is_admin else self.tenant or "the viewers"

    @property
    def account_name(self) -> str:
        return self.account if self.sees_all else f"tenant {self.account}"

    def sees(self, tenant: str | None) -> bool:
        """Return whether the caller may see `tenant`'s objects. None means owned by no tenant."""
        return tenant == self.tenant or self.sees_all


ADMIN = Caller("admin", Role.ADMIN, DEFAULT_TENANT)
