"""Which hosts are alive, timed on our own clock."""

import math

from nodeyard.engine import nodes
from nodeyard.engine.calls import Inventory, SeenHost
from nodeyard.engine.hosts.fleet import Health, KnownHost
from nodeyard.engine.provider import Provider
from nodeyard.engine.state import State
from nodeyard.model.records import NodeState
from nodeyard.placement import problem
from nodeyard.sdk import Host
from nodeyard.text import listed
from nodeyard.units import format_duration


def take_in(state: State, provider: Provider, inventory: Inventory, started: float) -> None:
    """Take in the hosts of a listing that began at `started`."""
    fleet = provider.fleet
    before = {name: known.seen.reported for name, known in fleet.hosts.items() if known.listed}
    now = {seen.host.name: seen.reported for seen in inventory.hosts}
    relabelled = inventory.labels != fleet.inventory.labels
    fleet.inventory = inventory
    if now != before or relabelled:
        stood = _standings(provider)
        for seen in inventory.hosts:
            _know(state, provider, seen)
        for name, known in fleet.hosts.items():
            known.listed = name in now
        fleet.changed()
        state.rejudge = True
        state.unkept.update(dict.fromkeys(state.stacks))
        if _standings(provider) != stood:
            state.doubt_rules(provider)
    judge(state, provider, started)


def miss(state: State, provider: Provider, name: str) -> None:
    """Begin to time a host that has a member, and that left the listing before we started."""
    seen = SeenHost(Host(id=name, name=name), problem.Host(name=name))
    _know(state, provider, seen).listed = False
    provider.fleet.changed()
    judge(state, provider)


def _know(state: State, provider: Provider, seen: SeenHost) -> KnownHost:
    hosts, name = provider.fleet.hosts, seen.host.name
    if name not in hosts:
        state.last_host += 1
        hosts[name] = KnownHost(seen, state.last_host, state.now)
    hosts[name].seen = seen
    return hosts[name]


def _standings(provider: Provider) -> list[object]:
    """Return all about the hosts that a rule can depend on."""
    fleet = provider.fleet
    return [
        (
            known.listed,
            host.zone,
            host.rack,
            host.attributes,
            bool(fleet.exclusive) and host.strangers,
        )
        for known in fleet.hosts.values()
        for host in [known.seen.host]
    ]


def hear(state: State, provider: Provider, known: KnownHost) -> None:
    known.heard = state.now
    if known.health is not Health.ALIVE:
        judge(state, provider)


def excuse_stall(state: State) -> None:
    """No heartbeat could arrive while this process stood still."""
    for provider in state.providers.values():
        for known in provider.fleet.hosts.values():
            if known.health is Health.ALIVE:
                known.heard = state.now
            elif known.health is Health.SUSPECT:
                known.suspect_since = state.now


def judge(state: State, provider: Provider, listed_at: float = -math.inf) -> None:
    """Move hosts between alive, suspect and dead. Only a listing can end in a death."""
    fleet, policy = provider.fleet, provider.fleet.policy
    changed, due = False, math.inf
    for name, known in fleet.hosts.items():
        silence = _silence(state, provider, known)
        if silence is None and policy.heartbeats:
            due = min(due, known.heard + policy.suspect_after)
        if silence is None and known.health is not Health.ALIVE:
            changed = True
            if known.health is Health.DEAD:  # others may have been placed without its members
                state.doubt_rules(provider)
            _set(state, provider, name, Health.ALIVE, "it answers again")
            _delete_again(state, provider, name)
        elif silence and known.health is Health.ALIVE:
            changed, known.suspect_since = True, state.now
            _set(state, provider, name, Health.SUSPECT, f"{silence}, so it gets nothing new")

    suspects = [name for name, known in fleet.hosts.items() if known.health is Health.SUSPECT]
    _mind_mass_silence(state, provider, suspects)
    for name in suspects:
        death = fleet.hosts[name].suspect_since + policy.dead_after
        if fleet.halted and name not in fleet.records:
            continue
        if death <= listed_at:
            changed, waited = True, format_duration(policy.dead_after)
            _set(state, provider, name, Health.DEAD, f"it has been suspect for {waited}")
        elif death > state.now:
            due = min(due, death)
        else:
            provider.polling.doubts, provider.polling.stirred = True, state.now
    if due < math.inf:
        state.after(max(due - state.now, 0.001), ("hosts", provider.name), judge, provider)
    if changed:
        reconsider(state, provider)
    _forget_the_removed(state, provider)


def reconsider(state: State, provider: Provider) -> None:
    """Draw the consequences of a change in which hosts may be used."""
    provider.fleet.changed()
    nodes.review_unused(state, provider)
    state.reallocate = True
    for stack in state.stacks.values():
        if stack.record.provider == provider.name:
            stack.plan_after = -math.inf
            state.unkept[stack.name] = None


def _silence(state: State, provider: Provider, known: KnownHost) -> str | None:
    policy = provider.fleet.policy
    if not known.listed:
        return "its provider no longer lists it"
    if not known.seen.reported.alive:
        return "its provider says that it is down"
    if policy.heartbeats and state.now >= known.heard + policy.suspect_after:
        return f"it sent no heartbeat for {format_duration(policy.suspect_after)}"
    return None


def _mind_mass_silence(state: State, provider: Provider, suspects: list[str]) -> None:
    """Many silent hosts are more likely a fault between them and us than so many deaths."""
    fleet = provider.fleet
    silent = [name for name in suspects if name not in fleet.records]
    serving = sum(
        known.health is not Health.DEAD and name not in fleet.records
        for name, known in fleet.hosts.items()
    )
    halted = len(silent) > max(1, serving * fleet.policy.max_silent)
    if fleet.halted and not halted:  # the rest may be about to come back too
        for name in silent:
            fleet.hosts[name].suspect_since = state.now
    fleet.halted = halted
    message = (
        f"{len(silent):,} of the {serving:,} hosts of {provider.name} are silent "
        f"({listed(silent)}), so none is taken for dead; `nodeyard host disable` those that are"
    )
    state.journal.alarm(
        "hosts-silent", provider.name, message if halted else None, provider=provider.name
    )


def _set(state: State, provider: Provider, name: str, health: Health, reason: str) -> None:
    provider.fleet.hosts[name].health = health
    note(state, provider, name, health, f"is {health}: {reason}")


def note(state: State, provider: Provider, name: str, what: str, message: str) -> None:
    state.journal.note(
        f"host.{what}", f"host {name} {message}", provider=provider.name, details={"host": name}
    )


def _delete_again(state: State, provider: Provider, name: str) -> None:
    """Cut short the back-off of the deletes that could not reach the host."""
    for key in provider.fleet.books.on(name):
        node = provider.nodes.get(key)
        is_going = node is not None and node.state is NodeState.DELETING
        if node and is_going and (removal := provider.removals.get(state.owner(node))):
            removal.tries, removal.not_before = 0, state.now
            provider.polling.stirred = state.now


def _forget_the_removed(state: State, provider: Provider) -> None:
    fleet = provider.fleet
    for name in [name for name, known in fleet.hosts.items() if not known.listed]:
        if fleet.hosts[name].health is Health.DEAD and not fleet.books.on(name):
            del fleet.hosts[name]
            fleet.changed()
