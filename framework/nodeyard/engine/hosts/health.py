"""Tracking whether hosts are alive, suspect or dead, timed by the server's own clock."""

import math

from nodeyard.engine.nodes import nodes
from nodeyard.engine.state import State
from nodeyard.engine.state.calls import Inventory, SeenHost
from nodeyard.engine.state.hooks import HostChange
from nodeyard.engine.state.hosts import Health, KnownHost
from nodeyard.engine.state.provider import Provider
from nodeyard.model.records import NodeState
from nodeyard.placement import problem
from nodeyard.sdk import Host
from nodeyard.util.text import listed
from nodeyard.util.units import format_duration


def update(state: State, provider: Provider, inventory: Inventory, started: float) -> None:
    """Update the provider's hosts from a listing that began at `started`."""
    hosts = provider.hosts
    before = {name: known.seen.reported for name, known in hosts.by_name.items() if known.listed}
    now = {seen.host.name: seen.reported for seen in inventory.hosts}
    relabelled = inventory.labels != hosts.inventory.labels
    hosts.inventory = inventory
    if now != before or relabelled:
        topology = _topology(provider)
        for seen in inventory.hosts:
            _register(state, provider, seen)
        for name, known in hosts.by_name.items():
            known.listed = name in now
        hosts.changed()
        state.dirty.mark_feasibility()
        state.hooks.hosts_changed(state, provider, HostChange.LISTED)
        if _topology(provider) != topology:
            state.hooks.hosts_changed(state, provider, HostChange.TOPOLOGY)
    evaluate(state, provider, started)


def track_missing(state: State, provider: Provider, name: str) -> None:
    """Track a stack member's host that was already unlisted when the server started."""
    seen = SeenHost(Host(id=name, name=name), problem.Host(name=name))
    _register(state, provider, seen).listed = False
    provider.hosts.changed()
    evaluate(state, provider)


def _register(state: State, provider: Provider, seen: SeenHost) -> KnownHost:
    known_hosts, name = provider.hosts.by_name, seen.host.name
    if name not in known_hosts:
        state.last_host += 1
        known_hosts[name] = KnownHost(seen, state.last_host, state.now)
    known_hosts[name].seen = seen
    return known_hosts[name]


def _topology(provider: Provider) -> list[object]:
    """Return every property of the hosts that a placement rule can depend on."""
    properties: list[object] = []
    for known in provider.hosts.by_name.values():
        host = known.seen.host
        is_shared = bool(provider.hosts.exclusive) and host.strangers
        properties.append((known.listed, host.zone, host.rack, host.attributes, is_shared))
    return properties


def record_heartbeat(state: State, provider: Provider, known: KnownHost) -> None:
    known.heard = state.now
    if known.health is not Health.ALIVE:
        evaluate(state, provider)


def extend_after_stall(state: State) -> None:
    """Restart the hosts' timers, since no heartbeat could arrive while this process was stalled."""
    for provider in state.providers.values():
        for known in provider.hosts.by_name.values():
            if known.health is Health.ALIVE:
                known.heard = state.now
            elif known.health is Health.SUSPECT:
                known.suspect_since = state.now


