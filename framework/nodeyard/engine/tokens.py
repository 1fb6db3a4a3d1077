"""Making and revoking tokens. The engine sees only their digests."""

from nodeyard import limits
from nodeyard.engine.callers import ADMIN, Caller
from nodeyard.engine.errors import Refused
from nodeyard.engine.state import State
from nodeyard.model.ids import serial_of
from nodeyard.model.records import DEFAULT_TENANT, Role, Token
from nodeyard.text import quote, suggestion
from nodeyard.units import format_time


def create(
    state: State,
    caller: Caller,
    digest: str,
    *,
    name: str,
    role: Role,
    tenant: str | None,
    ttl: float | None,
) -> Token:
    if name == ADMIN.name:
        raise Refused("name-taken", f"{name} is the name of the server's own token")
    if name in _by_name(state):
        raise Refused("name-taken", f"there is a token {name} already; revoke it first")
    if len(state.tokens) >= limits.TOKENS:
        raise Refused("invalid-request", f"the limit of {limits.TOKENS:,} tokens is met")
    if tenant is None and role is Role.USER:
        raise Refused("invalid-request", "a user's token needs a tenant")
    listed = state.policy.tenants
    if listed and tenant not in (None, *listed) and (role, tenant) != (ADMIN.role, ADMIN.tenant):
        cause = f"the config has no tenant {quote(tenant)}{suggestion(tenant or '', listed)}"
        raise Refused("invalid-request", cause)
    wall = state.journal.wall
    token = state.tokens[digest] = Token(
        id=name,
        digest=digest,
        serial=serial_of(state.issue_id("t")),
        role=role,
        tenant=tenant or (DEFAULT_TENANT if role is Role.ADMIN else None),
        created_at=wall,
        created_by=caller.name,
        expires_at=wall + ttl if ttl else None,
    )
    state.journal.save(token)
    _note(state, token, "created")
    return token


def revoke(state: State, name: str) -> None:
    known = _by_name(state)
    if name == ADMIN.name:
        message = "the server's own token cannot be revoked; restart it with another"
        raise Refused("wrong-state", message)
    if name not in known:
        raise Refused("not-found", f"there is no token {quote(name)}{suggestion(name, known)}")
    token = state.tokens.pop(known[name].digest)
    state.journal.drop(token)
    _note(state, token, "revoked")


def is_revoked(state: State, caller: Caller) -> bool:
    return caller.digest is not None and caller.digest not in state.tokens


def refuse_if_void(state: State, caller: Caller, wall: float) -> None:
    if is_revoked(state, caller):
        raise Refused("unauthorized", "the token is not valid")
    if caller.expires_at is not None and caller.expires_at <= wall:
        raise Refused("unauthorized", f"the token expired at {format_time(caller.expires_at)}")


def _by_name(state: State) -> dict[str, Token]:
    return {token.id: token for token in state.tokens.values()}


def _note(state: State, token: Token, what: str) -> None:
    scope = f" of tenant {token.tenant}" if token.tenant else ""
    message = f"token {token.id} ({token.role}{scope}) was {what}"
    state.journal.note(f"token.{what}", message, details={"token": token.id})
