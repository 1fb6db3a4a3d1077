"""Comparing a provider's listing with the nodes that we have there."""

from nodeyard.engine import configuring, launching, leases, nodes, polling, removal, sweep, zones
from nodeyard.engine.calls import Inventory, Launch, Observation, Observe, Prepare, Remains
from nodeyard.engine.hosts import following, health
from nodeyard.engine.provider import Provider
from nodeyard.engine.state import State, Watch
from nodeyard.model.ids import serial_of
from nodeyard.model.records import Node, NodeState, Progress
from nodeyard.sdk import (
    DriverError,
    Instance,
    NoCapacity,
    Quota,
    QuotaExceeded,
    RateLimited,
    Rejected,
    Unsupported,
)
from nodeyard.sdk import State as InstanceState
from nodeyard.text import listed

_UNREACHABLE = "its host cannot be reached"
# After a start or a mass loss every node needs a look, and holders must be heard in between.
_SLICE, _REST_SECONDS = 200, 0.001


def finished(
    state: State, provider: Provider, call: Observe, result: Observation | DriverError
) -> None:
    poll = provider.polling
    if call.started < poll.started:
        return  # it hung, and a newer one has answered
    poll.ended = state.now
    poll.asked &= poll.asked_after >= call.number
    state.journal.batch.listed.add(provider.name)
    if isinstance(result, DriverError):
        _failed(state, provider, "listing its instances", result)
        return
    provider.misdirected = configuring.take_identity(state, provider, result)
    if provider.misdirected:
        _failed(state, provider, "listing its instances", DriverError(provider.misdirected))
        return
    first = not provider.listed
    poll.started, poll.took, poll.doubts = call.started, state.now - call.started, False
    if call.with_resources:
        poll.resources_listed = state.now
        _note_resources(state, provider, result.resources_error)
    _note_driver_alarms(state, provider, result.alarms)
    ids = _to_look_at(provider, call, result)
    # First, because a stray suspends the provider before anything is handed over or deleted.
    sweep.take_in(state, provider, result, ids)
    if isinstance(result.inventory, Inventory) and provider.policy.has_hosts:
        health.take_in(state, provider, result.inventory, call.started)
    later = [each for each in ids if _can_wait(provider, each)]
    poll.backlog = later if len(later) > _SLICE else []
    put_off = dict.fromkeys(poll.backlog)
    now = (each for each in ids if each not in put_off and each in provider.nodes)
    for node_id in sorted(now, key=serial_of):
        if node := provider.nodes.get(node_id):
            _compare(state, provider, node, call, result)
    provider.unsettled = put_off | {
        each: None
        for each in ids | provider.unsettled
        if each not in put_off and not _is_steady(state, provider, each)
    }
    if put_off:
        state.after(_REST_SECONDS, ("backlog", provider.name), _go_on, provider, call, result)
    if isinstance(result.quota, DriverError):
        _failed(state, provider, "reading its quota", result.quota)
    elif isinstance(result.inventory, DriverError):
        _failed(state, provider, "listing its hosts", result.inventory)
    else:
        poll.failures = 0
        _set_fault(state, provider, None)
        _take_quota(state, provider, call, result.quota)
    sweep.count(provider)
    zones.take_in(state, provider, result.zones)
    if first:
        nodes.review_unused(state, provider)
    state.reallocate = True


def _can_wait(provider: Provider, node_id: str) -> bool:
    """Say whether the sight of a node bears on nobody but its holder, and so on no host's books."""
    node = provider.nodes.get(node_id)
    if node is None or node.state is not NodeState.IN_USE:
        return False
    return not (provider.policy.has_hosts or node.booking or node.bespoke)


def _go_on(state: State, provider: Provider, call: Observe, seen: Observation) -> None:
    """Take in another slice of a listing. To those nodes, it is as if it had taken longer."""
    backlog = provider.polling.backlog
    for _ in range(min(len(backlog), _SLICE)):
        if node := provider.nodes.get(node_id := backlog.pop()):
            _compare(state, provider, node, call, seen)
            if _is_steady(state, provider, node_id):
                provider.unsettled.pop(node_id, None)
    if backlog:
        state.after(_REST_SECONDS, ("backlog", provider.name), _go_on, provider, call, seen)


def _to_look_at(provider: Provider, call: Observe, seen: Observation) -> dict[str, None]:
    """The worker has found what changed, so that a listing costs nothing for a steady node."""
    changed = seen.changed if call.previous is provider.seen else (*seen.ours, *provider.seen)
    provider.seen = seen.ours
    return provider.unsettled | dict.fromkeys(changed)


