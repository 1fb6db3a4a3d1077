"""Finding the caller behind a bearer token, and signing browsers in to the web page."""

import hashlib
import hmac
import math
import secrets
from dataclasses import asdict, dataclass

from nodeyard.engine.auth import tokens
from nodeyard.engine.state.caller import ADMIN, Caller
from nodeyard.engine.state.errors import Refused
from nodeyard.runtime.loop import EngineLoop
from nodeyard.util import limits
from nodeyard.wire.tokens import SignInLink

SECRET_PREFIX = "ny_"
"""Lets secret scanners find a leaked token. The server's own admin token does not have it."""
_LINK_SECONDS = 900.0
_BROWSER_SECONDS = 86_400.0


def new_secret() -> str:
    return f"{SECRET_PREFIX}{secrets.token_hex(32)}"


def digest(secret: str) -> str:
    return hashlib.sha256(secret.encode("latin-1")).hexdigest()


@dataclass(frozen=True, slots=True)
class _Browser(Caller):
    origin: str = ""
    """The digest of the browser's token, or of the first one if it came from another's link."""


@dataclass(frozen=True, slots=True)
class _TemporaryToken:
    """A sign-in link's code or a browser's token. It acts as its creator, and is not stored."""

    caller: Caller
    expires_at: float
    is_link: bool

    @property
    def origin(self) -> str | None:
        return self.caller.origin if isinstance(self.caller, _Browser) else None


class Authenticator:
    def __init__(self, engine: EngineLoop, admin_token: str) -> None:
        self._engine = engine
        self._admin = digest(admin_token)
        self._now = engine.coordinator.clock.time
        self._temporary: dict[str, _TemporaryToken] = {}

    def identify(self, secret: str) -> Caller:
        given = digest(secret)
        if hmac.compare_digest(given, self._admin):
            return ADMIN
        if token := self._engine.state.tokens_by_digest.get(given):
            return self._checked(Caller.of(token, given))
        if (found := self._temporary.get(given)) and not found.is_link:
            fields = asdict(found.caller)
            fields.update(expires_at=found.expires_at, origin=found.origin or given)
            return self._checked(_Browser(**fields))
        raise Refused("unauthorized", "the token is not valid")

    def new_link(self, caller: Caller) -> SignInLink:
        code, expires_at = self._issue(caller, _LINK_SECONDS, is_link=True)
        return SignInLink(path=f"/#sign-in={code}", expires_at=expires_at)

    def sign_in(self, code: str) -> tuple[str, float]:
        """Use up a link's code, and return a token for the browser with its time of expiry."""
        found = self._temporary.get(digest(code))
        if found is None or not found.is_link or found.expires_at <= self._now():
            message = "the link was already used or has expired; run `nodeyard web` for a new one"
            raise Refused("unauthorized", message)
        del self._temporary[digest(code)]
        return self._issue(self._checked(found.caller), _BROWSER_SECONDS, is_link=False)

    def sign_out(self, secret: str) -> None:
        """End a browser's token, and all that were made with it."""
        given = digest(secret)
        if self._temporary.pop(given, None) is None:
            raise Refused("unauthorized", "this is not the token of a browser that is signed in")
        self._temporary = {key: it for key, it in self._temporary.items() if it.origin != given}

    def _checked(self, caller: Caller) -> Caller:
        tokens.require_valid(self._engine.state, caller, self._now())
        return caller

    def _issue(self, caller: Caller, seconds: float, *, is_link: bool) -> tuple[str, float]:
        now, secret = self._now(), new_secret()
        own = [key for key, each in self._temporary.items() if each.caller.digest == caller.digest]
        evicted = set(own[: 1 - limits.SIGN_INS])
        self._temporary = {
            key: each
            for key, each in self._temporary.items()
            if each.expires_at > now and key not in evicted
        }
        # The new token expires no later than its creator, so a browser cannot extend its sign-in.
        expires_at = min(now + seconds, caller.expires_at or math.inf)
        self._temporary[digest(secret)] = _TemporaryToken(caller, expires_at, is_link)
        return secret, expires_at
