"""The stored records of tokens. As in records.py, a new field needs a default."""

import enum
from dataclasses import dataclass


class Role(enum.StrEnum):
    ADMIN = "admin"
    USER = "user"
    VIEWER = "viewer"


@dataclass(frozen=True, kw_only=True, slots=True)
class Rotation:
    """The latest change of a token's secret."""

    time: float
    first_digest: str
    old_digest: str
    old_expires_at: float


@dataclass(frozen=True, kw_only=True, slots=True)
class Token:
    id: str
    """Its name."""
    digest: str
    """The SHA-256 of the secret, which is random and so needs no salt."""
    serial: int
    role: Role
    tenant: str | None = None
    created_at: float
    created_by: str
    expires_at: float | None = None
    disabled: bool = False
    """Whether it was restored from a backup, and so may have been revoked since."""

    rotation: Rotation | None = None

    @property
    def identity(self) -> str:
        """Tells it from a revoked token of the same name. A rotation does not change it."""
        return self.rotation.first_digest if self.rotation else self.digest
