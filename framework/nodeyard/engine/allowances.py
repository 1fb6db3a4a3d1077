"""Tenants' limits, which count their nodes on all providers together."""

from collections.abc import Iterable, Sequence

from nodeyard.engine.ledger import WHOLE, Key
from nodeyard.engine.offers import Horizon, Offer, Share, fit, groups
from nodeyard.engine.queue import Shape, Waiter, whole_shape
from nodeyard.engine.state import State
from nodeyard.model.records import Lease
from nodeyard.sdk import Amounts, add, scale, shortfall, subtract


def limited(state: State, tenant: str) -> str | None:
    """Return the tenant if it has limits. The others' leases can share a line in the queue."""
    return tenant if state.policy.tenant(tenant).limits else None


def room(state: State, tenant: str) -> Amounts:
    return subtract(state.policy.tenant(tenant).limits, state.used.get(tenant, {}))


def cost(group: Sequence[Offer], wanted: Iterable[tuple[str, int]]) -> Amounts:
    """Return the most that the nodes can cost, however `group` shares them out."""
    total: Amounts = {}
    for label, count in wanted:
        dearest: dict[str, float] = {}
        for offer in (offer for offer in group if offer.makes(label)):
            for (scope, resource), amount in offer.provider.charges(label).items():
                if scope == WHOLE:
                    dearest[resource] = max(amount, dearest.get(resource, 0))
        total = add(total, scale(dearest, count))
    return total


def fit_anew(state: State, lease: Lease, offers: Sequence[Offer]) -> list[Share] | None:
    """Return how `offers` would serve the lease at once, if it gave up the nodes that it has."""
    shape = whole_shape(lease.request, state.given_up_by(lease), limited(state, lease.tenant))
    own = add(*(node.cost for node in state.nodes_of(lease)))
    left = subtract(room(state, lease.tenant), scale(own, -1))
    allowed = (
        each for each in groups(offers, shape) if not shortfall(cost(each, shape.wanted), left)
    )
    return next(filter(None, (fit(group, shape, Horizon.NOW) for group in allowed)), None)


def shortage(tenant: str, resource: str) -> tuple[str, Key]:
    """Return what stands for a tenant's limit in `Waiter.short`. No provider has such a name."""
    return f"the limits of tenant {tenant}", (WHOLE, resource)


def is_only_short_of_its_limits(waiter: Waiter) -> bool:
    """Say whether it keeps no provider's room from other tenants."""
    tenant = waiter.lease.tenant
    return bool(waiter.short) and all(each == shortage(tenant, each[1][1]) for each in waiter.short)


def hopeful(candidates: list[list[Offer]], shape: Shape) -> list[list[Offer]]:
    """Leave out providers that are too small for the lease, however little they would cost."""
    return [group for group in candidates if fit(group, shape, Horizon.LATER)] or candidates


class Allowances:
    """What tenants have left for the next in line, during one pass over the queue."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._reserved: dict[str, Amounts] = {}

    def affordable(self, waiter: Waiter, candidates: list[list[Offer]]) -> list[list[Offer]]:
        """Return the groups of providers on which the lease would stay within the limits."""
        if (tenant := waiter.shape.tenant) is None:
            return candidates
        # A stack's room was checked when it was applied, and who waits may never get that back.
        reserved = {} if waiter.lease.lasting else self._reserved.get(tenant, {})
        left = subtract(room(self._state, tenant), reserved)
        lacks = [shortfall(cost(group, waiter.shape.wanted), left) for group in candidates]
        found = [group for group, lack in zip(candidates, lacks, strict=True) if not lack]
        if any(lacks) and not any(each in found for each in hopeful(candidates, waiter.shape)):
            waiter.short.update(shortage(tenant, resource) for each in lacks for resource in each)
        return found

    def keep_turn(
        self, waiter: Waiter, candidates: list[list[Offer]], *, is_promised: bool
    ) -> None:
        """Keep the tenant's later leases from what this one has ever been short of.

        If room is being made for it, it keeps all, or more would be evicted than can be used.
        """
        if (tenant := waiter.shape.tenant) is None:
            return
        limits = self._state.policy.tenant(tenant).limits
        needs = (cost(group, waiter.shape.wanted) for group in hopeful(candidates, waiter.shape))
        need = next((each for each in needs if not shortfall(each, limits)), {})
        kept = {
            resource: amount
            for resource, amount in need.items()
            if resource in limits and (is_promised or shortage(tenant, resource) in waiter.short)
        }
        self._reserved[tenant] = add(self._reserved.get(tenant, {}), kept)
