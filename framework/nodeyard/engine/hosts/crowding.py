"""Room on a host that is promised while other nodes still have it."""

from collections.abc import Sequence

from nodeyard.engine import nodes
from nodeyard.engine.hosts.fleet import YIELDING
from nodeyard.engine.ledger import Account
from nodeyard.engine.provider import Provider
from nodeyard.engine.state import State
from nodeyard.placement.problem import Booking


def make_room(state: State, provider: Provider, bookings: Sequence[Booking], whom: str) -> None:
    """Delete the spare nodes that stand in the way of bookings that are not on the books yet."""
    fleet = provider.fleet
    by_host: dict[str, list[Booking]] = {}
    for booking in bookings:
        by_host.setdefault(booking.host, []).append(booking)
    for host, wanted in by_host.items():
        there = dict(fleet.books.on(host))
        counted = [*wanted, *(each for each, account in there.values() if account not in YIELDING)]
        for key, (spare, account) in there.items():
            if account != Account.SPARE.name:
                continue
            if any(spare.clashes_with(each) for each in wanted) or fleet.is_crowded(spare, counted):
                nodes.delete(state, provider.nodes[key], f"it gave way to {whom}")
            else:
                counted.append(spare)


def let_in(state: State, provider: Provider) -> None:
    """Queue the launches whose hosts have been vacated."""
    fleet = provider.fleet
    if fleet.freed:
        waiting, fleet.waiting = fleet.waiting, {}
        for node_id in waiting:
            nodes.enqueue(state, provider.nodes[node_id])
        fleet.freed = False
