"""What stacks do when the core reports a change to a lease, a node or a host."""

import math
from dataclasses import replace

from nodeyard.engine.stacks import members
from nodeyard.engine.state import State
from nodeyard.engine.state.errors import Refused
from nodeyard.engine.state.hooks import HostChange
from nodeyard.engine.state.provider import Provider
from nodeyard.engine.state.stacks import Stack
from nodeyard.model.records import Lease, LeaseState, Node
from nodeyard.util.text import listed


def mark_all(state: State) -> None:
    state.dirty.mark_stacks(state.stacks)


def count_on(state: State, provider: Provider) -> dict[str, int]:
    return {"stack": len(members.stacks_on(state, provider))}


def lease_changed(state: State, lease: Lease) -> None:
    if (stack := state.stack_of(lease)) and not _is_routine(state, stack, lease):
        state.dirty.mark_stacks([stack.name])


def _is_routine(state: State, stack: Stack, lease: Lease) -> bool:
    """Say whether a member has simply come up, and others are still to follow.

    A review looks at every member, so one for each member would take quadratic time.
    """
    assert lease.site
    member, provider = lease.site.member, state.providers.get(lease.site.provider)
    if lease.state is not LeaseState.ACTIVE or stack.waiting_since.pop(lease.id, None) is None:
        return False
    is_plain = len(stack.leases.get(member, ())) == 1 and member not in stack.last_errors
    must_leave = provider is None or members.host_of(lease) in provider.hosts.records
    return bool(stack.waiting_since) and is_plain and not (must_leave or stack.needs_plan)


def node_displaced(state: State, node: Node) -> None:
    if (lease := state.open_lease(node)) and lease.site and (stack := state.stack_of(lease)):
        lease.site, stack.displaced = replace(lease.site, displaced=True), True


def move_ended(state: State, node: Node, failure: str | None) -> None:
    if (lease := state.open_lease(node)) and lease.site and (stack := state.stack_of(lease)):
        members.recheck_rules(state, stack)
        if failure:
            stack.record_failure(state.now, lease.site.member, failure)


def hosts_changed(state: State, provider: Provider, change: HostChange) -> None:
    if change is HostChange.LISTED:
        mark_all(state)
        return
    for stack in members.stacks_on(state, provider):
        if change is HostChange.USABLE:
            stack.plan_after = -math.inf
            state.dirty.mark_stacks([stack.name])
        elif change is HostChange.TOPOLOGY or stack.outline.exclusive:
            members.recheck_rules(state, stack)


def evacuating(state: State, provider: Provider, host: str, may_replace: bool) -> None:
    leaving = [
        (stack, member)
        for stack in members.stacks_on(state, provider)
        for member in stack.leases
        if members.host_of(stack.lease_of(member)) == host
    ]
    running = [
        f"{stack.name}/{member}"
        for stack, member in leaving
        if not members.has_not_started(state, stack.lease_of(member))
    ]
    if running and not may_replace and (provider.cannot_migrate or not provider.policy.migrates):
        raise Refused(
            "wrong-state",
            f"{provider.name} cannot move a running instance; with --replace, "
            f"{listed(running)} get new nodes, and their disks are lost",
        )
    for stack, member in leaving:
        # Clear old failures, so that only those of this evacuation are reported.
        stack.last_errors.pop(member, None)
        stack.stuck.pop(member, None)
        stack.failures = 0
