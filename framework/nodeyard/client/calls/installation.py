"""Calls about the whole installation: status, explanations, events and the store."""

from collections.abc import Iterator

from nodeyard.client.calls.base import Duration, _Calls, duration
from nodeyard.client.types import Confirmation, Event, Explanation, Status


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

    def confirm_store(
        self, *, grace: Duration | None = None, dry_run: bool = False
    ) -> Confirmation:
        """After a restore, let leases and holds expire again, no sooner than `grace` from now."""
        body = {"grace": duration(grace), "dry_run": dry_run}
        return self._call(Confirmation, "POST", "store", "confirm", body=body)

    def promote_store(self, *, current: bool = False) -> None:
        """Make a copied store the primary one. Unless `current`, it is treated as a backup."""
        self._request("POST", "store", "promote", body={"current": current})
