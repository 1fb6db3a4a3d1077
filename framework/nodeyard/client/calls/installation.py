"""Calls about the whole installation: status, labels, events, the config and the store."""

from collections.abc import Iterator
from typing import Any

from nodeyard.client.calls.base import Duration, _Calls, duration
from nodeyard.client.responses import parse
from nodeyard.client.types import Confirmation, Event, Explanation, Label, Reload, Status

_FOLLOW_SECONDS = 30
# Creating a driver can take ten seconds.
_RELOAD_SECONDS = 300


class _Installation(_Calls):
    def status(self) -> Status:
        return self._call(Status, "GET", "status")

    def explain(self, identifier: str) -> Explanation:
        return self._call(Explanation, "GET", "explain", identifier)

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
        return self._list(
            Event, "events", lease=lease, node=node, provider=provider, tenant=tenant, order=order
        )

    def follow_events(
        self,
        *,
        after: int | None = None,
        lease: str | None = None,
        node: str | None = None,
        provider: str | None = None,
        tenant: str | None = None,
    ) -> Iterator[Event]:
        """Yield events as they happen, without end, from now or from the id `after` on."""
        if after is None:
            newest = self._request("GET", "events", query={"order": "newest", "limit": 1})["items"]
            after = newest[0]["id"] if newest else 0
        query = {"lease": lease, "node": node, "provider": provider, "tenant": tenant}
        return self._follow(query | {"limit": 1000, "cursor": after})

    def _follow(self, query: dict[str, Any]) -> Iterator[Event]:
        patience = self._transport.reconnect_timeout
        while True:
            page = self._request(
                "GET", "events", query=query, wait=_FOLLOW_SECONDS, patience=patience
            )
            for item in page["items"]:
                query["cursor"] = item["id"]
                yield parse(Event, item)

    def labels(self) -> Iterator[Label]:
        """List the labels that this client's token may ask for."""
        return self._list(Label, "labels")

    def reload(self, *, dry_run: bool = False) -> Reload:
        """Have the server read its config again. A refusal has the code `bad-config`."""
        body = {"dry_run": dry_run}
        return self._call(Reload, "POST", "config", "reload", body=body, slow=_RELOAD_SECONDS)

    def confirm_store(
        self, *, grace: Duration | None = None, dry_run: bool = False
    ) -> Confirmation:
        """After a restore, let leases and holds expire again, no sooner than `grace` from now."""
        body = {"grace": duration(grace), "dry_run": dry_run}
        return self._call(Confirmation, "POST", "store", "confirm", body=body)

    def promote_store(self, *, current: bool = False) -> None:
        """Make a copied store the primary one. Unless `current`, it is treated as a backup."""
        self._request("POST", "store", "promote", body={"current": current})
