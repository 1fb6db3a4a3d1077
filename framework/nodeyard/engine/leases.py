"""A lease's life: pending, active, ended, and forgotten a day later."""

import sys
from dataclasses import replace

from nodeyard import limits
from nodeyard.engine import allowances, feasibility, launching, nodes
from nodeyard.engine.errors import Refused
from nodeyard.engine.queue import whole_shape
from nodeyard.engine.state import State
from nodeyard.engine.timers import Slot
from nodeyard.model.records import Deadline, Keys, Lease, LeaseState, Node, NodeState, Request, Site
from nodeyard.text import lease_outcome, listed, plural, quote
from nodeyard.units import format_duration

KEPT_SECONDS = 86_400.0
_LEAST_GRACE, _MOST_GRACE = 10.0, 300.0
_DOUBT_SECONDS = 60.0
_QUEUED = "waiting for room"


def deadline(lease: Lease) -> Slot:
    return ("deadline", lease.id)


def end_slot(lease: Lease) -> Slot:
    return ("end", lease.id)


def create(
    state: State,
    tenant: str,
    request: Request,
    key: str | None,
    *,
    ends_with_server: bool = False,
    lasting: bool = False,
    site: Site | None = None,
    restricted: bool = False,
) -> Lease:
    if key is not None and (earlier := state.keys.get((tenant, key))):
        if earlier.request != request:
            message = f"the key {quote(key)} was used for lease {earlier.id}, with another request"
            raise Refused("key-conflict", message)
        return earlier
    closed = state.for_admins_only() if restricted else frozenset()
    shape = whole_shape(request, closed, allowances.limited(state, tenant))
    if cause := feasibility.why_never(state, shape):
        raise Refused("unservable", f"this lease can never be served: {cause}")
    for label in request.nodes if not state.policy.lasting else ():
        makers = (each for each in state.providers.values() if label in each.policy.labels)
        if all(provider.lacks_image(label) for provider in makers):
            cause = f"the image of {label} has no version, and only `nodeyard serve` can add one"
            raise Refused("unservable", f"this lease can never be served: {cause}")
    if state.lease_counts[LeaseState.PENDING] >= limits.PENDING_LEASES:
        raise Refused("queue-full", f"the limit of {limits.PENDING_LEASES:,} pending leases is met")
    if restricted and state.pending[tenant] >= limits.PENDING_OF_TENANT:
        most = f"{limits.PENDING_OF_TENANT:,}"
        raise Refused("queue-full", f"the limit of {most} pending leases of one tenant is met")
    lease = Lease(
        id=state.issue_id("l"),
        tenant=tenant,
        request=request,
        key=key,
        state=LeaseState.PENDING,
        reason=_QUEUED,
        ttl=request.ttl or state.policy.ttl,
        queue_timeout=request.queue_timeout or state.policy.queue_timeout,
        created_at=state.journal.wall,
        ends_with_server=ends_with_server,
        lasting=lasting,
        site=site,
        created_by=None if lasting else state.journal.actor,
        restricted=restricted,
    )
    index(state, lease)
    state.journal.save(lease)
    wanted = listed(f"{count} {label}" for label, count in request.nodes.items())
    _note(state, lease, "pending", f"asked for {wanted}")
    state.after(lease.queue_timeout, deadline(lease), time_out, lease)
    return lease


def index(state: State, lease: Lease) -> None:
    state.leases[lease.id] = lease
    state.lease_counts[lease.state] += 1
    if lease.state is LeaseState.PENDING:
        state.pending[lease.tenant] += 1
    if lease.key is not None:
        state.keys[lease.tenant, lease.key] = lease
    if lease.closed_at is None:
        state.spared.update(lease.lost_nodes)
        state.unreviewed[lease.id] = None
        state.keep_room(lease, needed=lease.state is LeaseState.PENDING)


def renew(state: State, lease_id: str, ttl: float | None = None) -> Lease:
    """Start the lease's time afresh. A pending lease's time has not begun."""
    lease = state.find_lease(lease_id)
    if lease.state not in (LeaseState.PENDING, LeaseState.ACTIVE):
        raise Refused("lease-ended", lease_outcome(lease.id, lease.state, lease.reason))
    lease.ttl = ttl or lease.ttl
    state.journal.save(lease)
    if lease.state is LeaseState.ACTIVE:
        expire_in(state, lease, lease.ttl)
    return lease


def release(state: State, lease_id: str, by: str = "its holder") -> Lease:
    lease = state.find_lease(lease_id)
    pending = lease.state is LeaseState.PENDING
    close(state, lease, LeaseState.RELEASED, "cancelled" if pending else f"released by {by}")
    return lease


