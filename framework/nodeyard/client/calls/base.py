"""What the methods of every subject share."""

import os
from collections.abc import Iterable, Iterator
from datetime import timedelta
from typing import Any, TypeAlias

from nodeyard.client.transport import REPLY_SECONDS, Transport, segment

Duration: TypeAlias = str | float | timedelta
"""Text with a unit, such as "10m"; seconds; or a timedelta."""


class _Calls:
    _transport: Transport

    def _request(self, method: str, *steps: str, slow: float = 0, **how: Any) -> Any:
        """`slow` is how long the server may rightly take."""
        path = "/v1/" + "/".join(map(segment, steps))
        return self._transport.request(method, path, timeout=REPLY_SECONDS + slow, **how)

    def _items(self, collection: str, **query: Any) -> Iterator[dict[str, Any]]:
        return self._transport.items(f"/v1/{collection}", query)


def new_key() -> str:
    return os.urandom(16).hex()


def joined(states: Iterable[str]) -> str | None:
    return states if isinstance(states, str) else ",".join(states) or None


def duration(value: Duration | None) -> str | None:
    if isinstance(value, timedelta):
        value = value.total_seconds()
    return value if value is None or isinstance(value, str) else f"{value:.3f}s"
