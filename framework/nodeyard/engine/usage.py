"""A provider's books, laid out for people and for metrics."""

from dataclasses import dataclass

from nodeyard.engine.ledger import WHOLE
from nodeyard.engine.provider import Provider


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
    ours, room = ledger.ours(), ledger.room()
    costed = (key for key in (*ours, *ledger.leaked) if key[0] == scope)
    resources = dict.fromkeys(["instances", *limits, *quota, *(key[1] for key in costed)])
    return {
        resource: Usage(
            limit=limits.get(resource),
            provider_limit=quota.get(resource),
            ours=ours.get((scope, resource), 0),
            leaked=ledger.leaked.get((scope, resource), 0),
            foreign=foreign.get(resource, 0),
            free=max(room[scope, resource], 0) if (scope, resource) in room else None,
        )
        for resource in resources
    }
