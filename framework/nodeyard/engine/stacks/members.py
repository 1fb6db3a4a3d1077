"""Looks up the node, host and state of a stack's members."""

import enum

from nodeyard.engine.nodes import nodes
from nodeyard.engine.state import State
from nodeyard.engine.state.hosts import Health
from nodeyard.engine.state.provider import Provider
from nodeyard.engine.state.stacks import Stack
from nodeyard.model.records import Lease, LeaseState, Node, NodeState, Progress, StackRecord
from nodeyard.placement.outline import Companions, joined
from nodeyard.placement.problem import Level
from nodeyard.placement.stack import counts_by_host, entry_of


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


def recheck_rules(state: State, stack: Stack) -> None:
    """Queue a check of the stack's rules against its members' current hosts."""
    stack.displaced = True
    state.dirty.mark_stacks([stack.name])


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
    """Return a member's host, followed by its target host if it is moving."""
    return list(filter(None, (host_of(stack.lease_of(member)), target_of(state, stack, member))))


def companions(stack: Stack, up_to: Level = Level.ZONE) -> Companions:
    """Map each member to those it must stay with, by affinity up to a level, `each` or `fill`."""
    spec, levels = stack.record.spec, list(Level)
    bundles: dict[tuple[str | None, str | None], list[str]] = {}
    for member in stack.leases if counts_by_host(spec) else ():
        if host := host_of(stack.lease_of(member)):
            bundles.setdefault((entry_of(spec, member), host), []).append(member)
    ties = (tie for level, tie in stack.outline.ties if levels.index(level) <= levels.index(up_to))
    return joined([*bundles.values(), *ties])


def has_not_started(state: State, lease: Lease | None) -> bool:
    """Say whether the member's launch has not begun, so that its host can still be changed."""
    if lease is None or lease.state is not LeaseState.PENDING:
        return False
    node = node_of(state, lease)
    return node is None or node.progress is Progress.BOOKED


def is_on_unlisted_host(state: State, provider: Provider, lease: Lease) -> bool:
    """Say whether a member runs on a host that the inventory lacks, as after a change of config."""
    node, host = node_of(state, lease), host_of(lease)
    known = provider.hosts.by_name.get(host or "")
    if node is None or host is None or not provider.quota_known or (known and known.listed):
        return False
    status = state.statuses[node.id]
    return provider.policy.has_hosts and status.instance is not None and status.faults < 2


def standing(state: State, stack: Stack, member: str) -> tuple[MemberState, str]:
    """Return a member's state and the reason. A ready member has a reason only as a warning."""
    lease = stack.lease_of(member)
    if lease is None:
        return MemberState.UNPLACED, stack.last_errors.get(member, "it is being planned")
    node, provider = node_of(state, lease), state.providers.get(stack.record.provider)
    if target := target_of(state, stack, member):
        return MemberState.MOVING, f"it is moving to {target}"
    known = provider.hosts.by_name.get(host_of(lease) or "") if provider else None
    if (
        provider
        and lease.state is LeaseState.ACTIVE
        and is_on_unlisted_host(state, provider, lease)
    ):
        return MemberState.READY, "its provider does not list its host"
    if known and known.health is not Health.ALIVE:
        return MemberState.FAILING, f"its host is {known.health}"
    if node is None or lease.state is LeaseState.PENDING:
        return MemberState.LAUNCHING, node.reason if node else lease.reason
    if (status := state.statuses[node.id]).faults > 1:
        has_cause = status.broken_since or node.is_stopped
        return MemberState.FAILING, node.reason if has_cause else "it cannot be reached"
    held = f"its node is held: {node.reason}" if node.state is NodeState.HELD else None
    return MemberState.READY, "; ".join(filter(None, (held, stack.last_errors.get(member))))


def condition(state: State, stack: Stack) -> StackState:
    found = {standing(state, stack, member)[0] for member in stack.record.members}
    if stack.troubles or MemberState.FAILING in found:
        return StackState.DEGRADED
    is_complete = found <= {MemberState.READY} and not stack.needs_plan
    return StackState.READY if is_complete else StackState.CHANGING


def update_exclusive_domains(state: State, provider: Provider) -> None:
    """Record the hosts, racks and zones that exclusivity groups use, to keep other nodes out."""
    hosts = provider.hosts
    exclusive = frozenset(
        (level, hosts.by_name[host].seen.host.domain(level))
        for stack in stacks_on(state, provider)
        for member, levels in stack.outline.exclusive.items()
        for host in hosts_of(state, stack, member)
        if host in hosts.by_name
        for level in levels
    )
    if exclusive != hosts.exclusive:
        hosts.exclusive = exclusive
        state.dirty.mark_allocation()
        hosts.changed()
        nodes.review_unused(state, provider)


def note(state: State, record: StackRecord, event: str, message: str) -> None:
    state.journal.note(
        f"stack.{event}",
        f"stack {record.id}: {message}",
        provider=record.provider,
        tenant=record.tenant,
        details={"stack": record.id},
    )
