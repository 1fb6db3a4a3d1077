"""The keys of one webhook in the config file."""

import base64
import re
from fnmatch import fnmatchcase
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, SecretStr

from nodeyard.sdk import ConfigPath, Options, Secret
from nodeyard.util import limits
from nodeyard.util.event_kinds import EVENT_KINDS
from nodeyard.util.text import quote, suggestion

_ENCODED = "whsec_"
_SHORTEST_KEY = 16


def signing_key(secret: str) -> bytes:
    if secret.startswith(_ENCODED):
        return base64.b64decode(secret.removeprefix(_ENCODED), validate=True)
    return secret.encode()


def _check_secret(secret: SecretStr) -> SecretStr:
    try:
        key = signing_key(secret.get_secret_value())
    except ValueError:
        raise ValueError(f"what follows {_ENCODED} must be base64") from None
    if len(key) < _SHORTEST_KEY:
        raise ValueError(f"use at least {_SHORTEST_KEY} random bytes, or the key can be guessed")
    return secret


def _check_url(secret: SecretStr) -> SecretStr:
    url = secret.get_secret_value()
    try:
        parts = urlsplit(url)
        is_valid = parts.port != 0 and (parts.hostname or "").encode("idna")
    except ValueError:
        is_valid = False
    if not (is_valid and re.fullmatch(r"https?://[!-~]+", url) and len(url) <= limits.URL_LENGTH):
        raise ValueError(
            f"expected an http:// or https:// URL of up to {limits.URL_LENGTH:,} characters, "
            "in ASCII and without spaces"
        )
    if parts.username is not None:
        raise ValueError("the URL must not hold a login; the receiver can check the signature")
    return secret


def _check_pattern(pattern: str) -> str:
    if not any(fnmatchcase(kind, pattern) for kind in EVENT_KINDS):
        known = {*EVENT_KINDS, *(f"{kind.partition('.')[0]}.*" for kind in EVENT_KINDS)}
        raise ValueError(f"no kind of event matches {quote(pattern)}{suggestion(pattern, known)}")
    return pattern


_Pattern = Annotated[str, Field(max_length=limits.NAME_LENGTH), AfterValidator(_check_pattern)]


class WebhookSettings(Options):
    url: Annotated[Secret, AfterValidator(_check_url)]
    """Where the events are posted."""

    secret: Annotated[Secret, AfterValidator(_check_secret)]
    """The key with which each request is signed."""

    events: Annotated[list[_Pattern], Field(min_length=1)] = Field(["alarm.*"])
    """The kinds of event to send. `*` stands for any text."""

    tenant: str | None = None
    """If set, only the events of this tenant are sent."""

    ca: ConfigPath | None = None
    """The authority that signed the receiver's certificate; by default, the system's."""

    def wants(self, kind: str, tenant: str | None) -> bool:
        return self.tenant in (None, tenant) and any(fnmatchcase(kind, it) for it in self.events)
