"""Explains the state of a lease or a node in plain words."""

from dataclasses import dataclass
from functools import partial

from nodeyard.engine.explain import queue_position, runner_pools
from nodeyard.engine.explain.holders import Holders
from nodeyard.engine.leases import leases
from nodeyard.engine.nodes import holds
from nodeyard.engine.scheduler import feasibility, tenant_limits
from nodeyard.engine.scheduler.offers import Horizon, Offer, groups
from nodeyard.engine.state import State
from nodeyard.engine.state.caller import Caller
from nodeyard.engine.state.errors import Refused
from nodeyard.engine.state.lease_queue import Waiter
from nodeyard.engine.state.provider import Provider
from nodeyard.engine.state.runners import RunnerPool
from nodeyard.engine.state.timers import CONFIG_GRACE
from nodeyard.model.records import Event, Lease, LeaseState, Node, NodeState
from nodeyard.sdk import shortfall
from nodeyard.util.text import listed, plural, quote
from nodeyard.util.units import format_amount, format_duration

_MAX_NAMED = 5
_MAX_EVENTS = 20
_WAITING_WILL_NOT_HELP = (
    "It would not fit even if the other leases ended, so later leases may go first."
)

_TEMPORARY_SERVER = (
    "This is a temporary server that `nodeyard run` started. Other people's leases keep their "
    "nodes, and cannot expire until `nodeyard serve` runs."
)


@dataclass(frozen=True, slots=True)
class Explanation:
    summary: str
    details: list[str]
    events: list[Event]


def explain(state: State, identifier: str, caller: Caller) -> Explanation:
    """Explain a lease or a node, without naming anything that the caller may not see."""
    for pool in runner_pools.visible(state, caller):
        if pool.name == identifier:
            return _explain_pool(state, pool, caller)
        named = (each.id for each in pool.runners.values() if each.name == identifier)
        identifier = next(named, identifier)
    history = list(state.journal.history.oldest_first(caller))
    # The name of a runner that has gone is still in its events.
    leases_of_name = (each.lease for each in history if each.details.get("runner") == identifier)
    identifier = next(leases_of_name, None) or identifier
    events = [event for event in history if identifier in (event.lease, event.node)][-_MAX_EVENTS:]
    if (lease := state.leases.get(identifier)) and caller.sees(lease.tenant):
        summary = f"Lease {lease.id} is {lease.state}: {lease.reason}."
        return Explanation(summary, lease_details(state, lease, Holders(state, caller)), events)
    if (node := state.nodes.get(identifier)) and caller.sees(node.tenant):
        summary = f"Node {node.id} on {node.provider} is {node.state}: {node.reason}."
        return Explanation(summary, _node_details(state, node), events)
    if events:
        return Explanation(f"Only the history of {identifier} is left.", [], events)
    raise Refused("not-found", f"there is no lease or node {quote(identifier)}")


def _explain_pool(state: State, pool: RunnerPool, caller: Caller) -> Explanation:
    details = list(runner_pools.details(state, pool))
    own = filter(None, map(state.leases.get, pool.runners))
    if lease := next((each for each in own if each.state is LeaseState.PENDING), None):
        details += lease_details(state, lease, Holders(state, caller))
    history = state.journal.history.oldest_first(caller)
    events = [event for event in history if event.details.get("pool") == pool.name]
    return Explanation(runner_pools.summary(state, pool), details, events[-_MAX_EVENTS:])


def _node_details(state: State, node: Node) -> list[str]:
    provider, details = state.providers[node.provider], []
    if lease := state.open_lease(node):
        details.append(f"It belongs to lease {lease.id}, which is {lease.state}.")
    if node.hold and node.hold.unconfirmed:
        details.append("Its hold comes from a backup, and does not end until it is confirmed.")
    elif node.hold:
        left = format_duration(holds.time_left(state, node))
        details.append(f"Its hold ends in {left}.")
    if (removal := provider.removals.get(state.owner(node))) and removal.error:
        details.append(f"The last delete failed: {removal.error}.")
    condition, reason = provider.condition()
    if reason:
        details.append(f"Its provider is {condition}: {reason}.")
    return details


def lease_details(state: State, lease: Lease, holders: Holders) -> list[str]:
    runner = state.runners.by_lease.get(lease.id)
    details = list(runner_pools.describe_runner(state, runner)) if runner else []
    if waiter := state.queue.waiters.get(lease.id):
        details += queue_position.describe(state, waiter, holders.caller)
        if shortages := _tenant_shortages(state, waiter, holders):
            details += shortages
        else:
            for provider in state.providers.values():
                details += _provider_obstacles(provider, waiter, holders)
        if _has_unserved_leases(state):
            details.append(_TEMPORARY_SERVER)
    unready = [node for node in state.nodes_of(lease) if node.state is NodeState.LAUNCHING]
    details += [
        f"Node {node.id} is launching on {node.provider}: {node.reason}."
        for node in unready[:_MAX_NAMED]
    ]
    stopped = [node.id for node in state.nodes_of(lease) if node.is_stopped]
    if len(unready) > _MAX_NAMED:
        details.append(f"In all, {len(unready):,} of its nodes are launching.")
    if stopped:
        details.append(f"These nodes are stopped, and stay with the lease: {listed(stopped)}.")
    if lease.state is LeaseState.PENDING and lease.last_failure:
        details.append(f"Its last failed launch was on {lease.last_failure}.")
    if lease.unconfirmed:
        details.append("It comes from a backup, and does not expire until it has been renewed.")
    return details + _deadlines(state, lease)


def _has_unserved_leases(state: State) -> bool:
    """Return whether this is a temporary server with leases that it cannot expire."""
    return not state.policy.permanent and any(
        lease.closed_at is None and not state.serves(lease) for lease in state.leases.values()
    )


