"""Converts the API server's error responses to typed errors that keep the server's message."""

import json
from typing import Any

from nodeyard.sdk import AuthFailed, DriverError, NotFound, QuotaExceeded, RateLimited, Rejected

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


def error_for(code: int, body: bytes, retry_after: str | None = None) -> DriverError:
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
        case 429:
            seconds = float(retry_after) if retry_after and retry_after.isdecimal() else None
            return RateLimited(words, retry_after=seconds)
        case 400 | 405 | 413 | 415 | 422:
            return Rejected(words)
    return DriverError(f"the API server answered {code}: {words}")


def _status(body: bytes) -> dict[str, Any]:
    """Return the `Status` object in a response, or {} if it is something like a proxy's page."""
    try:
        status = json.loads(body)
    except ValueError:
        return {}
    return status if isinstance(status, dict) and status.get("kind") == "Status" else {}
