"""The request helpers that all of the client's methods share."""

import os
from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta
from typing import Any, TypeAlias

from nodeyard.client.responses import T, parse
from nodeyard.client.transport import REPLY_SECONDS, Transport, segment

Duration: TypeAlias = str | float | timedelta
"""Text with a unit, such as "10m"; seconds; or a timedelta."""


class _Calls:
    _transport: Transport

    def _request(
        self, method: str, *steps: str, wait: float = 0, slow: float = 0, **options: Any
    ) -> Any:
        """Send a request to the path made of `steps`, and return the response's JSON.

        `wait` is the length of a long poll, and `slow` is extra time for the server's own work.
        """
        path = "/v1/" + "/".join(map(segment, steps))
        if wait:
            options["query"] = {**options.get("query", {}), "wait": wait}
        return self._transport.request(method, path, timeout=REPLY_SECONDS + wait + slow, **options)

    def _call(self, kind: type[T], method: str, *steps: str, **options: Any) -> T:
        return parse(kind, self._request(method, *steps, **options))

    def _list(self, kind: type[T], collection: str, **filters: Any) -> Iterator[T]:
        """Yield the items of every page of a list."""
        query = {"limit": 1000, **filters}
        while True:
            page = self._request("GET", collection, query=query)
            yield from (parse(kind, item) for item in page["items"])
            if page["next"] is None:
                return
            query["cursor"] = page["next"]


def new_key() -> str:
    return os.urandom(16).hex()


def arguments(argv: Sequence[str]) -> list[str]:
    if isinstance(argv, str):
        raise TypeError("a command is a list of arguments; for a shell, use ['sh', '-c', TEXT]")
    return list(argv)


def joined(states: Iterable[str]) -> str | None:
    return states if isinstance(states, str) else ",".join(states) or None


def duration(value: Duration | None) -> str | None:
    if isinstance(value, timedelta):
        value = value.total_seconds()
    return value if value is None or isinstance(value, str) else f"{value:.3f}s"
