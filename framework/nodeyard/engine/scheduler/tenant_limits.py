"""Tenants' limits, which count their nodes on all providers together."""

from collections.abc import Iterable, Sequence

from nodeyard.engine.scheduler.offers import Horizon, Offer, Share, fit, groups
from nodeyard.engine.state import State
from nodeyard.engine.state.lease_queue import Shape, Waiter, whole_shape
from nodeyard.engine.state.ledger import WHOLE, Key
from nodeyard.model.records import Lease
from nodeyard.sdk import Amounts, add, scale, shortfall, subtract


def limited(state: State, tenant: str) -> str | None:
    """Return the tenant if it has limits."""
    return tenant if state.policy.tenant(tenant).limits else None


def available(state: State, tenant: str) -> Amounts:
    return subtract(state.policy.tenant(tenant).limits, state.used.get(tenant, {}))


def eventually_available(state: State, tenant: str) -> Amounts:
    """Return what the tenant will have left once all of its leases that expire have ended."""
    return subtract(state.policy.tenant(tenant).limits, state.long_term_use.get(tenant, {}))


def cost(group: Sequence[Offer], wanted: Iterable[tuple[str, int]]) -> Amounts:
    """Return the most that the nodes can cost, however `group` shares them out."""
    total: Amounts = {}
    for label, count in wanted:
        highest: dict[str, float] = {}
        for offer in (offer for offer in group if offer.makes(label)):
            for (scope, resource), amount in offer.charges(label).items():
                if scope == WHOLE:
                    highest[resource] = max(amount, highest.get(resource, 0))
        total = add(total, scale(highest, count))
    return total


def fit_from_scratch(state: State, lease: Lease, offers: Sequence[Offer]) -> list[Share] | None:
    """Return how `offers` would serve the lease at once, if it gave up the nodes that it has."""
    shape = whole_shape(lease.request, state.excluded_for(lease), limited(state, lease.tenant))
    own = add(*(node.cost for node in state.nodes_of(lease)))
    left = subtract(available(state, lease.tenant), scale(own, -1))
    allowed = (
        each for each in groups(offers, shape) if not shortfall(cost(each, shape.wanted), left)
    )
    return next(filter(None, (fit(group, shape, Horizon.NOW) for group in allowed)), None)


def shortage(tenant: str, resource: str) -> tuple[str, Key]:
    """Return the `Waiter.short` entry for a tenant's limit. It cannot clash with a provider's."""
    return f"the limits of tenant {tenant}", (WHOLE, resource)


def is_only_short_of_its_limits(state: State, waiter: Waiter) -> bool:
    """Say whether only its tenant's limits block the lease, so that it delays no other tenant."""
    tenant, short = waiter.lease.tenant, state.queue.shortages_of(waiter)
    return bool(short) and all(each == shortage(tenant, each[1][1]) for each in short)


def feasible(candidates: list[list[Offer]], shape: Shape) -> list[list[Offer]]:
    """Return the groups that will fit the lease once other leases end, or all if none will."""
    return [group for group in candidates if fit(group, shape, Horizon.LATER)] or candidates


class TenantLimits:
    """What is left of each tenant's limits, during one pass over the queue."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._reserved: dict[str, Amounts] = {}

    def used_up(self, tenant: str) -> set[Key]:
        """Return the resources of which the tenant has nothing left that is not reserved."""
        left = subtract(available(self._state, tenant), self._reserved.get(tenant, {}))
        return {(WHOLE, resource) for resource, amount in left.items() if amount <= 0}

    def affordable(self, waiter: Waiter, candidates: list[list[Offer]]) -> list[list[Offer]]:
        """Return the groups of providers on which the lease would stay within the limits."""
        if (tenant := waiter.shape.tenant) is None:
            return candidates
        # Managed leases ignore reservations. A stack was checked when it was applied, and the lease
        # with the reservation might wait forever for the stack's nodes to be released.
        reserved = {} if waiter.lease.kind.is_managed else self._reserved.get(tenant, {})
        left = subtract(available(self._state, tenant), reserved)
        lacks = [shortfall(cost(group, waiter.shape.wanted), left) for group in candidates]
        found = [group for group, lack in zip(candidates, lacks, strict=True) if not lack]
        if any(lacks) and not any(each in found for each in feasible(candidates, waiter.shape)):
            waiter.short.update(shortage(tenant, resource) for each in lacks for resource in each)
        return found

    def reserve(self, waiter: Waiter, candidates: list[list[Offer]], *, is_promised: bool) -> None:
        """Reserve, within the tenant's limits, each resource that this lease has been short of.

        A lease for which nodes are being evicted (`is_promised`) reserves its whole cost. Otherwise
        more nodes would be evicted than the tenant may use.
        """
        if (tenant := waiter.shape.tenant) is None:
            return
        limits = eventually_available(self._state, tenant)
        needs = (cost(group, waiter.shape.wanted) for group in feasible(candidates, waiter.shape))
        need = next((each for each in needs if not shortfall(each, limits)), {})
        kept = {
            resource: amount
            for resource, amount in need.items()
            if resource in limits and (is_promised or shortage(tenant, resource) in waiter.short)
        }
        self._reserved[tenant] = add(self._reserved.get(tenant, {}), kept)