def expire_in(state: State, lease: Lease, seconds: float) -> None:
    if lease.lasting:
        state.timers.cancel(deadline(lease))
        return
    # A start gives most leases the time that they had, and need not write them all again.
    if abs(state.journal.wall + seconds - (lease.expires_at or 0)) > 1e-4:
        lease.expires_at = state.journal.wall + seconds
        state.journal.save(lease)
    state.after(seconds, deadline(lease), _expire, lease)


def _expire(state: State, lease: Lease) -> None:
    reason = f"it was not renewed within its ttl of {format_duration(lease.ttl)}"
    close(state, lease, LeaseState.EXPIRED, reason)


def end_in(state: State, lease: Lease, end: Deadline, seconds: float) -> None:
    """End the lease then, however it is renewed."""
    lease.end = end
    reason = f"it lasted for its tenant's longest lease of {format_duration(end.duration)}"
    state.after(seconds, end_slot(lease), close, lease, LeaseState.EXPIRED, reason)


def grace(period: float) -> float:
    """Return the time that a client gets to come back after we were away."""
    return min(max(period, _LEAST_GRACE), _MOST_GRACE)


def excuse_stall(state: State) -> None:
    """Give holders time to renew, since they could not while this process stood still."""
    for lease in state.leases.values():
        if lease.closed_at is None and lease.state is not LeaseState.PENDING:
            due = state.timers.when(deadline(lease))
            if due is not None and due < state.now + grace(lease.ttl):
                expire_in(state, lease, grace(lease.ttl))


def time_out(state: State, lease: Lease) -> None:
    waited = format_duration(lease.queue_timeout)
    reason = f"it was not served within its queue time-out of {waited}, {lease.reason}"
    if waiter := state.queue.waiters.get(lease.id):
        # Others of its shape learn what they are short of only at the front of their line.
        short = waiter.short or state.queue.lines[waiter.shape][0].short
        if lacks := sorted({f"{resource} on {name}" for name, (_, resource) in short}):
            reason += f" (short of {listed(lacks)})"
    for provider in state.providers.values():
        made = (label for label in lease.request.nodes if label in provider.policy.labels)
        if bar := next(filter(None, map(provider.bar, made)), None):
            reason += f"; {provider.name} cannot launch: {bar}"
    if lease.last_failure:
        reason += f"; the last launch failed on {lease.last_failure}"
    close(state, lease, LeaseState.FAILED, reason)


def lose_node(state: State, node: Node, cause: str) -> None:
    """Fail the lease that has this node. It keeps its nodes until release or expiry."""
    lease = state.open_lease(node)
    # One that is deleting may be a failed launch, which still names the lease that it was for.
    if lease and lease.state is LeaseState.ACTIVE and node.state is not NodeState.DELETING:
        _move(state, lease, LeaseState.FAILED, f"node {node.id} was lost: {cause}")


def close(state: State, lease: Lease, outcome: LeaseState, reason: str) -> None:
    """End the lease and let go of its nodes. Repeating it changes nothing."""
    if lease.closed_at is not None:
        return
    was_pending = lease.state is LeaseState.PENDING
    lease.closed_at = state.journal.wall
    if lease.state is LeaseState.FAILED:
        state.journal.save(lease)
        _note(state, lease, "closed", reason)
    else:
        _move(state, lease, outcome, reason)
    state.timers.cancel(end_slot(lease))
    state.spared.difference_update(lease.lost_nodes)
    state.keep_room(lease, needed=False)
    state.mind_stack(lease)
    if state.queue.remove(lease):
        state.reallocate = True
    for node in state.nodes_of(lease):
        if was_pending:
            nodes.detach(state, node, f"lease {lease.id} ended before it was active")
        elif node.state is not NodeState.HELD:
            nodes.delete(state, node, f"lease {lease.id} is {outcome}")
    state.after(KEPT_SECONDS, deadline(lease), forget, lease)


def forget(state: State, lease: Lease) -> None:
    del state.leases[lease.id]
    state.lease_counts[lease.state] -= 1
    if lease.key is not None:
        state.keys.pop((lease.tenant, lease.key), None)
    state.journal.drop(lease)


def review(state: State, lease: Lease) -> None:
    """Move a pending lease on, after a change to its nodes."""
    if refusal := state.refused.pop(lease.id, None):
        close(state, lease, LeaseState.FAILED, refusal)
    if lease.state is not LeaseState.PENDING:
        return
    own = state.nodes_of(lease)
    if not own and (cause := _why_plan_anew(state, lease)):
        close(state, lease, LeaseState.FAILED, cause)
        return
    state.keep_room(lease, needed=not own)
    if missing := _missing(lease, own):
        _enqueue(state, lease, own, missing)
    elif not all(_is_sound(state, node) for node in own):
        _set_reason(state, lease, "waiting for its nodes to launch")
        for node in own:
            doubted = node.state is NodeState.READY and not _is_sound(state, node)
            if doubted and state.timers.when(nodes.deadline(node)) is None:
                state.after(_DOUBT_SECONDS, nodes.deadline(node), _give_up_on, node)
    elif lease.request.ssh_keys and any(node.keys is not Keys.INSTALLED for node in own):
        _set_reason(state, lease, "installing its SSH keys")
        for node in own:
            if node.keys is not Keys.INSTALLED:
                launching.grant(state, node)
    else:
        role = f", as {lease.site.member} of stack {lease.site.stack}" if lease.site else ""
        for node in own:
            nodes.move(state, node, NodeState.IN_USE, f"handed to lease {lease.id}{role}")
        _move(state, lease, LeaseState.ACTIVE, f"it has {plural(len(own), 'node')}{role}")
        expire_in(state, lease, lease.ttl)
        if not lease.lasting and (longest := state.policy.tenant(lease.tenant).longest_lease):
            end = Deadline(duration=longest, expires_at=state.journal.wall + longest)
            end_in(state, lease, end, longest)


