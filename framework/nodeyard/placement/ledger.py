"""Tracks the bookings on each host, and chooses a host for a single node."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from nodeyard.placement.problem import SLACK, Allocation, Booking, Demand, Host, pools_after

Mask = NDArray[np.bool_]
"""One boolean for each host, in the order of the ledger's hosts."""


class HostLedger:
    """The bookings on a provider's hosts. Each is in an account, which a draft can ignore."""

    def __init__(self, hosts: Sequence[Host], *, spread: bool = False) -> None:
        self.hosts = hosts
        self.spread = spread
        self.columns = {host.name: column for column, host in enumerate(hosts)}
        names = sorted({name for host in hosts for name in host.capacity})
        self.rows = {name: row for row, name in enumerate(names)}

        def table(values: Iterable[float]) -> NDArray[np.float64]:
            return np.fromiter(values, float).reshape(len(names), len(hosts))

        usable = table(host.usable(name) for name in names for host in hosts)
        self.capacity = table(host.capacity.get(name, 0) for name in names for host in hosts)
        self.scale = 1 / np.maximum(usable, SLACK)
        self.open: Mask = np.fromiter((host.closed is None for host in hosts), bool)
        self._unbooked = usable - table(host.usage.get(name, 0) for name in names for host in hosts)
        self.totals = dict(zip(names, self._unbooked.sum(axis=1).tolist(), strict=True))
        """What all hosts together can give to bookings."""
        self._held: dict[str, NDArray[np.float64]] = {}
        self._on: dict[str, dict[str, tuple[Booking, str]]] = {}

    def add(self, key: str, booking: Booking, account: str = "") -> None:
        self._on.setdefault(booking.host, {})[key] = (booking, account)
        self._count(booking, account, 1)

    def remove(self, key: str, host: str) -> None:
        self._count(*self._on[host].pop(key), -1)

    def on(self, host: str) -> Mapping[str, tuple[Booking, str]]:
        """Return a host's bookings, each with its account."""
        return self._on.get(host, {})

    def mask(self, names: Iterable[str]) -> Mask:
        mask = np.zeros(len(self.hosts), bool)
        mask[[self.columns[name] for name in names if name in self.columns]] = True
        return mask

    def draft(self, ignoring: Collection[str] = (), *, pack: bool = False) -> "Draft":
        """Begin choosing hosts, as if the accounts in `ignoring` were empty."""
        free = self._unbooked.copy()
        for account, held in self._held.items():
            if account not in ignoring:
                free -= held
        return Draft(self, free, ignoring, self.spread and not pack)

    def _count(self, booking: Booking, account: str, sign: int) -> None:
        if (column := self.columns.get(booking.host)) is None:
            return
        if (held := self._held.get(account)) is None:
            held = self._held[account] = np.zeros_like(self._unbooked)
        for name, amount in booking.amounts.items():
            if (row := self.rows.get(name)) is not None:
                held[row, column] = round(float(held[row, column]) + sign * amount, 6)


class Draft:
    """A series of host choices that count against each other but do not change the ledger."""

    def __init__(
        self, ledger: HostLedger, free: NDArray[np.float64], ignoring: Collection[str], spread: bool
    ) -> None:
        self._ledger, self._free, self._ignoring, self._spread = ledger, free, ignoring, spread
        self._taken: dict[str, list[Booking]] = defaultdict(list)

    def take(self, demand: Demand, allowed: Mask | None = None) -> Booking | None:
        ledger = self._ledger
        amounts = {name: amount for name, amount in demand.amounts.items() if amount}
        if not amounts.keys() <= ledger.rows.keys():
            return None
        fits = ledger.open & allowed if allowed is not None else ledger.open.copy()
        left = np.zeros(len(ledger.hosts))
        for name, amount in amounts.items():
            row = ledger.rows[name]
            after = self._free[row] - amount
            fits &= (after >= -SLACK) & (ledger.capacity[row] >= amount - SLACK)
            left += after * ledger.scale[row]
        rank = np.where(fits, -left if self._spread else left, np.inf)
        for _ in range(np.count_nonzero(fits)):
            column = int(rank.argmin())
            host = ledger.hosts[column]
            if (allocation := self._allocate(host, demand)) is not None:
                for name, amount in amounts.items():
                    self._free[ledger.rows[name], column] -= amount
                booking = Booking(host=host.name, amounts=amounts, allocation=allocation)
                self._taken[host.name].append(booking)
                return booking
            rank[column] = np.inf
        return None

    def _allocate(self, host: Host, demand: Demand) -> dict[str, Allocation] | None:
        if not demand.requests:
            return {}
        booked = self._ledger.on(host.name).values()
        counted = [booking for booking, account in booked if account not in self._ignoring]
        pools = pools_after(host, (b.allocation for b in [*counted, *self._taken[host.name]]))
        result = {}
        for name, request in demand.requests.items():
            allocation = pools[name].allocate(request) if name in pools else None
            if allocation is None:
                return None
            result[name] = allocation
        return result