def evaluate(state: State, provider: Provider, listed_at: float = -math.inf) -> None:
    """Move hosts between alive, suspect and dead. Only a fresh listing can mark a host dead."""
    hosts, policy = provider.hosts, provider.hosts.policy
    changed, due = False, math.inf
    for name, known in hosts.by_name.items():
        silence = _why_unresponsive(state, provider, known)
        if silence is None and policy.heartbeats:
            due = min(due, known.heard + policy.suspect_after)
        if silence is None and known.health is not Health.ALIVE:
            changed = True
            if known.health is Health.DEAD:  # placements since may have ignored its members
                state.hooks.hosts_changed(state, provider, HostChange.TOPOLOGY)
            _set_health(state, provider, name, Health.ALIVE, "it answers again")
            _retry_deletes(state, provider, name)
        elif silence and known.health is Health.ALIVE:
            changed, known.suspect_since = True, state.now
            _set_health(
                state,
                provider,
                name,
                Health.SUSPECT,
                f"{silence}, so no new nodes are placed on it",
            )

    suspects = [name for name, known in hosts.by_name.items() if known.health is Health.SUSPECT]
    _check_mass_outage(state, provider, suspects)
    for name in suspects:
        death = hosts.by_name[name].suspect_since + policy.dead_after
        if hosts.halted and name not in hosts.records:
            continue
        if death <= listed_at:
            changed, waited = True, format_duration(policy.dead_after)
            _set_health(state, provider, name, Health.DEAD, f"it has been suspect for {waited}")
        elif death > state.now:
            due = min(due, death)
        else:
            provider.polling.needs_recheck, provider.polling.last_activity = True, state.now
    if due < math.inf:
        state.after(max(due - state.now, 0.001), ("hosts", provider.name), evaluate, provider)
    if changed:
        usable_hosts_changed(state, provider)
    _drop_removed_hosts(state, provider)


def usable_hosts_changed(state: State, provider: Provider) -> None:
    """Review unused nodes, queued leases and stacks after the set of usable hosts changed."""
    provider.hosts.changed()
    nodes.review_unused(state, provider)
    state.dirty.mark_allocation()
    state.hooks.hosts_changed(state, provider, HostChange.USABLE)


def _why_unresponsive(state: State, provider: Provider, known: KnownHost) -> str | None:
    policy = provider.hosts.policy
    if not known.listed:
        return "its provider no longer lists it"
    if not known.seen.reported.alive:
        return "its provider says that it is down"
    if policy.heartbeats and state.now >= known.heard + policy.suspect_after:
        return f"it sent no heartbeat for {format_duration(policy.suspect_after)}"
    return None


def _check_mass_outage(state: State, provider: Provider, suspects: list[str]) -> None:
    """Mark no host dead while many are silent at once, since a network fault is more likely."""
    hosts = provider.hosts
    silent = [name for name in suspects if name not in hosts.records]
    serving = sum(
        known.health is not Health.DEAD and name not in hosts.records
        for name, known in hosts.by_name.items()
    )
    halted = len(silent) > max(1, serving * hosts.policy.max_silent)
    if hosts.halted and not halted:  # the rest may be about to come back too
        for name in silent:
            hosts.by_name[name].suspect_since = state.now
    hosts.halted = halted
    message = (
        f"{len(silent):,} of the {serving:,} hosts of {provider.name} are silent "
        f"({listed(silent)}), so none is marked dead; check the network, "
        "and run `nodeyard host disable` for each host that is really down"
    )
    state.journal.provider_alarm("hosts-silent", provider.name, message if halted else None)


def _set_health(state: State, provider: Provider, name: str, health: Health, reason: str) -> None:
    provider.hosts.by_name[name].health = health
    note(state, provider, name, health, f"is {health}: {reason}")


def note(state: State, provider: Provider, name: str, what: str, message: str) -> None:
    state.journal.note(
        f"host.{what}", f"host {name} {message}", provider=provider.name, details={"host": name}
    )


def _retry_deletes(state: State, provider: Provider, name: str) -> None:
    """Retry at once the deletes that failed while the host was unreachable."""
    for key in provider.hosts.ledger.on(name):
        node = provider.nodes.get(key)
        removal = provider.removals.get(state.owner(node)) if node else None
        if node and removal and node.state is NodeState.DELETING:
            removal.tries, removal.not_before = 0, state.now
            provider.polling.last_activity = state.now


def _drop_removed_hosts(state: State, provider: Provider) -> None:
    hosts = provider.hosts
    for name, known in list(hosts.by_name.items()):
        if not known.listed and known.health is Health.DEAD and not hosts.ledger.on(name):
            del hosts.by_name[name]
            hosts.changed()
