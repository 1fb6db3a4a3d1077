"""A provider's quota usage, as the API and the metrics show it."""

from dataclasses import dataclass

from nodeyard.engine.state.ledger import WHOLE
from nodeyard.engine.state.provider import Provider


@dataclass(frozen=True, kw_only=True, slots=True)
class Usage:
    """One resource. Sizes are in bytes, and null is unlimited."""

    limit: float | None
    provider_limit: float | None
    ours: float
    leaked: float
    foreign: float
    free: float | None


def usage_of(provider: Provider, scope: str) -> dict[str, Usage]:
    """Return the usage of each resource, by the whole provider or by one label."""
    ledger, whole = provider.ledger, scope == WHOLE
    limits = provider.policy.limits if whole else provider.policy.labels[scope].limits
    quota, foreign = (provider.quota.limits, provider.quota.foreign) if whole else ({}, {})
    ours, available = ledger.total_used(), ledger.available()
    costed = (key for key in (*ours, *ledger.leaked) if key[0] == scope)
    resources = dict.fromkeys(["instances", *limits, *quota, *(key[1] for key in costed)])
    return {
        resource: Usage(
            limit=limits.get(resource),
            provider_limit=quota.get(resource),
            ours=ours.get((scope, resource), 0),
            leaked=ledger.leaked.get((scope, resource), 0),
            foreign=foreign.get(resource, 0),
            free=max(available[scope, resource], 0) if (scope, resource) in available else None,
        )
        for resource in resources
    }
