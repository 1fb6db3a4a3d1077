"""Where a stack's members are, and how they are doing."""

import enum
from collections.abc import Iterable

from nodeyard.engine import nodes
from nodeyard.engine.hosts.fleet import Health
from nodeyard.engine.provider import Provider
from nodeyard.engine.stacks.stack import Stack
from nodeyard.engine.state import State
from nodeyard.model.records import (
    Lease,
    LeaseState,
    Node,
    NodeState,
    Progress,
    StackRecord,
)
from nodeyard.placement.naming import counts_by_host, entry_of
from nodeyard.placement.outline import Companions, joined
from nodeyard.placement.problem import Level


class MemberState(enum.StrEnum):
    UNPLACED = "unplaced"
    LAUNCHING = "launching"
    READY = "ready"
    MOVING = "moving"
    FAILING = "failing"


class StackState(enum.StrEnum):
    READY = "ready"
    CHANGING = "changing"
    DEGRADED = "degraded"


def recover(state: State, records: Iterable[StackRecord]) -> None:
    for record in sorted(records, key=lambda record: record.serial):
        state.stacks[record.id] = Stack(record)
        if provider := state.providers.get(record.provider):
            provider.groups.update(group.id for group in record.groups.values())
    for lease in state.leases.values():
        if lease.site and lease.closed_at is None and (stack := state.stack_of(lease)):
            stack.leases.setdefault(lease.site.member, []).append(lease)


def stacks_on(state: State, provider: Provider) -> list[Stack]:
    return [stack for stack in state.stacks.values() if stack.record.provider == provider.name]


def node_of(state: State, lease: Lease | None) -> Node | None:
    return next(iter(state.nodes_of(lease)), None) if lease else None


def host_of(lease: Lease | None) -> str | None:
    return lease.site.booking.host if lease and lease.site and lease.site.booking else None


def target_of(state: State, stack: Stack, member: str) -> str | None:
    """Return the host that a member is moving to."""
    node = node_of(state, stack.lease_of(member))
    return node.move.booking.host if node and node.move else host_of(stack.successor_of(member))


def hosts_of(state: State, stack: Stack, member: str) -> list[str]:
    """Return a member's host; and then the next, if it is moving."""
    return list(filter(None, (host_of(stack.lease_of(member)), target_of(state, stack, member))))


def companions(stack: Stack, up_to: Level = Level.ZONE) -> Companions:
    """Return who is tied to whom at a level or below: by affinity, or by `each` and `fill`."""
    spec, levels = stack.record.spec, list(Level)
    bundles: dict[tuple[str | None, str | None], list[str]] = {}
    for member in stack.leases if counts_by_host(spec) else ():
        if host := host_of(stack.lease_of(member)):
            bundles.setdefault((entry_of(spec, member), host), []).append(member)
    ties = (tie for level, tie in stack.outline.ties if levels.index(level) <= levels.index(up_to))
    return joined([*bundles.values(), *ties])


def has_not_started(state: State, lease: Lease | None) -> bool:
    """Say whether nothing has been made for the member, so that it can go anywhere."""
    if lease is None or lease.state is not LeaseState.PENDING:
        return False
    node = node_of(state, lease)
    return node is None or node.progress is Progress.BOOKED


def is_off_the_map(state: State, provider: Provider, lease: Lease) -> bool:
    """Say whether a member runs on a host that the inventory lacks, as after a change of config."""
    node, host = node_of(state, lease), host_of(lease)
    known = provider.fleet.hosts.get(host or "")
    if node is None or host is None or not provider.quota_known or (known and known.listed):
        return False
    watch = state.watches[node.id]
    return provider.policy.has_hosts and watch.instance is not None and watch.faults < 2


def standing(state: State, stack: Stack, member: str) -> tuple[MemberState, str]:
    lease = stack.lease_of(member)
    if lease is None:
        return MemberState.UNPLACED, stack.setbacks.get(member, "it is being planned")
    node, provider = node_of(state, lease), state.providers.get(stack.record.provider)
    if target := target_of(state, stack, member):
        return MemberState.MOVING, f"it is moving to {target}"
    known = provider.fleet.hosts.get(host_of(lease) or "") if provider else None
    if provider and lease.state is LeaseState.ACTIVE and is_off_the_map(state, provider, lease):
        return MemberState.READY, "its provider does not list its host"
    if known and known.health is not Health.ALIVE:
        return MemberState.FAILING, f"its host is {known.health}"
    if node is None or lease.state is LeaseState.PENDING:
        return MemberState.LAUNCHING, node.reason if node else lease.reason
    if (watch := state.watches[node.id]).faults > 1:
        return MemberState.FAILING, node.reason if watch.broken_since else "it cannot be reached"
    if node.state is NodeState.HELD:
        return MemberState.READY, f"its node is held: {node.reason}"
    return MemberState.READY, stack.setbacks.get(member, "")


def condition(state: State, stack: Stack) -> StackState:
    found = {standing(state, stack, member)[0] for member in stack.record.members}
    if stack.troubles or MemberState.FAILING in found:
        return StackState.DEGRADED
    is_whole = found <= {MemberState.READY} and not stack.needs_plan
    return StackState.READY if is_whole else StackState.CHANGING


def note_exclusive(state: State, provider: Provider) -> None:
    """Keep other nodes out of the domains that exclusivity groups have."""
    fleet = provider.fleet
    exclusive = frozenset(
        (level, fleet.hosts[host].seen.host.domain(level))
        for stack in stacks_on(state, provider)
        for member, levels in stack.outline.exclusive.items()
        for host in hosts_of(state, stack, member)
        if host in fleet.hosts
        for level in levels
    )
    if exclusive != fleet.exclusive:
        fleet.exclusive, state.reallocate = exclusive, True
        fleet.changed()
        nodes.review_unused(state, provider)


def note(state: State, record: StackRecord, what: str, message: str) -> None:
    state.journal.note(
        f"stack.{what}",
        f"stack {record.id}: {message}",
        provider=record.provider,
        tenant=record.tenant,
        details={"stack": record.id},
    )
