"""Telling who a bearer token stands for: the admin, a stored token, or a browser."""

import hashlib
import hmac
import math
import secrets
from dataclasses import dataclass, replace

from starlette.datastructures import Headers

from nodeyard import limits
from nodeyard.engine import tokens
from nodeyard.engine.callers import ADMIN, Caller
from nodeyard.engine.errors import Refused
from nodeyard.runtime.service import Service

_LINK_SECONDS = 900.0
_BROWSER_SECONDS = 86_400.0


def new_secret() -> str:
    # The prefix lets scanners find one that has got into a repository.
    return f"ny_{secrets.token_hex(32)}"


def digest(secret: str) -> str:
    return hashlib.sha256(secret.encode("latin-1")).hexdigest()


def bearer(headers: Headers) -> str:
    scheme, _, secret = headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer":
        raise Refused("unauthorized", "send the header `Authorization: Bearer TOKEN`")
    return secret.strip()


@dataclass(frozen=True, slots=True)
class _Pass:
    """A short-lived stand-in for a token. It is kept in memory only."""

    caller: Caller
    expires_at: float
    is_link: bool


class Keyring:
    def __init__(self, service: Service, admin_token: str) -> None:
        self._service = service
        self._admin = digest(admin_token)
        self._now = service.coordinator.clock.time
        self._passes: dict[str, _Pass] = {}

    def identify(self, secret: str) -> Caller:
        given = digest(secret)
        if hmac.compare_digest(given, self._admin):
            return ADMIN
        if token := self._service.state.tokens.get(given):
            return self._checked(Caller.of(token))
        if (found := self._passes.get(given)) and not found.is_link:
            return self._checked(replace(found.caller, expires_at=found.expires_at))
        raise Refused("unauthorized", "the token is not valid")

    def new_link(self, caller: Caller) -> tuple[str, float]:
        """Return the path of a link that signs in once, and when it expires."""
        code, expires_at = self._issue(caller, _LINK_SECONDS, is_link=True)
        return f"/#sign-in={code}", expires_at

    def sign_in(self, code: str) -> tuple[str, float]:
        """Trade a link's code for a browser's token. Return that, and when it expires."""
        found = self._passes.get(digest(code))
        if found is None or not found.is_link or found.expires_at <= self._now():
            message = "the link was used or has expired; `nodeyard web` makes another"
            raise Refused("unauthorized", message)
        del self._passes[digest(code)]
        return self._issue(self._checked(found.caller), _BROWSER_SECONDS, is_link=False)

    def _checked(self, caller: Caller) -> Caller:
        tokens.refuse_if_void(self._service.state, caller, self._now())
        return caller

    def _issue(self, caller: Caller, seconds: float, *, is_link: bool) -> tuple[str, float]:
        now, secret = self._now(), new_secret()
        own = [key for key, each in self._passes.items() if each.caller.digest == caller.digest]
        crowded = set(own[: 1 - limits.SIGN_INS])
        self._passes = {
            key: each
            for key, each in self._passes.items()
            if each.expires_at > now and key not in crowded
        }
        # It never outlasts what made it, so a browser cannot keep itself signed in.
        expires_at = min(now + seconds, caller.expires_at or math.inf)
        self._passes[digest(secret)] = _Pass(caller, expires_at, is_link)
        return secret, expires_at
