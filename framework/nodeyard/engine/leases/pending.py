"""Advancing a pending lease: queue it, activate it or fail it."""

from collections import Counter
from dataclasses import replace
from itertools import groupby
from operator import attrgetter

from nodeyard.engine.leases import grants, leases
from nodeyard.engine.nodes import nodes, rechecks
from nodeyard.engine.scheduler import feasibility, tenant_limits
from nodeyard.engine.state import State
from nodeyard.engine.state.caller import ADMIN
from nodeyard.engine.state.lease_queue import whole_shape
from nodeyard.model.ids import serial_of
from nodeyard.model.records import Deadline, Lease, LeaseState, Node, NodeState
from nodeyard.model.usage_records import LeasePart, Served
from nodeyard.util.text import plural

_CONFIRM_SECONDS = 60.0


def review(state: State, lease: Lease) -> None:
    """Re-evaluate a lease after a change to its nodes, its token or the config."""
    if not state.serves(lease):
        return
    if refusal := state.dirty.take_failure(lease.id):
        leases.close(state, lease, LeaseState.FAILED, refusal)
    if lease.state is not LeaseState.PENDING:
        return
    own = state.nodes_of(lease)
    if cause := _why_token_is_invalid(state, lease.created_by) or _why_replan(state, lease, own):
        leases.close(state, lease, LeaseState.FAILED, cause)
        return
    state.book_host(lease, needed=not own)
    if cause := why_tenant_may_not_have(state, lease):
        _reject(state, lease, cause)
    elif missing := Counter(lease.request.nodes) - Counter(node.label for node in own):
        _enqueue(state, lease, own, missing)
    elif not all(_is_confirmed_ready(state, node) for node in own):
        leases.set_reason(state, lease, "waiting for its nodes to launch")
        for node in own:
            unconfirmed = node.state is NodeState.READY and not _is_confirmed_ready(state, node)
            if unconfirmed and state.timers.when(nodes.deadline(node)) is None:
                state.after(_CONFIRM_SECONDS, nodes.deadline(node), _drop_unconfirmed, node)
    elif unchecked := rechecks.needed_for(state, own):
        leases.set_reason(state, lease, "checking that its nodes still answer")
        for node in unchecked:
            rechecks.request(state, node)
    elif unassigned := [node for node in own if grants.is_needed(state, lease, node)]:
        doing = "installing its SSH keys" if lease.request.ssh_keys else "assigning its nodes"
        leases.set_reason(state, lease, doing)
        for node in unassigned:
            grants.request(state, node)
    else:
        _activate(state, lease, own)


def why_tenant_may_not_have(state: State, lease: Lease) -> str | None:
    """Say which of its tenant's rules a waiting lease breaks, since the config has changed."""
    if state.tenant_was_removed(lease):
        return f"tenant {lease.tenant} is no longer in the config"
    allowed = state.policy.tenant(lease.tenant).labels
    for label in lease.request.nodes if lease.restricted and allowed is not None else ():
        if label not in (allowed or ()):
            return f"tenant {lease.tenant} may no longer have the label {label}"
    return None


def recheck_feasibility(state: State) -> None:
    """Review the queued leases that newly read quota or hosts may have made infeasible."""
    for line in state.queue.lines():
        shape = line[0].shape
        if shape.started_on or shape.given_up or feasibility.why_never(state, shape):
            state.dirty.mark_leases(waiter.lease.id for waiter in line)


def _why_token_is_invalid(state: State, name: str | None) -> str | None:
    """Say why the token that requested a lease is no longer valid, or return None."""
    if name in (None, ADMIN.name):
        return None
    token = state.tokens_by_name.get(name)
    if token is None:
        return f"its token {name} was revoked"
    if token.expires_at is not None and token.expires_at <= state.journal.wall:
        return f"its token {name} has expired"
    return f"its token {name} is disabled" if token.disabled else None


def _activate(state: State, lease: Lease, own: list[Node]) -> None:
    role = f", as {lease.site.member} of stack {lease.site.stack}" if lease.site else ""
    for node in own:
        nodes.move(state, node, NodeState.IN_USE, f"handed to lease {lease.id}{role}")
    lease.served = served = _how_served(state, lease, own)
    leases.move(
        state,
        lease,
        LeaseState.ACTIVE,
        f"it has {plural(len(own), 'node')}{role}",
        label=own[0].label if len(lease.request.nodes) == 1 else None,
        details={"seconds": served.wait, "start": "warm" if served.is_warm else "cold"},
    )
    state.hooks.lease_served(state, lease)
    leases.expire_in(state, lease, lease.ttl)
    if not lease.kind.is_managed and (longest := state.policy.tenant(lease.tenant).longest_lease):
        end = Deadline(duration=longest, expires_at=state.journal.wall + longest)
        leases.end_in(state, lease, end, longest)


