"""Choosing hosts for the kit's own launches, as the engine would."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from nodeyard.placement.books import Books, Mask
from nodeyard.placement.errors import Malformed
from nodeyard.placement.problem import Booking
from nodeyard.placement.resources import read_demand
from nodeyard.runtime.hostcalls import as_read
from nodeyard.sdk import DriverError, Host
from nodeyard.testing.conformance.verdicts import Breach


class Placer:
    """Books room for one label, on hosts that were listed while the kit had nothing there."""

    def __init__(
        self, hosts: Sequence[Host], label: str, demand: Mapping[str, Any] | DriverError
    ) -> None:
        try:
            if isinstance(demand, DriverError):
                raise demand
            self.demand = read_demand(demand)
        except (DriverError, Malformed) as error:
            raise Breach(f"demand failed for the label {label}: {error}") from None
        suited = [host for host in hosts if host.labels is None or label in host.labels]
        self._books = Books([as_read(host) for host in suited])
        self._open = [host.name for host in suited if host.alive and not host.cordoned]
        self._draft = self._books.draft()

    def could_serve(self) -> bool:
        """Say whether some host is large enough, health and the room that it has now aside."""
        amounts = self.demand.amounts.items()
        return any(
            self.demand.requests.keys() <= host.pools.keys()
            and all(amount <= host.capacity.get(name, 0) for name, amount in amounts)
            for host in self._books.hosts
        )

    def room(self, most: int) -> int:
        draft = self._books.draft()
        return sum(draft.take(self.demand, self._allowed()) is not None for _ in range(most))

    def book(self, *, away_from: Collection[str | None] = ()) -> Booking | None:
        return self._draft.take(self.demand, self._allowed(away_from))

    def overbook(self) -> Booking | None:
        """Choose as if the kit had booked nothing."""
        return self._books.draft().take(self.demand, self._allowed())

    def _allowed(self, away_from: Collection[str | None] = ()) -> Mask:
        return self._books.mask(name for name in self._open if name not in away_from)
