"""Explains which leases are served before a waiting lease, and whether fair share is the cause."""

from collections.abc import Iterator

from nodeyard.engine.scheduler import tenant_limits
from nodeyard.engine.scheduler.fair_share import FairShare
from nodeyard.engine.scheduler.queue_order import Position, position
from nodeyard.engine.state import State
from nodeyard.engine.state.caller import Caller
from nodeyard.engine.state.lease_queue import Waiter, count_ahead
from nodeyard.engine.state.ledger import WHOLE
from nodeyard.util.text import plural

_MAX_NAMED = 5
_HIDDEN = "another tenant's lease"


def in_order(state: State) -> list[Waiter]:
    """Return all waiting leases, in the order that the tenants' present use gives them."""
    fair_share = FairShare(state)
    standings = {tenant: fair_share.standing(tenant) for tenant in state.queue.tenants}

    def place(waiter: Waiter) -> Position:
        return position(waiter, fair_share, standings[waiter.lease.tenant])

    return sorted(state.queue.waiters.values(), key=place)


def describe(state: State, waiter: Waiter, caller: Caller) -> list[str]:
    fair_share, tenant = FairShare(state), waiter.lease.tenant
    standings = {name: fair_share.standing(name) for name in state.queue.tenants}
    own, priority = position(waiter, fair_share, standings[tenant]), waiter.rank[0]
    count, first, favoured = 0, [], set[str]()
    for line in _competing_lines(state, waiter):
        other = line[0].lease.tenant
        better, end = (count_ahead(line, (each, 0)) for each in (priority, priority + 1))
        if other == tenant or standings[other] == standings[tenant]:
            ahead = count_ahead(line, waiter.rank)
        elif better == end or position(line[better], fair_share, standings[other]) > own:
            ahead = better
        elif line[better].is_protected:
            ahead = end if line[better].shape.has_site else better + 1
        else:
            ahead = better
            favoured.add(other)
        count += ahead
        first += line[: min(ahead, _MAX_NAMED)]
    lines = [_name_the_first(count, first, caller)] if count else []
    if favoured:
        lines.append(_why_others_go_first(state, fair_share, tenant, sorted(favoured), caller))
    return lines or ["No lease is ahead of it."]


def _competing_lines(state: State, waiter: Waiter) -> Iterator[list[Waiter]]:
    wanted = dict(waiter.shape.wanted)
    needs = {
        (provider.name, key)
        for provider in state.providers.values()
        for label in wanted.keys() & provider.policy.labels.keys()
        for key in provider.charges(label)
    }
    for line in state.queue.lines():
        shape = line[0].shape
        if shape.tenant and shape.tenant == waiter.shape.tenant:
            yield line
        elif shape.tenant and tenant_limits.is_only_short_of_its_limits(state, line[0]):
            continue
        elif wanted.keys() & dict(shape.wanted) or needs & state.queue.shortages_of(line[0]):
            yield line


def _name_the_first(count: int, first: list[Waiter], caller: Caller) -> str:
    first = sorted(first, key=lambda other: other.rank)[:_MAX_NAMED]
    names = ", ".join(
        f"{each.lease.id if caller.sees(each.lease.tenant) else _HIDDEN} (priority {each.rank[0]})"
        for each in first
    )
    rest = f" and {count - len(first):,} more" if count > len(first) else ""
    return f"{plural(count, 'lease')} {'is' if count == 1 else 'are'} ahead of it: {names}{rest}."


def _why_others_go_first(
    state: State, fair_share: FairShare, tenant: str, favoured: list[str], caller: Caller
) -> str:
    def use(name: str) -> str:
        fraction, key = fair_share.dominant(name)
        subject = f"Tenant {name} (share {state.policy.tenant(name).share:g})"
        if key is None:
            return f"{subject} uses nothing that is limited."
        scope, resource = key
        of_label = "" if scope == WHOLE else f" of label {scope}"
        return f"{subject} uses {fraction:.0%} of the {resource}{of_label}."

    is_close = all(fair_share.use[each] >= fair_share.use[tenant] for each in favoured)
    if caller.sees_all:
        others = [use(name) for name in favoured[:_MAX_NAMED]]
    else:
        others = [f"Another waiting tenant uses {'as much' if is_close else 'less'} for its share."]
    turns = ["Tenants that use about as much take turns."] * is_close
    return " ".join(["Fair share puts other tenants first.", use(tenant), *others, *turns])