def _how_served(state: State, lease: Lease, own: list[Node]) -> Served:
    """A start is warm if all of the nodes were ready when the lease was asked for."""
    asked, parts = lease.created_at, []
    by_source = attrgetter("label", "provider")
    for (label, provider), group in groupby(sorted(own, key=by_source), by_source):
        same = list(group)
        boots = (max((node.ready_at or 0.0) - node.created_at, 0.0) for node in same)
        part = LeasePart(
            label=label,
            count=len(same),
            provider=provider,
            cost=same[0].cost,
            price=same[0].price,
            launched_at=round(same[0].created_at, 3),
            boot_time=round(sum(boots) / len(same), 3),
        )
        parts.append(part)
    return Served(
        wait=round(max(state.journal.wall - asked, 0.0), 3),
        is_warm=all(node.created_at < asked >= (node.ready_at or 0.0) for node in own),
        parts=tuple(parts),
    )


def _why_replan(state: State, lease: Lease, own: list[Node]) -> str | None:
    """Say why a stack member needs a new placement before another node is launched for it."""
    site = lease.site
    if own or not (site and site.booking and site.provider in state.providers):
        return None
    if site.displaced:
        return f"its launch failed on host {site.booking.host}, which was not the planned host"
    labels = state.providers[site.provider].policy.labels
    recipes = {labels[label].recipe for label in lease.request.nodes if label in labels}
    changed = site.recipe and recipes - {site.recipe}
    return "its label has changed since its host was chosen" if changed else None


def _is_confirmed_ready(state: State, node: Node) -> bool:
    status, provider = state.statuses[node.id], state.providers[node.provider]
    unconfirmed = status.misses or status.faults or not status.instance
    usable = not (unconfirmed or provider.record.suspended or state.starting)
    return node.state is NodeState.READY and usable and not _is_leaving(state, node)


def _is_leaving(state: State, node: Node) -> bool:
    """Say whether the node has a notice, and so is about to be replaced."""
    lease = state.open_lease(node) if node.notice else None
    return lease is not None and not lease.kind.works_before_ready


def _drop_unconfirmed(state: State, node: Node) -> None:
    """Take a ready node from its pending lease if no listing has confirmed it in time."""
    status, reason = state.statuses[node.id], "its provider did not list it as healthy in time"
    if (lease := state.open_lease(node)) and lease.kind.works_before_ready:
        # A worker may be running jobs, so only its cluster may let it go. This restarts the wait.
        state.dirty.mark_leases([lease.id])
    elif status.misses or status.faults:
        nodes.delete(state, node, reason)
    elif not _is_confirmed_ready(state, node):
        nodes.detach(state, node, reason)


def _enqueue(state: State, lease: Lease, own: list[Node], missing: dict[str, int]) -> None:
    given_up = state.excluded_for(lease)
    whole = whole_shape(lease.request, given_up, tenant_limits.limited(state, lease.tenant))
    if cause := feasibility.why_never(state, whole):
        if any(state.providers[name].in_service for name in given_up & lease.failures.keys()):
            attempts = plural(sum(lease.failures.values()), "attempt")
            reason = f"its launches failed after {attempts}, the last on {lease.last_failure}"
            leases.close(state, lease, LeaseState.FAILED, reason)
        else:
            _reject(state, lease, f"it can never be served: {cause}", cause)
        return
    started_on = frozenset(node.provider for node in own)
    wanted = tuple(sorted(missing.items()))
    zones = tuple(sorted({(node.provider, node.zone) for node in own if node.zone}))
    shape = replace(
        whole,
        wanted=wanted,
        started_on=started_on,
        zones=zones,
        checks_image=lease.kind.tests_image,
        has_site=bool(lease.site),
    )
    state.queue.put(lease, shape)
    state.dirty.mark_allocation()
    leases.set_reason(state, lease, leases.QUEUED)


def _reject(state: State, lease: Lease, failure: str, cause: str | None = None) -> None:
    """Fail an infeasible lease, or keep it queued while a recent config change may be undone."""
    if state.config_grace is None or serial_of(lease.id) > state.config_grace:
        leases.close(state, lease, LeaseState.FAILED, failure)
        return
    for node in state.nodes_of(lease):
        nodes.detach(state, node, f"the config cannot serve lease {lease.id}")
    # With every provider ruled out, it keeps its place in the queue and reserves nothing.
    state.queue.put(lease, whole_shape(lease.request, frozenset(state.providers), None))
    state.dirty.mark_allocation()
    leases.set_reason(state, lease, f"waiting for the config to be fixed: {cause or failure}")
