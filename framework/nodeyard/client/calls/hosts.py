"""Looking at hosts, and taking them out of service."""

from collections.abc import Iterable, Iterator

from nodeyard.client.calls.base import _Calls, joined
from nodeyard.client.types import Host


class _Hosts(_Calls):
    def hosts(self, *, provider: str | None = None, states: Iterable[str] = ()) -> Iterator[Host]:
        return self._list(Host, "hosts", provider=provider, state=joined(states))

    def get_host(self, name: str, *, provider: str | None = None) -> Host:
        return self._call(Host, "GET", "hosts", name, query={"provider": provider})

    def disable_host(
        self,
        name: str,
        *,
        provider: str | None = None,
        reason: str | None = None,
        evacuate: bool = False,
        replace: bool = False,
    ) -> Host:
        """Stop placing nodes on a host. With `evacuate`, also start moving stack members off it."""
        body = {"reason": reason, "evacuate": evacuate, "replace": replace}
        query = {"provider": provider}
        return self._call(Host, "POST", "hosts", name, "disable", body=body, query=query)

    def enable_host(self, name: str, *, provider: str | None = None) -> Host:
        query = {"provider": provider}
        return self._call(Host, "POST", "hosts", name, "enable", query=query)

    def send_heartbeat(self, host: str, *, provider: str | None = None) -> None:
        self._request("POST", "hosts", host, "heartbeat", query={"provider": provider})
