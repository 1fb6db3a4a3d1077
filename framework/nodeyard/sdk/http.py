"""What every driver for an HTTP API needs in order to read an error response."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import Any

from nodeyard.sdk.errors import AuthFailed, DriverError, NotFound, RateLimited, Refusal, Rejected

# Not among them are 408 and 409, which can answer a request that a proxy has sent twice.
_REJECTIONS = (400, 403, 405, 406, 413, 415, 422)


def retry_after(header: str | None, now: float) -> float | None:
    """Return the seconds that a `Retry-After` header asks for, or None if it is absent or invalid.

    The header has seconds or a date. `now` is `context.clock.time()`.
    """
    text = (header or "").strip()
    if text.isdecimal():
        return float(text)
    try:
        when = parsedate_to_datetime(text)
    except (ValueError, OverflowError):
        return None
    return max(when.replace(tzinfo=when.tzinfo or UTC).timestamp() - now, 0.0)


def http_error(status: int, message: str, *, retry_after: float | None = None) -> DriverError:
    """Return the typed error that a status usually means. Handle your API's own cases first.

    It is a `Refusal` only if the status says that nothing was done, which a 5xx never does.
    """
    if status == 429:
        return RateLimited(message, retry_after=retry_after)
    if status == 401:
        return AuthFailed(message)
    if status == 404:
        return NotFound(message)
    return Rejected(message) if status in _REJECTIONS else DriverError(message)


def json_object(body: bytes | str) -> dict[str, Any]:
    """Return the JSON object in a body, or {} for anything else, such as a proxy's page."""
    with suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(body), dict):
            return value
    return {}


@contextmanager
def before_any_change() -> Iterator[None]:
    """Turn each `DriverError` into a `Refusal`, around reads that come before any change."""
    try:
        yield
    except Refusal:
        raise
    except DriverError as error:
        raise Refusal(str(error)) from error
