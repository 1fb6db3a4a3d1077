"""Questions about the whole."""

from collections.abc import Iterator
from functools import partial

from nodeyard.client.answers import parse
from nodeyard.client.calls.base import _Calls
from nodeyard.client.types import Event, Explanation, Status


class _Overview(_Calls):
    def status(self) -> Status:
        return parse(Status, self._request("GET", "status"))

    def explain(self, identifier: str) -> Explanation:
        return parse(Explanation, self._request("GET", "explain", identifier))

    def events(
        self,
        *,
        lease: str | None = None,
        node: str | None = None,
        provider: str | None = None,
        tenant: str | None = None,
        newest_first: bool = False,
    ) -> Iterator[Event]:
        order = "newest" if newest_first else "oldest"
        items = self._items(
            "events", lease=lease, node=node, provider=provider, tenant=tenant, order=order
        )
        return map(partial(parse, Event), items)