def _deadlines(state: State, lease: Lease) -> list[str]:
    details = []
    due, waiter = state.timers.when(leases.deadline(lease)), state.queue.waiters.get(lease.id)
    grace_end = state.timers.when(CONFIG_GRACE)
    # A lease that no provider may serve stays queued only for the config's grace period.
    is_ruled_out = waiter and waiter.shape.given_up.issuperset(state.providers)
    if is_ruled_out and grace_end is not None and (due is None or grace_end < due):
        left = format_duration(grace_end - state.now)
        details.append(f"It fails in {left} unless the config is corrected first.")
    elif lease.closed_at is None and due is not None:
        left = format_duration(due - state.now)
        if lease.state is LeaseState.PENDING:
            details.append(f"It fails in {left} if it is still pending.")
        elif any(state.hooks.keeps_lease(state, lease)):
            details.append("A detached job keeps it from expiring, and releases it at its end.")
        elif lease.state is LeaseState.ACTIVE:
            details.append(f"It expires in {left} unless it is renewed.")
        else:
            details.append(f"Its remaining nodes are kept for {left}, unless it is renewed.")
    if (end := state.timers.when(leases.end_slot(lease))) is not None:
        left = format_duration(end - state.now)
        details.append(f"It ends in {left} even if renewed, at its tenant's `longest-lease` limit.")
    return details


def _tenant_shortages(state: State, waiter: Waiter, holders: Holders) -> list[str]:
    if (tenant := waiter.shape.tenant) is None:
        return []
    offers = [Offer(provider) for provider in state.providers.values() if provider.is_open]
    candidates = tenant_limits.feasible(list(groups(offers, waiter.shape)), waiter.shape)
    needs = [tenant_limits.cost(group, waiter.shape.wanted) for group in candidates]
    available, limits = tenant_limits.available(state, tenant), state.policy.tenant(tenant).limits
    eventual = tenant_limits.eventually_available(state, tenant)
    if not needs or not all(shortfall(need, available) for need in needs):
        return []
    return [
        f"Tenant {tenant} is short of {resource}: the lease needs "
        f"{format_amount(resource, needs[0][resource])}, and "
        f"{format_amount(resource, max(available[resource], 0))} of its limit of "
        f"{format_amount(resource, limits[resource])} is free. "
        f"Held by: {holders.in_tenant(tenant, resource)}."
        for resource in shortfall(needs[0], available)
    ] + [_WAITING_WILL_NOT_HELP] * all(shortfall(need, eventual) for need in needs)


def _provider_obstacles(provider: Provider, waiter: Waiter, holders: Holders) -> list[str]:
    shape, offer, name = waiter.shape, Offer(provider), provider.name
    wanted = {label: count for label, count in shape.wanted if offer.makes(label)}
    if not wanted:
        return []
    if shape.same_provider and len(wanted) < len(shape.wanted):
        others = listed(label for label, _ in shape.wanted if label not in wanted)
        return [f"{name} does not offer {others}."]
    if not offer.may_have(shape.host) or name in shape.given_up.difference(waiter.lease.failures):
        return []
    if name in shape.given_up:
        return [f"{name} has failed {plural(waiter.lease.failures[name], 'launch attempt')}."]
    if shape.same_provider and not shape.started_on <= {name}:
        return [f"{name} cannot be used, because its other nodes are on another provider."]

    reasons = (provider.block_reason(label, has_image=shape.checks_image) for label in wanted)
    lines = [f"{name} cannot launch: {reason}." for reason in reasons if reason][:1]
    if not provider.quota_known:
        return lines or [f"{name} has not reported its quota yet."]
    for label in wanted:
        still_open = provider.open_variants(label)
        if full := [str(each.name) for each in provider.variants(label) if each not in still_open]:
            lines.append(f"{name} has recently had no capacity for {label} as {listed(full)}.")
    zone = offer.zone_for(shape, Horizon.NOW)
    spares = {label: offer.spares_for(shape, label, zone, Horizon.NOW) for label in wanted}
    lacking = {label: max(count - spares[label], 0) for label, count in wanted.items()}
    need, available = offer.need(lacking), offer.available(Horizon.NOW)
    for key in shortfall(need, available):
        resource, limit = key[1], provider.ledger.ceiling[key]
        source = feasibility.limit_name(provider, key, limit)
        if source == "its quota":
            limit = provider.quota.limits[resource]
        names = holders.on_provider(provider, key, with_foreign=source == "its quota")
        show = partial(format_amount, resource)
        lines.append(
            f"{name} is short of {resource}: the lease needs {show(need[key])}, and "
            f"{show(max(available[key], 0))} of {show(limit)} ({source}) is free. Held by: {names}."
        )
    if shape.same_provider and shortfall(need, offer.available(Horizon.LATER)):
        lines.append(_WAITING_WILL_NOT_HELP)
    if not offer.has_hosts_for(shape, lacking, zone):
        lines.append(_why_no_host(provider, shape.host))
    lines = lines or [f"{name} has free capacity, but the leases ahead get it first."]
    return lines + [f"On {name}, {alarm}." for alarm in provider.driver_alarms[:_MAX_NAMED]]


def _why_no_host(provider: Provider, host: str | None) -> str:
    hosts = provider.hosts
    if host:
        kept = "kept for an exclusive group" if hosts.is_exclusive(host) else None
        return f"Host {host} of {provider.name} is {hosts.why_closed(host) or kept or 'full'}."
    closed = [f"{name} is {why}" for name in hosts.by_name if (why := hosts.why_closed(name))]
    causes = f" ({listed(closed)})" if closed else ""
    return f"The hosts of {provider.name} have too little free capacity for it{causes}."