def _is_steady(state: State, provider: Provider, node_id: str) -> bool:
    """Say whether the same sight again would change nothing, until the node itself changes."""
    node, remains = provider.nodes.get(node_id), provider.seen.get(node_id)
    if node is None or not (node.progress.is_sent or node.state is NodeState.DELETING):
        return remains is None
    watch = state.watches[node_id]
    if node_id in provider.changing or node.move or watch.misses or watch.faults or watch.call:
        return False
    if remains is None or len(remains.instances) != 1 or remains.instances[0] is not watch.instance:
        return False
    booked = node.booking.host if node.booking else None
    return not provider.policy.has_hosts or remains.instances[0].host in (None, booked)


def _failed(state: State, provider: Provider, doing: str, error: DriverError) -> None:
    if isinstance(error, RateLimited):
        polling.go_quiet(state, provider, error)
        return
    provider.polling.failures += 1
    _set_fault(state, provider, f"{doing} failed: {error}")
    polling.stop_awaiting(state, provider)


def _set_fault(state: State, provider: Provider, fault: str | None) -> None:
    provider.fault = fault
    message = fault and f"provider {provider.name} is failing: {fault}"
    state.journal.alarm("provider-failing", provider.name, message, provider=provider.name)


def _note_resources(state: State, provider: Provider, error: DriverError | None) -> None:
    if isinstance(error, RateLimited):
        polling.go_quiet(state, provider, error)
        return
    message = f"side resources on {provider.name} cannot be listed: {error}" if error else None
    state.journal.alarm("resources-unlisted", provider.name, message, provider=provider.name)


def _note_driver_alarms(state: State, provider: Provider, alarms: tuple[str, ...]) -> None:
    if not set(alarms) <= set(provider.driver_alarms):
        state.journal.alarms.pop(("driver", provider.name), None)  # so that it is an event again
    provider.driver_alarms = alarms
    message = f"on provider {provider.name}, {'; '.join(alarms)}" if alarms else None
    state.journal.alarm("driver", provider.name, message, provider=provider.name)


def _take_quota(state: State, provider: Provider, call: Observe, quota: Quota) -> None:
    if provider.quota_wanted_after is not None:
        if call.number <= provider.quota_wanted_after:
            return
        provider.quota_wanted_after = None
        polling.stop_awaiting(state, provider)
    state.rejudge |= not provider.quota_known or quota.costs != provider.quota.costs
    provider.quota, provider.quota_known = quota, True
    provider.ledger.set_limits(provider.policy, quota)

    limited = {*provider.policy.limits}.union(*(e.limits for e in provider.policy.labels.values()))
    idle = sorted(limited.difference(*quota.costs.values()))
    message = f"the limits of {provider.name} name {listed(idle)}, which none of its labels cost"
    certain = idle and quota.costs and not quota.unpriced
    state.journal.alarm(
        "unused-limit", provider.name, message if certain else None, provider=provider.name
    )


def _compare(
    state: State, provider: Provider, node: Node, call: Observe, seen: Observation
) -> None:
    watch, remains = state.watches[node.id], seen.ours.get(node.id)
    deleting = node.state is NodeState.DELETING
    if not deleting and not node.progress.is_sent:
        return
    instance = remains and _own_instance(node, remains)
    if remains and instance:
        following.sighted(state, node, instance, call.started)
        _sighted(state, provider, node, remains, instance)
    elif call.started > watch.visible_after and not isinstance(watch.call, Prepare | Launch):
        if not watch.misses:
            watch.first_miss = provider.polling.stirred = state.now
        watch.misses += 1
        if deleting:
            _clear_up(state, provider, node, seen)
        else:
            _missed(state, provider, node, call)


def _own_instance(node: Node, remains: Remains) -> Instance | None:
    """Pick the node's instance. Any other with its tags is a duplicate, and goes when it does."""
    if node.instance_id is None or node.state is NodeState.DELETING:
        return next(iter(remains.instances), None)
    return next((each for each in remains.instances if each.id == node.instance_id), None)


def _sighted(
    state: State, provider: Provider, node: Node, remains: Remains, instance: Instance
) -> None:
    watch = state.watches[node.id]
    doubted = watch.misses or watch.faults or not watch.instance
    watch.instance, watch.misses = instance, 0
    if isinstance(watch.call, Launch):
        if not watch.call.overdue:
            return  # the call's answer comes first
        watch.call = None  # it has had its effect, whenever it returns
    watch.visible_after = min(watch.visible_after, state.now)
    if node.state is NodeState.DELETING:
        removal.request(state, provider, state.owner(node), remains)
    elif node.state is NodeState.LAUNCHING:
        launching.sighted(state, node, instance)
    else:
        _inspect(state, provider, node, watch, instance)
        if doubted and node.lease:
            state.unreviewed[node.lease] = None


