"""Fair share: among leases of equal priority, the tenant that uses least of its share goes next.

A tenant is judged by its dominant resource, which is the one of which it uses the largest fraction.
docs/using/leases.md has the rules for users.
"""

from collections import defaultdict
from statistics import median

from nodeyard.engine.state import State
from nodeyard.engine.state.lease_queue import Waiter
from nodeyard.engine.state.ledger import WHOLE, Charges, Key, charges
from nodeyard.engine.state.provider import Provider
from nodeyard.sdk import add, lowest

_Resource = tuple[str, Key]
"""The name of a provider or of a group of providers, and one of its resources."""

Standing = tuple[float, float]
"""A tenant's use divided by its share, and then its past use. The lowest goes first."""

# A tenant that has used one node less than the others for this long counts one node less.
_CATCH_UP_SECONDS = 3600.0


def group_providers(state: State) -> None:
    """Group the providers that make a label in common. A group's capacity counts as one.

    Otherwise a tenant that has all of four scarce machines would seem small beside a large cloud.
    """
    groups: list[tuple[set[str], list[Provider]]] = []
    for provider in state.providers.values():
        labels, members = set(provider.policy.labels), [provider]
        for group in [each for each in groups if not labels.isdisjoint(each[0])]:
            groups.remove(group)
            labels, members = labels | group[0], group[1] + members
        groups.append((labels, members))
    for _, members in groups:
        for provider in members:
            provider.group = members[0].name


def _capacity(provider: Provider, wanted: set[str]) -> Charges:
    """A provider with no known capacity, for which leases wait, is taken to be full."""
    known = lowest(provider.ledger.ceiling, provider.host_totals())
    if wanted.isdisjoint(provider.policy.labels) or any(scope == WHOLE for scope, _ in known):
        return known
    return {key: n for key, n in provider.ledger.total_used().items() if key[0] == WHOLE} | known


class FairShare:
    """The standings of the waiting tenants, during one pass over the queue or one explanation."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._tenants = dict(state.queue.tenants)
        self.is_contested = len(self._tenants) > 1
        providers = state.providers.values() if self.is_contested else ()
        wanted = state.queue.labels() if self.is_contested else set()
        self._capacities = {provider: _capacity(provider, wanted) for provider in providers}
        self._totals = add(
            *(
                {(provider.group, key): max(amount, 0) for key, amount in capacity.items()}
                for provider, capacity in self._capacities.items()
            )
        )
        self.use = {tenant: self._measure(tenant) for tenant in self._tenants}
        """By tenant, the fraction that it uses of its dominant resource, divided by its share."""
        self._served: list[tuple[Waiter, dict[_Resource, float]]] = []
        self._reserved: set[tuple[str, _Resource]] = set()
        self._overtaken: dict[Waiter, None] = {}

    def standing(self, tenant: str) -> Standing:
        """Leases cannot be split, so past use decides among tenants that are one lease apart."""
        past, most = self._tenants[tenant].past_use or 0.0, self._state.queue.largest_step / 2
        return self.use[tenant] + min(max(past / _CATCH_UP_SECONDS, -most), most), past

    def dominant(self, tenant: str) -> tuple[float, Key | None]:
        """Return the largest fraction of any resource that the tenant uses, and that resource."""
        used: defaultdict[_Resource, float] = defaultdict(float)
        for provider, capacity in self._capacities.items():
            for key, amount in provider.used_by(tenant).items():
                if amount and key in capacity:
                    used[provider.group, key] += amount
        fractions = (
            (amount / total, resource[1])
            for resource, amount in used.items()
            if (total := self._totals[resource])
        )
        return max(fractions, default=(0.0, None))

    def _measure(self, tenant: str) -> float:
        # Rounding lets equal uses tie, although they were computed from different numbers.
        return round(self.dominant(tenant)[0] / self._state.policy.tenant(tenant).share, 14)

    def begin_pass(self) -> None:
        """Add the time since the last pass to each tenant's past use."""
        queue, queues = self._state.queue, self._tenants.values()
        elapsed, queue.measured_at = self._state.now - queue.measured_at, self._state.now
        past = {
            each: each.past_use + each.use * elapsed for each in queues if each.past_use is not None
        }
        if len(past) < 2:
            queue.largest_step = 0.0
        # A tenant that begins to wait has neither credit nor debt from the time before.
        middle = median(past.values()) if past else 0.0
        for each in queues:
            each.past_use = past.get(each, middle) - middle

    def end_pass(self) -> None:
        for waiter in self._overtaken:
            self._state.queue.protect(waiter)
        for tenant, queue in self._tenants.items():
            queue.use = self.use[tenant]

    def note_served(self, waiter: Waiter) -> None:
        if not self.is_contested:
            return
        tenant, queue = waiter.lease.tenant, self._state.queue
        before, self.use[tenant] = self.use[tenant], self._measure(tenant)
        queue.largest_step = max(queue.largest_step, self.use[tenant] - before)
        taken = (
            {(node.provider, key): n for key, n in charges(node.label, node.cost).items()}
            for node in self._state.nodes_of(waiter.lease)
        )
        self._served.append((waiter, add(*taken)))

    def note_reserved(self, waiter: Waiter, provider: Provider, need: Charges) -> None:
        """Protect a lease that a smaller, later one of another tenant has just overtaken.

        Otherwise the capacity that it reserves would never add up. Only a tenant's first lease for
        each resource is protected, and only while the tenant uses less than its share.
        """
        tenant = waiter.lease.tenant
        for key, amount in need.items() if self.is_contested else ():
            if (claim := (tenant, (provider.name, key))) in self._reserved:
                continue
            self._reserved.add(claim)
            is_overtaken = any(
                other.lease.tenant != tenant
                and other.rank > waiter.rank
                and 0 < taken.get(claim[1], 0) < amount
                for other, taken in self._served
            )
            if is_overtaken and self._uses_less_than_its_share(tenant):
                self._overtaken[waiter] = None

    def _uses_less_than_its_share(self, tenant: str) -> bool:
        shares = sum(self._state.policy.tenant(each).share for each in self._tenants)
        return round(self.use[tenant] * shares, 6) < 1
