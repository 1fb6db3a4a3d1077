"""Telling a request that must wait from one that can never be served."""

from nodeyard.engine.scheduler import tenant_limits
from nodeyard.engine.scheduler.offers import Horizon, Offer, fit, groups
from nodeyard.engine.state import State
from nodeyard.engine.state.lease_queue import Shape
from nodeyard.engine.state.ledger import WHOLE, Key
from nodeyard.engine.state.provider import Provider
from nodeyard.sdk import add, scale, shortfall
from nodeyard.util.text import listed, quote, suggestion
from nodeyard.util.units import format_amount


def why_never(state: State, shape: Shape) -> str | None:
    """Say why no amount of waiting would serve `shape`, or return None."""
    offers = [Offer(provider) for provider in state.providers.values() if provider.in_service]
    candidates = list(groups(offers, shape))
    fitting = (group for group in candidates if fit(group, shape, Horizon.EVER))
    over_limit = None
    for group in fitting:
        if not (over_limit := _too_large_for_its_tenant(state, group, shape)):
            return _too_large_for_its_host(candidates, shape)
    if over_limit:
        return over_limit
    wanted = dict(shape.wanted)
    made = {label for offer in offers for label in offer.provider.policy.labels}
    for label in wanted:
        if label not in made:
            return f"no provider makes the label {quote(label)}{suggestion(label, made)}"
    closed = state.admin_only_providers() & shape.given_up
    usable = [offer for offer in offers if offer.provider.name not in closed]
    if shape.host and not any(offer.may_have(shape.host) for offer in usable):
        known = dict.fromkeys(name for offer in usable for name in offer.provider.hosts.by_name)
        if not known:
            return "it names a host, and no provider has a host inventory"
        return f"no provider has a host {quote(shape.host)}{suggestion(shape.host, known)}"
    if shape.host and not any(candidates):
        return f"the provider of host {shape.host} does not make {listed(wanted)}"
    for label in wanted:
        if not any(offer.makes(label) for offer in usable):
            return f"only admins may lease the label {label}"
    if not shape.same_provider:
        return "the limits of all providers together are too low for it"
    if not candidates:
        return f"no single provider makes all of the labels {listed(wanted)}"
    best = {offer.provider: offer for (offer,) in reversed(candidates)}
    causes = (_too_large(best[each.provider], wanted) for each in usable if each.provider in best)
    return f"it is larger than any provider allows: {'; '.join(causes)}"


def _too_large_for_its_tenant(state: State, group: list[Offer], shape: Shape) -> str | None:
    if shape.tenant is None:
        return None
    need, limits = tenant_limits.cost(group, shape.wanted), state.policy.tenant(shape.tenant).limits
    for resource in shortfall(need, limits):
        return (
            f"it needs {format_amount(resource, need[resource])} {resource}, and the limit of "
            f"tenant {shape.tenant} is {format_amount(resource, limits[resource])}"
        )
    return None


def _too_large_for_its_host(candidates: list[list[Offer]], shape: Shape) -> str | None:
    if shape.host is None:
        return None
    causes = [_why_not_on_host(offer.provider, shape) for group in candidates for offer in group]
    return causes[0] if causes and all(causes) else None


def _why_not_on_host(provider: Provider, shape: Shape) -> str | None:
    hosts, name = provider.hosts, shape.host or ""
    demands = hosts.inventory.demands
    if name not in hosts.by_name or not dict(shape.wanted).keys() <= demands.keys():
        return None
    labels = hosts.by_name[name].seen.reported.labels
    host = hosts.ledger.hosts[hosts.ledger.columns[name]]
    for label, _ in shape.wanted:
        if labels is not None and label not in labels:
            return f"host {name} cannot run the label {label}"
    need = add(*(scale(demands[label].amounts, count) for label, count in shape.wanted))
    for resource in shortfall(need, {each: host.usable(each) for each in need}):
        return (
            f"it needs {format_amount(resource, need[resource])} {resource}, and host {name} has "
            f"{format_amount(resource, host.usable(resource))}"
        )
    return None


def _too_large(offer: Offer, wanted: dict[str, int]) -> str:
    provider, need = offer.provider, offer.need(wanted)
    capacity = provider.ledger.capacity
    if (key := next(iter(shortfall(need, capacity)), None)) is None:
        return f"on {provider.name} it slightly exceeds a limit"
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
    return "the configured limit" if provider.policy.limits.get(resource) == limit else "its quota"
