"""Listing, pausing, resuming and purging providers."""

from collections.abc import Iterable, Iterator
from typing import Any

from nodeyard.client.calls.base import _Calls
from nodeyard.client.types import Provider, Purge


class _Providers(_Calls):
    def providers(self) -> Iterator[Provider]:
        return self._list(Provider, "providers")

    def pause_provider(self, name: str, *, reason: str | None = None) -> Provider:
        body = {"reason": reason}
        return self._call(Provider, "POST", "providers", name, "pause", body=body)

    def resume_provider(self, name: str) -> Provider:
        return self._call(Provider, "POST", "providers", name, "resume")

    def find_leftovers(self, provider: str, *, installation: str | None = None) -> Purge:
        """Return what `purge` could delete: strays, and other installations' resources."""
        return self._purge(provider, {"installation": installation, "dry_run": True}, 0)

    def purge(
        self, provider: str, *, installation: str, nodes: Iterable[str], wait: float = 0
    ) -> Purge:
        """Delete the resources that these nodes of a lost installation left at the provider."""
        body = {"installation": installation, "dry_run": False, "nodes": list(nodes)}
        return self._purge(provider, body, wait)

    def _purge(self, name: str, body: dict[str, Any], wait: float) -> Purge:
        # The server lists the provider's resources first, which can take two minutes.
        return self._call(Purge, "POST", "providers", name, "purge", body=body, wait=wait, slow=120)
