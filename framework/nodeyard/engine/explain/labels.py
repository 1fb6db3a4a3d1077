"""The labels that a caller may ask for, and how many nodes of each could start now."""

from dataclasses import dataclass

from nodeyard.engine.scheduler import tenant_limits
from nodeyard.engine.scheduler.offers import Horizon, Offer, how_many
from nodeyard.engine.state import State
from nodeyard.engine.state.caller import Caller
from nodeyard.engine.state.ledger import WHOLE, Account, Charges
from nodeyard.engine.state.provider import Provider
from nodeyard.sdk import Amounts, scale, subtract

_UNLIMITED = 2**53
# Hosts are counted by placing nodes on them one by one.
_MOST_ON_HOSTS = 1_000


@dataclass(frozen=True, kw_only=True, slots=True)
class Source:
    """One provider that makes a label."""

    provider: str
    cost: Amounts | None
    price: float | None
    variants: list[str]
    image: str | None
    warm: int
    available: int | None
    reason: str | None


@dataclass(frozen=True, kw_only=True, slots=True)
class Label:
    name: str
    description: str | None
    warm: int
    available: int | None
    providers: list[Source]


def names_for(state: State, caller: Caller) -> list[str]:
    if not caller.sees_all and state.policy.omits_tenant(caller.owner):
        return []
    allowed = None if caller.sees_all else state.policy.tenant(caller.owner).labels
    made = {label for provider in _usable(state, caller) for label in provider.policy.labels}
    return sorted(made if allowed is None else made.intersection(allowed))


def describe(state: State, caller: Caller, label: str) -> Label:
    left, sources, total = tenant_limits.available(state, caller.owner), [], 0
    for provider in (each for each in _usable(state, caller) if label in each.policy.labels):
        limits = {(WHOLE, resource): amount for resource, amount in left.items()}
        rooms = [
            (v.charges, _room(provider, label, v.charges)) for v in provider.open_variants(label)
        ]
        # A lease's nodes are booked as one variant, so the one with the most capacity counts.
        each, room = max(rooms, key=lambda pair: how_many(pair[0], limits, pair[1]))
        count = how_many(each, limits, room)
        left = subtract(left, scale({key[1]: n for key, n in each.items()}, count))
        total += count
        cause = None if count else provider.block_reason(label)
        if not (count or cause):
            cause = f"tenant {caller.owner} is at its limit" if room else _why_full(provider, label)
        source = Source(
            provider=provider.name,
            cost=provider.quota.costs.get(label),
            price=provider.variants(label)[0].price,
            variants=[each.name for each in provider.variants(label) if each.name],
            image=provider.policy.labels[label].image,
            warm=len(provider.spares[label].ready) if provider.is_open else 0,
            available=_finite(count),
            reason=cause,
        )
        sources.append(source)
    pool = state.policy.pools.get(label)
    return Label(
        name=label,
        description=pool.description if pool else None,
        warm=sum(source.warm for source in sources),
        available=_finite(total),
        providers=sources,
    )


def _usable(state: State, caller: Caller) -> list[Provider]:
    serving = (each for each in state.providers.values() if each.in_service)
    return [each for each in serving if caller.sees_all or not each.policy.admins_only]


def _room(provider: Provider, label: str, cost: Charges) -> int:
    """Count the nodes that leases could get, if other labels' warm nodes gave way to them."""
    if not (provider.is_open and provider.quota_known):
        return 0
    offer = Offer(provider)
    free = subtract(provider.ledger.available(Account.SPARE), provider.reserved)
    count = how_many(cost, free, _UNLIMITED)
    if provider.block_reason(label):
        return min(count, len(provider.spares[label].ready))
    if count and (draft := offer.draft(None, Horizon.SOON)):
        return len(provider.hosts.place(draft, label, min(count, _MOST_ON_HOSTS)))
    return count


def _why_full(provider: Provider, label: str) -> str:
    free = provider.ledger.available(Account.SPARE)
    is_reserved = provider.reserved and how_many(provider.charges(label), free, 1)
    return "waiting leases have reserved what is free" if is_reserved else "it has no free capacity"


def _finite(count: int) -> int | None:
    return count if count < _UNLIMITED else None
