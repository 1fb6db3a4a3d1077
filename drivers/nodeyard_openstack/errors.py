"""Converts OpenStack's error responses and server faults to typed errors.

The status is not enough: a full quota is 403 in Nova, 409 in Neutron and 413 in Cinder.
"""

import re
from typing import Any

from nodeyard.sdk import (
    DriverError,
    NoCapacity,
    QuotaExceeded,
    RateLimited,
    Rejected,
    Unsupported,
    http_error,
)

_QUOTA = re.compile(
    "Quota exceeded|Maximum number of ports exceeded|ExceedsAvailableQuota"
    "|VolumeLimitExceeded|is over a limit"
)
# "Exhausted all hosts" is not among these: hosts had room, and the build failed on each.
_NO_CAPACITY = re.compile(
    "No valid host|availability zone is not available|No more IP addresses"
    "|No fixed IP addresses available|Unable to find any IP address|No valid backend"
    r"|instance group policy was violated|Compute host \S+ could not be found"
)
_POLICY = re.compile("Policy doesn't allow|Access was denied|it gave no cause")
_REFUSALS = (400, 403, 405, 406, 409, 413, 415, 422)


class Forbidden(Rejected):
    """The cloud's policy refused the request."""


class Conflict(Rejected):
    """The object's present state does not allow the request."""


def from_fault(message: str) -> DriverError:
    """Return the typed error for a server that Nova accepted and that then failed."""
    return _capacity_error(message) or DriverError(message)


def from_reply(service: str, status: int, body: Any, retry_after: float | None) -> DriverError:
    """Return the typed error for an HTTP error response. `body` is its JSON, or None."""
    message = f"{service} answered {status}: {_message(body) or 'it gave no cause'}"
    if status in _REFUSALS and (error := _capacity_error(message)):
        return error
    if status == 413 and retry_after:
        return RateLimited(message, retry_after=retry_after)
    if status == 403 and _POLICY.search(message):
        return Forbidden(message)
    if status == 409:
        return Conflict(message)
    if status == 501:
        return Unsupported(message)
    return http_error(status, message, retry_after=retry_after)


def _capacity_error(message: str) -> DriverError | None:
    if _QUOTA.search(message):
        return QuotaExceeded(message)
    return NoCapacity(message) if _NO_CAPACITY.search(message) else None


def _message(body: Any) -> str | None:
    """Find the message in an error body. Each service nests it under a different key, or none."""
    if not isinstance(body, dict):
        return None
    parts = (part for part in (body, *body.values()) if isinstance(part, dict))
    return next((str(part["message"]) for part in parts if part.get("message")), None)
