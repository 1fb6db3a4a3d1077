"""Capacity accounting for one provider: its limits, and how much of them is in use."""

import enum
from collections.abc import Mapping

from nodeyard.engine.state.policy import ProviderPolicy
from nodeyard.sdk import Amounts, Quota, add, lowest, subtract
from nodeyard.sdk.amounts import rounded

Key = tuple[str, str]
"""A scope (a label, or WHOLE for the whole provider) and the name of a resource."""
Charges = Mapping[Key, float]

WHOLE = ""


class Account(enum.Enum):
    """Each node is charged to one account. All accounts count against the limits."""

    TAKEN = enum.auto()  # leased or held for a limited time, so other leases can wait for it
    LONG_TERM = enum.auto()  # kept indefinitely, as by a stack, a cluster or a long hold
    SPARE = enum.auto()  # not leased, so it can be deleted to free capacity
    LEAVING = enum.auto()  # being deleted, within the delete timeout
    STUCK = enum.auto()  # being deleted, past the delete timeout


def charges(label: str, cost: Amounts) -> Charges:
    """Return `cost` as it counts against both the provider's limits and the label's."""
    return _keyed(WHOLE, cost) | _keyed(label, cost)


def _keyed(scope: str, amounts: Amounts) -> dict[Key, float]:
    return {(scope, resource): amount for resource, amount in amounts.items()}


def _book(used: dict[Key, float], label: str, cost: Amounts, sign: int) -> None:
    for resource, amount in cost.items():
        for key in ((WHOLE, resource), (label, resource)):
            used[key] = rounded(used.get(key, 0) + sign * amount)


class Ledger:
    def __init__(self) -> None:
        self.accounts: dict[Account, dict[Key, float]] = {account: {} for account in Account}
        self.tenants: dict[str, dict[Account, dict[Key, float]]] = {}
        """By tenant, its part of the accounts TAKEN and LONG_TERM."""
        self.leaked: Charges = {}
        """The cost of resources that have this installation's tags but belong to no node."""
        self.capacity: Charges = {}
        """The lower of the configured limits and the provider's quota."""
        self.ceiling: Charges = {}
        """Like `capacity`, but with other users' usage taken off the provider's quota."""

    def set_limits(self, policy: ProviderPolicy, quota: Quota) -> None:
        own = _keyed(WHOLE, policy.limits)
        for name, label in policy.labels.items():
            own |= _keyed(name, label.limits)
        self.capacity = lowest(own, _keyed(WHOLE, quota.limits))
        self.ceiling = lowest(own, _keyed(WHOLE, subtract(quota.limits, quota.foreign)))

    def transfer(
        self, label: str, cost: Amounts, source: Account | None, target: Account | None
    ) -> None:
        for account, sign in ((source, -1), (target, 1)):
            if account:
                _book(self.accounts[account], label, cost, sign)

    def charge(self, tenant: str, account: Account, label: str, cost: Amounts, sign: int) -> None:
        _book(self.tenants.setdefault(tenant, {}).setdefault(account, {}), label, cost, sign)

    def taken_by(self, tenant: str) -> Charges:
        """Return what the tenant will give back when its leases and short holds end."""
        return self.tenants.get(tenant, {}).get(Account.TAKEN, {})

    def total_used(self) -> Charges:
        return add(*self.accounts.values())

    def available(self, *ignoring: Account) -> Charges:
        """Return the free capacity, treating the accounts in `ignoring` as empty."""
        counted = [used for account, used in self.accounts.items() if account not in ignoring]
        return subtract(self.ceiling, self.leaked, *counted)
