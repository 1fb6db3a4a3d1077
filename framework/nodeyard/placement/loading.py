"""A host with bookings counted in. Unlike the books, this needs no NumPy."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from nodeyard.placement.problem import Booking, Host, Pool
from nodeyard.sdk import add


def loaded(host: Host, bookings: Sequence[Booking]) -> Host:
    """Return the host with these in its usage."""
    if not bookings:
        return host
    usage = add(host.usage, *(each.amounts for each in bookings))
    return replace(host, usage=usage, pools=pools_after(host, bookings))


def pools_after(host: Host, bookings: Iterable[Booking]) -> Mapping[str, Pool]:
    taken: dict[str, Pool] = {}
    for booking in bookings:
        for name, allocation in booking.allocation.items():
            if name in host.pools:
                taken[name] = taken.get(name, host.pools[name]).take(allocation)
    return {**host.pools, **taken} if taken else host.pools
