"""Converts the API server's error responses to typed errors that keep the server's message."""

import time
from typing import Any

from nodeyard.sdk import (
    AuthFailed,
    DriverError,
    NotFound,
    QuotaExceeded,
    Rejected,
    http_error,
    json_object,
    retry_after,
)

# Both a full quota and missing rights give a 403. Only the message tells them apart.
_QUOTA = ("is forbidden: exceeded quota: ", "is forbidden: status unknown for quota: ")


class Forbidden(Rejected):
    """RBAC or an admission rule refused the request."""


class NamespaceEnding(Forbidden):
    """The namespace is being deleted, with all that is in it."""


class OverBudget(Rejected):
    """A disruption budget allows no eviction now. The server answers 429, as for a rate limit."""


class Conflict(Rejected):
    """The object is not the one that was meant, or changed meanwhile."""


class Exists(DriverError):
    """The name is taken. This is not a `Refusal`, as a proxy may have sent our request twice."""


class Expired(DriverError):
    """A listing's next page belongs to a version that the server no longer has."""


def error_for(code: int, body: bytes, wait: str | None = None) -> DriverError:
    """Return the error for a response. `wait` is its Retry-After header."""
    status = _status(body)
    words = str(status.get("message") or body[:300].decode(errors="replace").strip() or "no cause")
    causes = [each.get("reason") for each in (status.get("details") or {}).get("causes") or ()]
    match code:
        case 401:
            return AuthFailed(f"the API server does not accept the credentials: {words}")
        case 403 if "NamespaceTerminating" in causes:
            return NamespaceEnding(words)
        case 403:
            return (QuotaExceeded if any(mark in words for mark in _QUOTA) else Forbidden)(words)
        case 404 if status:
            return NotFound(words)
        case 409 if status:
            return (Exists if status.get("reason") == "AlreadyExists" else Conflict)(words)
        case 410:
            return Expired(words)
        case 429 if "DisruptionBudget" in causes:
            return OverBudget(words)
        case 400 | 405 | 413 | 415 | 422 | 429:
            return http_error(code, words, retry_after=retry_after(wait, time.time()))
    return DriverError(f"the API server answered {code}: {words}")


def _status(body: bytes) -> dict[str, Any]:
    """Return the `Status` object in a response, or {} if it is something like a proxy's page."""
    status = json_object(body)
    return status if status.get("kind") == "Status" else {}
