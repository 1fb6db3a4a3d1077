"""Asking for leases, and holding them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from nodeyard.client.answers import parse
from nodeyard.client.calls.base import Duration, duration, joined, new_key
from nodeyard.client.calls.nodes import _Nodes
from nodeyard.client.errors import LeaseFailed, LeaseLost, NodeyardError, Unreachable
from nodeyard.client.holding import ActiveLease
from nodeyard.client.types import Lease
from nodeyard.text import lease_outcome

# For how long a waiting client rides out a server that is away.
_WAITING_PATIENCE = 300.0


class _Leases(_Nodes):
    @contextmanager
    def lease(
        self,
        nodes: str | Mapping[str, int],
        *,
        ttl: Duration = "5m",
        queue_timeout: Duration | None = None,
        priority: int | None = None,
        key: str | None = None,
        same_provider: bool = True,
        ssh_keys: Sequence[str] = (),
        metadata: Mapping[str, str] | None = None,
        host: str | None = None,
        on_wait: Callable[[Lease], None] | None = None,
        on_lost: Callable[[LeaseLost], None] | None = None,
    ) -> Iterator[ActiveLease]:
        """Wait for nodes, renew the lease in the background, and release it after the block.

        Raises LeaseFailed if it is never served. If it is lost meanwhile, that is logged as an
        error at once (or given to `on_lost`, on another thread), and the block ends in LeaseLost.
        """
        granted = self.acquire(
            nodes,
            ttl=ttl,
            queue_timeout=queue_timeout,
            priority=priority,
            key=key,
            same_provider=same_provider,
            ssh_keys=ssh_keys,
            metadata=metadata,
            host=host,
            on_wait=on_wait,
        )
        active = ActiveLease(self, granted, on_lost)
        server_is_away = False
        try:
            yield active
        except Unreachable:
            server_is_away = True
            raise
        finally:
            active._finish(wait=not server_is_away)
        active.check()

    def acquire(
        self,
        nodes: str | Mapping[str, int],
        *,
        on_wait: Callable[[Lease], None] | None = None,
        **terms: Any,
    ) -> Lease:
        """Return an active lease, which the caller renews and releases; or raise LeaseFailed.

        `terms` are those of `create_lease`. `on_wait` is called about once a second while the
        lease is pending. If the wait is interrupted, the lease is cancelled.
        """
        terms["key"] = terms.get("key") or new_key()
        create = partial(self.create_lease, nodes, **terms)
        lease = None
        try:
            lease = create()
            while lease.state == "pending":
                lease = self._get_lease(lease.id, 1 if on_wait else 30, _WAITING_PATIENCE)
                if on_wait and lease.state == "pending":
                    on_wait(lease)
        except NodeyardError:
            raise
        except BaseException:
            with suppress(Exception):
                # Interrupted in mid-request, we learn the id by sending the same key again.
                self.release((lease or create()).id)
            raise
        if lease.state != "active":
            if lease.ended_at is None:  # it lost a node before we saw it active
                self.release(lease.id)
            raise LeaseFailed(lease_outcome(lease.id, lease.state, lease.reason))
        return lease

    def create_lease(
        self,
        nodes: str | Mapping[str, int],
        *,
        ttl: Duration | None = None,
        queue_timeout: Duration | None = None,
        priority: int | None = None,
        key: str | None = None,
        same_provider: bool = True,
        ssh_keys: Sequence[str] = (),
        metadata: Mapping[str, str] | None = None,
        host: str | None = None,
        wait: float = 0,
    ) -> Lease:
        """Ask for one node of a label, or for a count of each. The lease may still be pending."""
        body = {
            "nodes": {nodes: 1} if isinstance(nodes, str) else dict(nodes),
            "ttl": duration(ttl),
            "queue_timeout": duration(queue_timeout),
            "priority": priority,
            "key": key or new_key(),
            "same_provider": same_provider,
            "ssh_keys": list(ssh_keys),
            "metadata": dict(metadata or {}),
            "host": host,
        }
        query = {"wait": wait or None}
        return parse(Lease, self._request("POST", "leases", body=body, query=query, slow=wait))

    def get_lease(self, lease_id: str, *, wait: float = 0) -> Lease:
        """Return a lease, after waiting up to `wait` seconds for it to stop being pending."""
        return self._get_lease(lease_id, wait, None)

    def leases(self, *, states: Iterable[str] = (), tenant: str | None = None) -> Iterator[Lease]:
        items = self._items("leases", state=joined(states), tenant=tenant)
        return map(partial(parse, Lease), items)

    def renew(self, lease_id: str, *, ttl: Duration | None = None) -> Lease:
        body = {"ttl": duration(ttl)}
        return parse(Lease, self._request("POST", "leases", lease_id, "renew", body=body))

    def release(self, lease_id: str) -> Lease:
        return parse(Lease, self._request("DELETE", "leases", lease_id))

    def _get_lease(self, lease_id: str, wait: float, patience: float | None) -> Lease:
        query = {"wait": wait or None}
        answer = self._request("GET", "leases", lease_id, query=query, slow=wait, patience=patience)
        return parse(Lease, answer)
