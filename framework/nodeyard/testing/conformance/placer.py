"""Chooses hosts for the kit's own launches, as the engine would."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from nodeyard.placement.errors import Malformed
from nodeyard.placement.ledger import HostLedger, Mask
from nodeyard.placement.problem import Booking
from nodeyard.placement.resources import read_demand
from nodeyard.runtime.drivers.host_calls import as_read
from nodeyard.sdk import DriverError, Host
from nodeyard.testing.conformance.outcomes import Breach


class Placer:
    """Reserves capacity for one label, on hosts that were listed before the case launched."""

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
        self._ledger = HostLedger([as_read(host) for host in suited])
        self._open = [host.name for host in suited if host.alive and not host.cordoned]
        self._draft = self._ledger.draft()

    def could_serve(self) -> bool:
        """Say whether any host is large enough, ignoring its health and its current usage."""
        amounts = self.demand.amounts.items()
        return any(
            self.demand.requests.keys() <= host.pools.keys()
            and all(amount <= host.capacity.get(name, 0) for name, amount in amounts)
            for host in self._ledger.hosts
        )

    def capacity(self, most: int) -> int:
        draft = self._ledger.draft()
        return sum(draft.take(self.demand, self._allowed()) is not None for _ in range(most))

    def book(self, *, away_from: Collection[str | None] = ()) -> Booking | None:
        return self._draft.take(self.demand, self._allowed(away_from))

    def overbook(self) -> Booking | None:
        """Choose a host while ignoring the capacity that the kit has already reserved."""
        return self._ledger.draft().take(self.demand, self._allowed())

    def _allowed(self, away_from: Collection[str | None] = ()) -> Mask:
        return self._ledger.mask(name for name in self._open if name not in away_from)
