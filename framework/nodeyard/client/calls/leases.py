"""Creating, renewing and releasing leases."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from nodeyard.client.calls.base import Duration, _Calls, duration, joined, new_key
from nodeyard.client.errors import LeaseFailed, NodeyardError
from nodeyard.client.fallback import first_served
from nodeyard.client.types import Lease
from nodeyard.util.text import lease_outcome

log = logging.getLogger("nodeyard.client")

# How many seconds a client that waits for a lease keeps retrying an unreachable server.
_WAITING_PATIENCE = 300.0


class _Leases(_Calls):
    def acquire(
        self,
        nodes: str | Mapping[str, int],
        *,
        on_wait: Callable[[Lease], None] | None = None,
        fallbacks: Sequence[str | Mapping[str, int]] = (),
        **terms: Any,
    ) -> Lease:
        """Return an active lease, which the caller renews and releases; or raise LeaseFailed.

        `terms` are those of `create_lease`. `on_wait` is called about once a second while the
        lease is pending. If the wait is interrupted, the lease is cancelled.

        `fallbacks` are other values for `nodes`, in order of preference. One is used if all before
        it have no capacity, or fail to launch.
        """
        terms["key"] = terms.get("key") or new_key()
        if fallbacks:
            return self._acquire_any([nodes, *fallbacks], on_wait, terms)
        create = partial(self.create_lease, nodes, **terms)
        poll = {"wait": 1 if on_wait else 30, "patience": _WAITING_PATIENCE}
        lease = None
        try:
            lease = create()
            while lease.state == "pending":
                lease = self._call(Lease, "GET", "leases", lease.id, **poll)
                if on_wait and lease.state == "pending":
                    on_wait(lease)
        except NodeyardError:
            raise
        except BaseException:
            with suppress(Exception):
                # If the create was interrupted, repeating it with the same key gives the id.
                self.release((lease or create()).id)
            raise
        if lease.state != "active":
            if lease.ended_at is None:  # it lost a node before we saw it active
                self.release(lease.id)
            raise LeaseFailed(lease_outcome(lease.id, lease.state, lease.reason))
        return lease

    def _acquire_any(
        self,
        choices: list[str | Mapping[str, int]],
        on_wait: Callable[[Lease], None] | None,
        terms: dict[str, Any],
    ) -> Lease:
        if terms.get("name"):
            raise ValueError("a lease with fallbacks cannot have a name")
        while True:
            # An ended lease keeps its key, so each round needs keys of its own.
            keyed: list[dict[str, Any]] = [
                terms | {"key": f"{terms['key']}-{len(choices)}-{number}"}
                for number in range(len(choices))
            ]
            creators = [
                partial(self.create_lease, nodes, **own)
                for nodes, own in zip(choices, keyed, strict=True)
            ]
            number, _ = first_served(self, creators, on_wait)
            nodes = choices.pop(number)
            try:
                return self.acquire(nodes, on_wait=on_wait, **keyed[number])
            except LeaseFailed as error:
                if not choices:
                    raise
                log.warning("%s; trying another label", error)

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
        name: str | None = None,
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
            "name": name,
        }
        return self._call(Lease, "POST", "leases", body=body, wait=wait)

    def get_lease(self, lease_id: str, *, wait: float = 0) -> Lease:
        """Return a lease, after waiting up to `wait` seconds for it to stop being pending."""
        return self._call(Lease, "GET", "leases", lease_id, wait=wait)

    def leases(self, *, states: Iterable[str] = (), tenant: str | None = None) -> Iterator[Lease]:
        return self._list(Lease, "leases", state=joined(states), tenant=tenant)

    def renew(self, lease_id: str, *, ttl: Duration | None = None) -> Lease:
        body = {"ttl": duration(ttl)}
        return self._call(Lease, "POST", "leases", lease_id, "renew", body=body)

    def release(self, lease_id: str) -> Lease:
        return self._call(Lease, "DELETE", "leases", lease_id)
