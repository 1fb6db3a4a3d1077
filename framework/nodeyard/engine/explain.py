"""Saying in plain words why a lease or a node is as it is."""

from dataclasses import dataclass

from nodeyard.engine import allowances, feasibility, leases
from nodeyard.engine.callers import Caller
from nodeyard.engine.errors import Refused
from nodeyard.engine.holders import Holders
from nodeyard.engine.offers import Horizon, Offer, groups
from nodeyard.engine.provider import Provider
from nodeyard.engine.queue import Waiter, count_ahead
from nodeyard.engine.state import State
from nodeyard.model.records import Event, Lease, LeaseState, Node, NodeState
from nodeyard.sdk import shortfall
from nodeyard.text import listed, plural, quote
from nodeyard.units import format_amount, format_duration

_NAMED = 5
_EVENTS = 20
_HIDDEN = "another tenant's"


@dataclass(frozen=True, slots=True)
class Explanation:
    summary: str
    details: list[str]
    events: list[Event]


def explain(state: State, identifier: str, caller: Caller) -> Explanation:
    """It names nothing that the caller may not see."""
    about = (event for event in state.journal.history if identifier in (event.lease, event.node))
    events = [event for event in about if caller.sees(event.tenant)][-_EVENTS:]
    if (lease := state.leases.get(identifier)) and caller.sees(lease.tenant):
        summary = f"Lease {lease.id} is {lease.state}: {lease.reason}."
        return Explanation(summary, lease_details(state, lease, Holders(state, caller)), events)
    if (node := state.nodes.get(identifier)) and caller.sees(node.tenant):
        summary = f"Node {node.id} on {node.provider} is {node.state}: {node.reason}."
        return Explanation(summary, _node_details(state, node), events)
    if events:
        return Explanation(f"Only the history of {identifier} is left.", [], events)
    raise Refused("not-found", f"there is no lease or node {quote(identifier)}")


def _node_details(state: State, node: Node) -> list[str]:
    provider, details = state.providers[node.provider], []
    if lease := state.open_lease(node):
        details.append(f"It belongs to lease {lease.id}, which is {lease.state}.")
    if node.hold:
        left = format_duration(node.hold.expires_at - state.journal.wall)
        details.append(f"Its hold ends in {left}.")
    if (removal := provider.removals.get(state.owner(node))) and removal.error:
        details.append(f"The last delete failed: {removal.error}.")
    word, reason = provider.condition()
    if reason:
        details.append(f"Its provider is {word}: {reason}.")
    return details


def lease_details(state: State, lease: Lease, holders: Holders) -> list[str]:
    details = []
    if waiter := state.queue.waiters.get(lease.id):
        details += _ahead(state, waiter, holders.caller)
        if lacks := _past_tenants_limits(state, waiter, holders):
            details += lacks
        else:
            for provider in state.providers.values():
                details += _obstacles(provider, waiter, holders)
    unready = [node for node in state.nodes_of(lease) if node.state is NodeState.LAUNCHING]
    details += [
        f"Node {node.id} is launching on {node.provider}: {node.reason}."
        for node in unready[:_NAMED]
    ]
    if len(unready) > _NAMED:
        details.append(f"So are {len(unready) - _NAMED:,} more.")
    pending = lease.state is LeaseState.PENDING
    if pending and lease.last_failure:
        details.append(f"Its last failed launch was on {lease.last_failure}.")
    due = state.timers.when(leases.deadline(lease))
    if lease.closed_at is None and due is not None:
        left = format_duration(due - state.now)
        if pending:
            details.append(f"It fails in {left} if it is still pending.")
        elif lease.state is LeaseState.ACTIVE:
            details.append(f"It expires in {left} unless it is renewed.")
        else:
            details.append(f"Its other nodes stay for {left}, or until it is released.")
    if (end := state.timers.when(leases.end_slot(lease))) is not None:
        left = format_duration(end - state.now)
        details.append(f"In {left} it ends in any case, as its tenant's longest lease is over.")
    return details


def _past_tenants_limits(state: State, waiter: Waiter, holders: Holders) -> list[str]:
    if (tenant := waiter.shape.tenant) is None:
        return []
    offers = [Offer(provider) for provider in state.providers.values() if provider.is_open]
    candidates = allowances.hopeful(list(groups(offers, waiter.shape)), waiter.shape)
    needs = [allowances.cost(group, waiter.shape.wanted) for group in candidates]
    room, limits = allowances.room(state, tenant), state.policy.tenant(tenant).limits
    if not needs or not all(shortfall(need, room) for need in needs):
        return []
    return [
        f"Tenant {tenant} is short of {resource}: the lease needs "
        f"{format_amount(resource, needs[0][resource])}, and "
        f"{format_amount(resource, max(room[resource], 0))} of its limit of "
        f"{format_amount(resource, limits[resource])} is free. "
        f"Held by: {holders.in_tenant(tenant, resource)}."
        for resource in shortfall(needs[0], room)
    ]


