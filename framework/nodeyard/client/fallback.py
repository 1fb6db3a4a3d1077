"""Choosing among several requests for nodes, in order of preference."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Protocol

from nodeyard.client.errors import APIError, LeaseFailed, NodeyardError
from nodeyard.client.types import Lease
from nodeyard.util.text import lease_outcome


class _Leases(Protocol):
    def get_lease(self, lease_id: str, *, wait: float = 0) -> Lease: ...
    def release(self, lease_id: str) -> Lease: ...


def first_served(
    client: _Leases,
    choices: Sequence[Callable[[], Lease]],
    on_wait: Callable[[Lease], None] | None,
) -> tuple[int, Lease]:
    """Return the best choice that has been given all its nodes, which may still be launching.

    Each choice creates a lease. The next one is created only while those before it wait for
    capacity, and all of them keep waiting. The leases that lose are released.
    """
    waiting: dict[int, Lease] = {}
    failures: list[NodeyardError] = []
    untried = list(enumerate(choices))
    try:
        while True:
            for number, lease in list(waiting.items()):
                if lease.state not in ("pending", "active"):
                    failures.append(LeaseFailed(lease_outcome(lease.id, lease.state, lease.reason)))
                    client.release(waiting.pop(number).id)
                elif len(lease.nodes) >= sum(lease.requested.values()):
                    return number, waiting.pop(number)
            if untried:
                number, create = untried.pop(0)
                try:
                    waiting[number] = create()
                except APIError as error:
                    if error.code != "unservable":
                        raise
                    failures.append(error)
            elif waiting:
                if on_wait:
                    on_wait(next(iter(waiting.values())))
                time.sleep(0.25)
                waiting = {number: client.get_lease(each.id) for number, each in waiting.items()}
            else:
                raise LeaseFailed("; ".join(map(str, failures)))
    finally:
        # The worst goes first, so that it is not given the capacity that a better one frees.
        for lease in reversed(waiting.values()):
            with suppress(NodeyardError):
                client.release(lease.id)
