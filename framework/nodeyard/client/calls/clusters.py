"""Looking at clusters, and resizing them."""

from collections.abc import Iterator

from nodeyard.client.calls.base import Duration, _Calls, duration
from nodeyard.client.types import Cluster, Scaling


class _Clusters(_Calls):
    def clusters(self) -> Iterator[Cluster]:
        return self._list(Cluster, "clusters")

    def get_cluster(self, name: str, *, wait: float = 0) -> Cluster:
        """Return a cluster, after waiting up to `wait` seconds for it to stop changing."""
        return self._call(Cluster, "GET", "clusters", name, wait=wait)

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
        return self._call(Scaling, "POST", "clusters", name, "scale", body=body, slow=120)