def _ahead(state: State, waiter: Waiter, caller: Caller) -> list[str]:
    """Name the leases that go first and want the same things."""
    wanted = dict(waiter.shape.wanted)
    needs = {
        (provider.name, key)
        for provider in state.providers.values()
        for label in wanted.keys() & provider.policy.labels.keys()
        for key in provider.charges(label)
    }
    count, first = 0, []
    for shape, line in state.queue.lines.items():
        if shape.tenant and shape.tenant == waiter.shape.tenant:
            competes = True
        elif shape.tenant and allowances.is_only_short_of_its_limits(line[0]):
            competes = False
        else:
            competes = bool(needs & line[0].short or wanted.keys() & dict(shape.wanted))
        if competes:
            ahead = count_ahead(line, waiter)
            count += ahead
            first += line[: min(ahead, _NAMED)]
    if not count:
        return ["No lease is ahead of it."]
    first = sorted(first, key=lambda other: other.rank)[:_NAMED]
    names = ", ".join(
        f"{each.lease.id if caller.sees(each.lease.tenant) else _HIDDEN} (priority {each.rank[0]})"
        for each in first
    )
    rest = f" and {count - len(first):,} more" if count > len(first) else ""
    return [f"{plural(count, 'lease')} {'is' if count == 1 else 'are'} ahead of it: {names}{rest}."]


def _obstacles(provider: Provider, waiter: Waiter, holders: Holders) -> list[str]:
    shape, offer, name = waiter.shape, Offer(provider), provider.name
    wanted = {label: count for label, count in shape.wanted if offer.makes(label)}
    if not wanted:
        return []
    if shape.same_provider and len(wanted) < len(shape.wanted):
        others = listed(label for label, _ in shape.wanted if label not in wanted)
        return [f"{name} does not make {others}."]
    if not offer.may_have(shape.host):
        return []
    if name in shape.given_up and name not in waiter.lease.failures:
        return []
    if name in shape.given_up:
        return [f"{name} has failed {plural(waiter.lease.failures[name], 'launch attempt')}."]
    if shape.same_provider and not shape.started_on <= {name}:
        return [f"{name} is not where its other nodes are."]

    bars = (provider.bar(label, has_image=shape.checks_image) for label in wanted)
    lines = [f"{name} cannot launch: {bar}." for bar in bars if bar][:1]
    if not provider.quota_known:
        return lines or [f"{name} has not reported its quota yet."]
    zone = offer.zone_for(shape, Horizon.NOW)
    spares = {label: offer.spares_for(shape, label, zone, Horizon.NOW) for label in wanted}
    need = offer.need({label: max(count - spares[label], 0) for label, count in wanted.items()})
    room = offer.room(Horizon.NOW)
    for key in shortfall(need, room):
        resource, limit = key[1], provider.ledger.ceiling[key]
        source = feasibility.limit_name(provider, key, limit)
        if source == "its quota":
            limit = provider.quota.limits[resource]
        names = holders.on_provider(provider, key, with_foreign=source == "its quota")
        lines.append(
            f"{name} is short of {resource}: the lease needs {format_amount(resource, need[key])}, "
            f"and {format_amount(resource, max(room[key], 0))} of {format_amount(resource, limit)} "
            f"({source}) is free. Held by: {names}."
        )
    lacking = {label: max(count - spares[label], 0) for label, count in wanted.items()}
    if not offer.has_hosts_for(shape, lacking, zone):
        lines.append(_hostless(provider, shape.host))
    lines = lines or [f"{name} has room, which goes first to the leases ahead."]
    return lines + [f"On {name}, {alarm}." for alarm in provider.driver_alarms[:_NAMED]]


def _hostless(provider: Provider, host: str | None) -> str:
    fleet = provider.fleet
    if host:
        kept = "kept for an exclusive group" if fleet.is_exclusive(host) else None
        return f"Host {host} of {provider.name} is {fleet.why_closed(host) or kept or 'full'}."
    closed = [f"{name} is {why}" for name in fleet.hosts if (why := fleet.why_closed(name))]
    return (
        f"The hosts of {provider.name} have no room for it{f' ({listed(closed)})' * bool(closed)}."
    )
