"""Evicting spare nodes from a host, and starting the launches that waited for them to go."""

from collections.abc import Sequence

from nodeyard.engine.nodes import nodes
from nodeyard.engine.state import State
from nodeyard.engine.state.hosts import YIELDING
from nodeyard.engine.state.ledger import Account
from nodeyard.engine.state.provider import Provider
from nodeyard.placement.problem import Booking


def free_capacity(state: State, provider: Provider, bookings: Sequence[Booking], who: str) -> None:
    """Delete the spare nodes that conflict with `bookings`, which are not in the ledger yet."""
    hosts = provider.hosts
    by_host: dict[str, list[Booking]] = {}
    for booking in bookings:
        by_host.setdefault(booking.host, []).append(booking)
    for host, wanted in by_host.items():
        existing = dict(hosts.ledger.on(host))
        counted = wanted + [each for each, account in existing.values() if account not in YIELDING]
        for key, (spare, account) in existing.items():
            if account != Account.SPARE.name:
                continue
            if any(spare.clashes_with(each) for each in wanted) or hosts.overbooks(spare, counted):
                nodes.delete(
                    state, provider.nodes[key], f"it was evicted to free capacity for {who}"
                )
            else:
                counted.append(spare)


def resume_launches(state: State, provider: Provider) -> None:
    """Queue the launches whose hosts have been vacated."""
    hosts = provider.hosts
    if hosts.freed:
        waiting, hosts.waiting = hosts.waiting, {}
        for node_id in waiting:
            nodes.enqueue(state, provider.nodes[node_id])
        hosts.freed = False
