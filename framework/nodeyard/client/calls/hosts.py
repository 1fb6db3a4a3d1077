"""Looking at hosts, and taking them out of service."""

from collections.abc import Iterable, Iterator
from functools import partial

from nodeyard.client.answers import parse
from nodeyard.client.calls.base import _Calls, joined
from nodeyard.client.types import Host


class _Hosts(_Calls):
    def hosts(self, *, provider: str | None = None, states: Iterable[str] = ()) -> Iterator[Host]:
        items = self._items("hosts", provider=provider, state=joined(states))
        return map(partial(parse, Host), items)

    def get_host(self, name: str, *, provider: str | None = None) -> Host:
        return parse(Host, self._request("GET", "hosts", name, query={"provider": provider}))

    def disable_host(
        self,
        name: str,
        *,
        provider: str | None = None,
        reason: str | None = None,
        evacuate: bool = False,
        replace: bool = False,
    ) -> Host:
        """Give a host nothing new. With `evacuate`, stacks' members begin to leave it."""
        body, query = (
            {"reason": reason, "evacuate": evacuate, "replace": replace},
            {"provider": provider},
        )
        return parse(Host, self._request("POST", "hosts", name, "disable", body=body, query=query))

    def enable_host(self, name: str, *, provider: str | None = None) -> Host:
        query = {"provider": provider}
        return parse(Host, self._request("POST", "hosts", name, "enable", query=query))

    def send_heartbeat(self, host: str, *, provider: str | None = None) -> None:
        self._request("POST", "hosts", host, "heartbeat", query={"provider": provider})