def _inspect(
    state: State, provider: Provider, node: Node, watch: Watch, instance: Instance
) -> None:
    """Look over the instance of a node that has been ready."""
    fault = _fault_of(node, instance)
    if node.bespoke and (fault == _UNREACHABLE) is (watch.unreachable_since is None):
        watch.unreachable_since = state.now if fault == _UNREACHABLE else None
        state.mind_stack(state.open_lease(node))
    if fault is None:
        watch.faults = 0
        if watch.broken_since is not None:
            watch.broken_since = None
            nodes.set_reason(state, node, "its instance has recovered")
            state.mind_stack(state.open_lease(node))
        now = (instance.id, instance.connection, instance.host)
        if now != (node.instance_id, node.connection, node.host):
            node.instance_id, node.connection, node.host = now
            state.save_node(node)
        return
    watch.faults += 1
    if watch.faults == 1:
        provider.polling.doubts, provider.polling.stirred = True, state.now
    elif node.state is NodeState.READY:
        _replace(state, node, fault)
    elif fault != _UNREACHABLE:
        # Its holder may still want to look at it, so it stays.
        nodes.set_reason(state, node, fault)
        if not node.bespoke:
            leases.lose_node(state, node, fault)
        elif watch.broken_since is None:  # its disk is worth waiting a while for
            watch.broken_since = state.now
            state.mind_stack(state.open_lease(node))


def _fault_of(node: Node, instance: Instance) -> str | None:
    if instance.state is InstanceState.FAILED:
        return f"its instance failed: {instance.error or 'the provider gives no cause'}"
    if instance.state is InstanceState.DELETING:
        return "its instance is being deleted by someone else"
    if instance.state is InstanceState.UNKNOWN:
        return _UNREACHABLE
    if node.ready_at is not None and instance.incarnation != node.incarnation:
        return "the provider restarted its instance"
    return None


def _replace(state: State, node: Node, cause: str) -> None:
    launching.back_off(state, node, launching.Lost(cause))
    nodes.delete(state, node, cause)


def _missed(state: State, provider: Provider, node: Node, call: Observe) -> None:
    watch, cause = state.watches[node.id], "its instance vanished"
    if node.state is NodeState.LAUNCHING:
        if watch.misses >= 2:
            launching.vanished(state, node)
        return
    # Two listings in quick succession could share one glitch.
    if watch.misses < 2 or call.started < watch.first_miss + provider.policy.listing_lag:
        provider.polling.doubts = True
    elif node.state is NodeState.READY:
        _replace(state, node, cause)
    elif node.state is NodeState.HELD:
        nodes.set_reason(state, node, cause)
        leases.lose_node(state, node, cause)
    else:
        leases.lose_node(state, node, cause)
        if lease := state.open_lease(node):
            lease.lost_nodes.append(node.id)
            state.journal.save(lease)
            state.spared.add(node.id)
            nodes.retire(state, node, cause)
            polling.recount(state, provider)


def _clear_up(state: State, provider: Provider, node: Node, seen: Observation) -> None:
    """Go on with a deleting node whose instance is missing from a listing."""
    owner, watch = state.owner(node), state.watches[node.id]
    if remains := seen.ours.get(node.id):
        removal.request(state, provider, owner, remains)
        return
    attempt = provider.removals.get(owner)
    # Side resources must be seen gone too, unless it seems that they never can be.
    hopeless = isinstance(seen.resources_error, Rejected | Unsupported) or watch.stuck
    complete = seen.has_resources or not provider.policy.has_resources or hopeless
    misses_needed = 1 if node.progress is Progress.PREPARING else 2
    if attempt and attempt.remains.instances and not attempt.tries:
        # Listings alone do not end an instance that we saw and never tried to delete.
        removal.request(state, provider, owner, attempt.remains)
    elif watch.misses >= misses_needed and complete:
        nodes.retire(state, node, "it is gone from the provider")
        if node.progress is Progress.CREATED and node.ready_at is not None:
            _try_again(state, provider)


def _try_again(state: State, provider: Provider) -> None:
    """Cut short the back-offs from a lack of room, since some has just been freed."""
    for backoff in provider.backoffs.values():
        if isinstance(backoff.error, QuotaExceeded | NoCapacity):
            launching.end_backoff(state, backoff)
