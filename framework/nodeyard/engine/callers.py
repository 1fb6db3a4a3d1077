"""Who is asking."""

from dataclasses import dataclass

from nodeyard.model.records import DEFAULT_TENANT, Role, Token


@dataclass(frozen=True, slots=True)
class Caller:
    name: str
    role: Role
    tenant: str | None
    """None for a viewer of everything."""
    expires_at: float | None = None
    digest: str | None = None
    """That of its token. The server's own admin token is not stored, and has none."""

    @classmethod
    def of(cls, token: Token) -> "Caller":
        return cls(token.id, token.role, token.tenant, token.expires_at, token.digest)

    @property
    def is_admin(self) -> bool:
        return self.role is Role.ADMIN

    @property
    def sees_all(self) -> bool:
        return self.role is Role.ADMIN or self.tenant is None

    @property
    def owner(self) -> str:
        """The tenant that has what this caller asks for."""
        return self.tenant or DEFAULT_TENANT

    def sees(self, tenant: str | None) -> bool:
        """Say whether it may know of what `tenant` has. None stands for nobody's."""
        return tenant == self.tenant or self.sees_all


ADMIN = Caller("admin", Role.ADMIN, DEFAULT_TENANT)
