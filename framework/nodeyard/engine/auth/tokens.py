"""Creates, rotates, revokes and validates tokens. The engine sees only their digests."""

import math
from collections.abc import Iterable
from dataclasses import replace

from nodeyard.engine.leases import leases
from nodeyard.engine.state import State
from nodeyard.engine.state.caller import ADMIN, Caller
from nodeyard.engine.state.errors import Refused, find
from nodeyard.model.ids import serial_of
from nodeyard.model.records import DEFAULT_TENANT, LeaseState
from nodeyard.model.token_records import Role, Rotation, Token
from nodeyard.util import limits
from nodeyard.util.text import plural, quote, suggestion
from nodeyard.util.units import format_time


def recover(state: State, stored: Iterable[Token]) -> None:
    for token in sorted(stored, key=lambda token: token.serial):
        _index(state, token)
    _raise_alarm(state)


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
    if name in state.tokens_by_name:
        raise Refused("name-taken", f"there is a token {name} already; revoke it first")
    if len(state.tokens) >= limits.TOKENS:
        message = f"the limit of {limits.TOKENS:,} tokens has been reached; revoke one first"
        raise Refused("invalid-request", message)
    if tenant is None and role is Role.USER:
        raise Refused("invalid-request", "a user's token needs a tenant")
    tenants = state.policy.tenants
    if tenants and tenant not in (None, *tenants) and (role, tenant) != (ADMIN.role, ADMIN.tenant):
        cause = f"the config has no tenant {quote(tenant)}{suggestion(tenant or '', tenants)}"
        raise Refused("invalid-request", cause)
    wall = state.journal.wall
    token = Token(
        id=name,
        digest=digest,
        serial=serial_of(state.issue_id("t")),
        role=role,
        tenant=tenant or (DEFAULT_TENANT if role is Role.ADMIN else None),
        created_at=wall,
        created_by=caller.name,
        expires_at=wall + ttl if ttl else None,
    )
    _save(state, token)
    _note(state, token, "created")
    return token


def rotate(state: State, name: str, digest: str, overlap: float, ttl: float | None) -> Token:
    """Give a token a new secret. Without `ttl`, that lasts as long as the old one was meant to."""
    if name == ADMIN.name:
        message = "the server's own token cannot be rotated; restart the server with a new one"
        raise Refused("wrong-state", message)
    old, wall = find("token", name, state.tokens_by_name), state.journal.wall
    if old.expires_at is not None:
        ttl = ttl or old.expires_at - (old.rotation.time if old.rotation else old.created_at)
    rotation = Rotation(
        time=wall,
        first_digest=old.identity,
        old_digest=old.digest,
        old_expires_at=min(wall + overlap, old.expires_at or math.inf),
    )
    token = replace(old, digest=digest, rotation=rotation, expires_at=wall + ttl if ttl else None)
    _forget_secrets(state, old)
    _save(state, token)
    _note(state, token, "rotated")
    return token


def revoke(state: State, name: str) -> None:
    """Drop the token, and fail the leases that it is still waiting for."""
    if name == ADMIN.name:
        message = "the server's own token cannot be revoked; restart the server with a new one"
        raise Refused("wrong-state", message)
    token = find("token", name, state.tokens_by_name)
    del state.tokens[token.identity], state.tokens_by_name[name]
    _forget_secrets(state, token)
    state.journal.drop(token)
    _note(state, token, "revoked")
    _raise_alarm(state)
    for lease in state.leases.values():
        if lease.created_by == name and lease.state is LeaseState.PENDING:
            leases.close(state, lease, LeaseState.FAILED, f"its token {name} was revoked")


def disable_all(state: State) -> None:
    """Disable all tokens after a restore, since some may have been revoked after the backup."""
    for token in list(state.tokens.values()):
        _save(state, replace(token, disabled=True))
    _raise_alarm(state)


def enable(state: State, name: str) -> Token:
    token = find("token", name, state.tokens_by_name)
    if token.disabled:
        _save(state, token := replace(token, disabled=False))
        _note(state, token, "enabled")
        _raise_alarm(state)
    return token


def is_revoked(state: State, caller: Caller) -> bool:
    return caller.digest is not None and caller.digest not in state.tokens


def require_valid(state: State, caller: Caller, wall: float) -> None:
    if is_revoked(state, caller):
        raise Refused("unauthorized", "the token is not valid")
    if caller.digest is not None and state.tokens[caller.digest].disabled:
        raise Refused(
            "unauthorized",
            "the token is disabled, because the server's store was restored from a backup; "
            f"an admin can run `nodeyard token enable {caller.name}`",
        )
    if (end := end_of_overlap(state, caller)) is not None and end <= wall:
        message = f"token {caller.name} has been rotated, and this is not its current secret"
        raise Refused("unauthorized", message)
    if caller.expires_at is not None and caller.expires_at <= wall:
        raise Refused("unauthorized", f"the token expired at {format_time(caller.expires_at)}")


def end_of_overlap(state: State, caller: Caller) -> float | None:
    """If the caller has a secret that was replaced, return when that stops working."""
    token = state.tokens.get(caller.digest or "")
    if token is None or token.rotation is None or caller.secret_digest in (None, token.digest):
        return None
    is_previous = caller.secret_digest == token.rotation.old_digest
    return token.rotation.old_expires_at if is_previous else 0.0


def _digests(token: Token) -> list[str]:
    return [token.digest, token.rotation.old_digest] if token.rotation else [token.digest]


def _forget_secrets(state: State, token: Token) -> None:
    for digest in _digests(token):
        del state.tokens_by_digest[digest]


def _save(state: State, token: Token) -> None:
    _index(state, token)
    state.journal.save(token)


def _index(state: State, token: Token) -> None:
    state.tokens[token.identity] = state.tokens_by_name[token.id] = token
    state.tokens_by_digest.update(dict.fromkeys(_digests(token), token))


def _raise_alarm(state: State) -> None:
    count = sum(token.disabled for token in state.tokens.values())
    message = (
        f"the restored store has {plural(count, 'disabled token')}; revoke those that were "
        "revoked since its backup, then run `nodeyard token enable --all`"
    )
    state.journal.alarm("tokens-disabled", "", message if count else None)


def _note(state: State, token: Token, what: str) -> None:
    scope = f" of tenant {token.tenant}" if token.tenant else ""
    message = f"token {token.id} ({token.role}{scope}) was {what}"
    state.journal.note(f"token.{what}", message, details={"token": token.id})
