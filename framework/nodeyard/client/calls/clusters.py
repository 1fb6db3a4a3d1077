"""Looking at clusters, and resizing them."""

from collections.abc import Iterator
from functools import partial

from nodeyard.client.answers import parse
from nodeyard.client.calls.base import Duration, _Calls, duration
from nodeyard.client.types import Cluster, Scaling


class _Clusters(_Calls):
    def clusters(self) -> Iterator[Cluster]:
        return map(partial(parse, Cluster), self._items("clusters"))

    def get_cluster(self, name: str, *, wait: float = 0) -> Cluster:
        """Return a cluster, after waiting up to `wait` seconds for it to stop changing."""
        query = {"wait": wait or None}
        return parse(Cluster, self._request("GET", "clusters", name, query=query, slow=wait))

    def scale_cluster(
        self,
        name: str,
        size: int,
        *,
        drain: bool = False,
        timeout: Duration | None = None,
        dry_run: bool = False,
    ) -> Scaling:
        """Set the size, and return the plan without waiting. `timeout` is the drain's deadline."""
        body = {"size": size, "drain": drain, "timeout": duration(timeout), "dry_run": dry_run}
        return parse(Scaling, self._request("POST", "clusters", name, "scale", body=body, slow=120))
