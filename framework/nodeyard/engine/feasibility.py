"""Telling a request that must wait from one that can never be served."""

from nodeyard.engine.ledger import WHOLE, Key
from nodeyard.engine.offers import Horizon, Offer, fit, groups
from nodeyard.engine.provider import Provider
from nodeyard.engine.queue import Shape
from nodeyard.engine.state import State
from nodeyard.sdk import shortfall
from nodeyard.text import listed, quote, suggestion
from nodeyard.units import format_amount


def why_never(state: State, shape: Shape) -> str | None:
    """Say why no amount of waiting would serve `shape`, or return None."""
    offers = [Offer(provider) for provider in state.providers.values() if provider.in_service]
    candidates = list(groups(offers, shape))
    if any(fit(group, shape, Horizon.EVER) for group in candidates):
        return None
    wanted = dict(shape.wanted)
    made = {label for offer in offers for label in offer.provider.policy.labels}
    for label in wanted:
        if label not in made:
            return f"no provider makes the label {quote(label)}{suggestion(label, made)}"
    if not shape.same_provider:
        return "the limits of all providers together are too low for it"
    if not candidates:
        return f"no single provider makes all of the labels {listed(wanted)}"
    causes = (_too_large(offer, wanted) for (offer,) in candidates)
    return f"it is larger than any provider allows: {'; '.join(causes)}"


def _too_large(offer: Offer, wanted: dict[str, int]) -> str:
    provider, need = offer.provider, offer.need(wanted)
    capacity = provider.ledger.capacity
    if (key := next(iter(shortfall(need, capacity)), None)) is None:
        return f"on {provider.name} it just passes a limit"
    resource = key[1]
    return (
        f"on {provider.name} it needs {format_amount(resource, need[key])} {resource}, and "
        f"{limit_name(provider, key, capacity[key])} is {format_amount(resource, capacity[key])}"
    )


def limit_name(provider: Provider, key: Key, limit: float) -> str:
    """Name the setting that `limit` comes from."""
    scope, resource = key
    if scope != WHOLE:
        return f"the limit for label {scope}"
    return "our limit" if provider.policy.limits.get(resource) == limit else "its quota"
