"""One provider's books: what it may hold, and what it holds."""

import enum
from collections.abc import Mapping

from nodeyard.engine.policy import ProviderPolicy
from nodeyard.sdk import Amounts, Quota, add, lowest, subtract
from nodeyard.sdk.amounts import rounded

Key = tuple[str, str]
"""A label, or WHOLE, and a resource."""
Charges = Mapping[Key, float]

WHOLE = ""


class Account(enum.Enum):
    """Every node is in one of these, and all of them count against the limits."""

    TAKEN = enum.auto()
    SPARE = enum.auto()  # no lease has it, so it can give way
    LEAVING = enum.auto()  # being deleted, and not overdue
    STUCK = enum.auto()  # being deleted, and overdue


def charges(label: str, cost: Amounts) -> Charges:
    """Return `cost` as it counts against both the provider's limits and the label's."""
    return _keyed(WHOLE, cost) | _keyed(label, cost)


def _keyed(scope: str, amounts: Amounts) -> dict[Key, float]:
    return {(scope, resource): amount for resource, amount in amounts.items()}


class Ledger:
    def __init__(self) -> None:
        self.accounts: dict[Account, dict[Key, float]] = {account: {} for account in Account}
        self.leaked: Charges = {}
        """What carries our tags but is no node's instance."""
        self.capacity: Charges = {}
        """The most that could ever be had."""
        self.ceiling: Charges = {}
        """The most that can be had while others use what they do."""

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
                used = self.accounts[account]
                for resource, amount in cost.items():
                    for key in ((WHOLE, resource), (label, resource)):
                        used[key] = rounded(used.get(key, 0) + sign * amount)

    def ours(self) -> Charges:
        return add(*self.accounts.values())

    def room(self, *ignoring: Account) -> Charges:
        """Return the room that is left, or that would be if some accounts were empty."""
        counted = [used for account, used in self.accounts.items() if account not in ignoring]
        return subtract(self.ceiling, self.leaked, *counted)