def fail_the_hopeless(state: State) -> None:
    """Fail the waiting leases that a new config, or a first look at the quota, rules out."""
    for line in list(state.queue.lines.values()):
        if line[0].shape.started_on or line[0].shape.given_up:
            state.unreviewed.update({waiter.lease.id: None for waiter in line})
        elif cause := feasibility.why_never(state, line[0].shape):
            for waiter in line[::-1]:
                close(state, waiter.lease, LeaseState.FAILED, f"it can never be served: {cause}")


def _missing(lease: Lease, own: list[Node]) -> dict[str, int]:
    counts = dict(lease.request.nodes)
    for node in own:
        counts[node.label] -= 1
    return {label: count for label, count in counts.items() if count > 0}


def _why_plan_anew(state: State, lease: Lease) -> str | None:
    """Say why a member's booking is no good for another node."""
    site = lease.site
    if not (site and site.booking and site.provider in state.providers):
        return None
    if site.displaced:
        return f"its launch failed on host {site.booking.host}, where it was not planned"
    made = state.providers[site.provider].policy.labels
    recipes = {made[label].recipe for label in lease.request.nodes if label in made}
    changed = site.recipe and recipes - {site.recipe}
    return "its label has changed since its host was chosen" if changed else None


def _is_sound(state: State, node: Node) -> bool:
    watch, provider = state.watches[node.id], state.providers[node.provider]
    doubted = watch.misses or watch.faults or not watch.instance
    usable = not (doubted or provider.record.suspended or state.starting)
    return node.state is NodeState.READY and usable


def _give_up_on(state: State, node: Node) -> None:
    """Free a pending lease from a ready node that no listing has vouched for in a while."""
    watch, reason = state.watches[node.id], "its provider could not confirm it in time"
    if watch.misses or watch.faults:
        nodes.delete(state, node, reason)
    elif not _is_sound(state, node):
        nodes.detach(state, node, reason)


def _enqueue(state: State, lease: Lease, own: list[Node], missing: dict[str, int]) -> None:
    if lease.restricted and state.policy.leaves_out(lease.tenant):
        close(state, lease, LeaseState.FAILED, f"tenant {lease.tenant} is no longer in the config")
        return
    given_up = state.given_up_by(lease)
    whole = whole_shape(lease.request, given_up, allowances.limited(state, lease.tenant))
    if cause := feasibility.why_never(state, whole):
        if given_up and lease.failures:
            attempts = plural(sum(lease.failures.values()), "attempt")
            reason = f"its launches failed after {attempts}, the last on {lease.last_failure}"
        else:
            reason = f"it can never be served: {cause}"
        close(state, lease, LeaseState.FAILED, reason)
        return
    started_on = frozenset(node.provider for node in own)
    wanted = tuple(sorted(missing.items()))
    zones = tuple(sorted({(node.provider, node.zone) for node in own if node.zone}))
    shape = replace(
        whole,
        wanted=wanted,
        started_on=started_on,
        zones=zones,
        checks_image=bool(lease.checks),
        has_site=bool(lease.site),
    )
    state.queue.put(lease, shape)
    state.reallocate = True
    _set_reason(state, lease, _QUEUED)


def _set_reason(state: State, lease: Lease, reason: str) -> None:
    if lease.reason != reason:
        lease.reason = reason
        state.journal.save(lease)


def _move(state: State, lease: Lease, target: LeaseState, reason: str) -> None:
    state.lease_counts[lease.state] -= 1
    state.lease_counts[target] += 1
    if lease.state is LeaseState.PENDING:
        state.pending[lease.tenant] -= 1
    state.queue.shortages.pop(lease.id, None)
    lease.state, lease.reason = target, sys.intern(reason)
    state.review_images |= bool(lease.checks)
    state.mind_stack(lease)
    state.journal.save(lease)
    _note(state, lease, target, reason)


def _note(state: State, lease: Lease, what: str, message: str) -> None:
    state.journal.note(f"lease.{what}", message, lease=lease.id, tenant=lease.tenant)
