"""Looking at providers, and stepping in."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from nodeyard.client.answers import parse
from nodeyard.client.calls.base import _Calls
from nodeyard.client.types import Provider, Purge


class _Providers(_Calls):
    def providers(self) -> Iterator[Provider]:
        return map(partial(parse, Provider), self._items("providers"))

    def pause_provider(self, name: str, *, reason: str | None = None) -> Provider:
        body = {"reason": reason}
        return parse(Provider, self._request("POST", "providers", name, "pause", body=body))

    def resume_provider(self, name: str) -> Provider:
        return parse(Provider, self._request("POST", "providers", name, "resume"))

    def find_leftovers(self, provider: str, *, installation: str | None = None) -> Purge:
        """Return what `purge` could delete: our strays, and what other installations made."""
        return self._purge(provider, {"installation": installation, "dry_run": True}, 0)

    def purge(
        self, provider: str, *, installation: str, nodes: Iterable[str], wait: float = 0
    ) -> Purge:
        """Delete what these nodes of a lost installation left."""
        body = {"installation": installation, "dry_run": False, "nodes": list(nodes)}
        return self._purge(provider, body, wait)

    def _purge(self, provider: str, body: dict[str, Any], wait: float) -> Purge:
        steps, slow = ("providers", provider, "purge"), wait + 120  # it lists first
        answer = self._request("POST", *steps, body=body, query={"wait": wait}, slow=slow)
        return parse(Purge, answer)
