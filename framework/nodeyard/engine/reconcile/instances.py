"""Compares a provider's listing with the records of its nodes."""

from nodeyard.engine.hosts import health, location
from nodeyard.engine.leases import launch, leases
from nodeyard.engine.nodes import deletion, nodes, notices, poll_schedule, variants, zones
from nodeyard.engine.reconcile import identity, orphans
from nodeyard.engine.state import State
from nodeyard.engine.state.calls import (
    Inventory,
    Lane,
    Launch,
    Observation,
    Observe,
    ObservedResources,
    Prepare,
)
from nodeyard.engine.state.provider import Provider
from nodeyard.engine.state.quarantine import blaming
from nodeyard.model.ids import serial_of
from nodeyard.model.records import Node, NodeState, Progress
from nodeyard.sdk import (
    Amounts,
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
from nodeyard.util.text import listed

# An instance in one of these states still has its data, so its node does not count as lost.
_DOWN = (InstanceState.STOPPED, InstanceState.UNKNOWN)
# Large backlogs are compared in chunks, so that renewals can be handled in between.
_CHUNK_SIZE, _PAUSE = 200, 0.001  # nodes, seconds


def finished(state: State, call: Observe, result: Observation | DriverError) -> None:
    provider = state.providers[call.provider]
    poll = provider.polling
    if call.started < poll.started:
        return  # this listing hung, and a newer one has already been processed
    poll.ended = state.now
    poll.asked &= poll.asked_after >= call.number
    state.journal.batch.listed.add(provider.name)
    if isinstance(result, DriverError):
        _failed(state, provider, "listing its instances", result)
        return
    provider.identity_mismatch = identity.verify(state, provider, result)
    if provider.identity_mismatch:
        _failed(state, provider, "listing its instances", DriverError(provider.identity_mismatch))
        return
    first = not provider.listed
    poll.successes += 1
    poll.started, poll.took, poll.needs_recheck = call.started, state.now - call.started, False
    if call.with_resources:
        poll.resources_listed = state.now
        _set_resources_alarm(state, provider, result.resources_error)
    _set_driver_alarms(state, provider, result.alarms)
    ids = _ids_to_compare(provider, call, result)
    # Orphans come first: a stray suspends the provider before any node is leased or deleted.
    orphans.reconcile(state, provider, result, ids)
    if isinstance(result.inventory, Inventory) and provider.policy.has_hosts:
        health.update(state, provider, result.inventory, call.started)
    later = [each for each in ids if _can_defer(provider, each)]
    poll.backlog = later if len(later) > _CHUNK_SIZE else []
    deferred = dict.fromkeys(poll.backlog)
    now = (each for each in ids if each not in deferred and each in provider.nodes)
    for node_id in sorted(now, key=serial_of):
        if node := provider.nodes.get(node_id):
            with blaming(node):
                _compare(state, provider, node, call, result)
    provider.to_compare = deferred | {
        each: None
        for each in ids | provider.to_compare
        if each not in deferred and not _is_steady(state, provider, each)
    }
    if deferred:
        state.after(_PAUSE, ("backlog", provider.name), _compare_backlog, provider, call, result)
    if isinstance(result.quota, DriverError):
        _failed(state, provider, "reading its quota", result.quota)
    elif isinstance(result.inventory, DriverError):
        _failed(state, provider, "listing its hosts", result.inventory)
    else:
        poll.failures = 0
        _set_fault(state, provider, None)
        _update_quota(state, provider, call, result.quota)
    orphans.charge_to_ledger(provider)
    zones.update(state, provider, result.zones)
    if first:
        nodes.review_unused(state, provider)
    state.dirty.mark_allocation()


def _can_defer(provider: Provider, node_id: str) -> bool:
    """Return whether a node's comparison can wait, since it affects no other lease or host."""
    node = provider.nodes.get(node_id)
    if node is None or node.state is not NodeState.IN_USE:
        return False
    return not (provider.policy.has_hosts or node.booking or node.bespoke)


def _compare_backlog(state: State, provider: Provider, call: Observe, seen: Observation) -> None:
    """Compare the next chunk of the backlog. For these nodes the listing just arrives later."""
    backlog = provider.polling.backlog
    for _ in range(min(len(backlog), _CHUNK_SIZE)):
        if node := provider.nodes.get(node_id := backlog.pop()):
            with blaming(node):
                _compare(state, provider, node, call, seen)
            if _is_steady(state, provider, node_id):
                provider.to_compare.pop(node_id, None)
    if backlog:
        state.after(_PAUSE, ("backlog", provider.name), _compare_backlog, provider, call, seen)


def _ids_to_compare(provider: Provider, call: Observe, seen: Observation) -> dict[str, None]:
    """Return the ids to compare. The worker thread diffs listings, so unchanged nodes are free."""
    changed = seen.changed if call.previous is provider.seen else (*seen.ours, *provider.seen)
    provider.seen = seen.ours
    return provider.to_compare | dict.fromkeys(changed)


def _is_steady(state: State, provider: Provider, node_id: str) -> bool:
    """Return whether the node can be skipped until it, or its entry in the listing, changes."""
    node, observed = provider.nodes.get(node_id), provider.seen.get(node_id)
    if node is None or not (node.progress.is_sent or node.state is NodeState.DELETING):
        return observed is None
    status = state.statuses[node_id]
    if node_id in provider.changing or node.move or status.misses or status.faults or status.call:
        return False
    if node.notice:  # it may be withdrawn
        return False
    instances = observed.instances if observed else []
    if len(instances) != 1 or instances[0] is not status.instance:
        return False
    booked = node.booking.host if node.booking else None
    return not provider.policy.has_hosts or instances[0].host in (None, booked)


def _failed(state: State, provider: Provider, doing: str, error: DriverError) -> None:
    if isinstance(error, RateLimited):
        poll_schedule.pause_calls(state, provider, error, Lane.LIST)
        return
    provider.polling.failures += 1
    _set_fault(state, provider, f"{doing} failed: {error}")
    poll_schedule.stop_awaiting(state, provider)


def _set_fault(state: State, provider: Provider, fault: str | None) -> None:
    provider.fault = fault
    message = fault and f"provider {provider.name} is failing: {fault}"
    state.journal.provider_alarm("provider-failing", provider.name, message)


def _set_resources_alarm(state: State, provider: Provider, error: DriverError | None) -> None:
    if isinstance(error, RateLimited):
        poll_schedule.pause_calls(state, provider, error, Lane.LIST)
        return
    message = f"side resources on {provider.name} cannot be listed: {error}" if error else None
    state.journal.provider_alarm("resources-unlisted", provider.name, message)


def _set_driver_alarms(state: State, provider: Provider, alarms: tuple[str, ...]) -> None:
    if not set(alarms) <= set(provider.driver_alarms):
        state.journal.rearm("driver", provider.name)
    provider.driver_alarms = alarms
    message = f"on provider {provider.name}, {'; '.join(alarms)}" if alarms else None
    state.journal.provider_alarm("driver", provider.name, message)


def _update_quota(state: State, provider: Provider, call: Observe, quota: Quota) -> None:
    if provider.quota_wanted_after is not None:
        if call.number <= provider.quota_wanted_after:
            return
        provider.quota_wanted_after = None
        poll_schedule.stop_awaiting(state, provider)
    if quota is provider.quota:
        return
    # During a config's grace period, leases that were too large for the old quota are still queued.
    may_fit_now = state.config_grace is not None and quota.limits != provider.quota.limits
    if not provider.quota_known or _costs(quota) != _costs(provider.quota) or may_fit_now:
        state.dirty.mark_feasibility()
    provider.quota, provider.quota_known = quota, True
    provider.ledger.set_limits(provider.policy, quota)

    limited = {*provider.policy.limits}.union(*(e.limits for e in provider.policy.labels.values()))
    unused = sorted(limited.difference(*_costs(quota).values()))
    message = (
        f"the limits of {provider.name} name {listed(unused)}, which none of its labels use; "
        "correct the name or remove the limit"
    )
    certain = unused and quota.costs and not quota.unpriced
    state.journal.provider_alarm("unused-limit", provider.name, message if certain else None)


def _costs(quota: Quota) -> dict[object, Amounts]:
    """Return the cost of each label, and of each variant."""
    variants = ((label, each) for label, own in quota.variants.items() for each in own)
    by_variant = (((label, each.name), each.cost) for label, each in variants)
    return dict([*quota.costs.items(), *by_variant])


def _compare(
    state: State, provider: Provider, node: Node, call: Observe, seen: Observation
) -> None:
    status, observed = state.statuses[node.id], seen.ours.get(node.id)
    deleting = node.state is NodeState.DELETING
    if not deleting and not node.progress.is_sent:
        return
    instance = observed and _own_instance(node, observed)
    if not deleting:
        notices.update(state, node, instance or None, seen.notices)
    if observed and instance:
        location.update(state, node, instance, call.started)
        _sighted(state, provider, node, observed, instance)
    elif _may_be_unlisted(provider, node):
        return
    elif call.started > status.visible_after and not isinstance(status.call, Prepare | Launch):
        if not status.misses:
            status.first_miss = provider.polling.last_activity = state.now
        status.misses += 1
        if deleting:
            _continue_deletion(state, provider, node, seen)
        else:
            _missed(state, provider, node, call)


def _may_be_unlisted(provider: Provider, node: Node) -> bool:
    """Say whether a holder's node is on a host that has not told this server what it runs."""
    known = provider.hosts.by_name.get(node.booking.host) if node.booking else None
    has_holder = node.state in (NodeState.IN_USE, NodeState.HELD)
    return bool(has_holder and known and not known.seen.reported.instances_listed)


def _own_instance(node: Node, observed: ObservedResources) -> Instance | None:
    """Pick the node's instance. Others with its tags are duplicates, deleted along with it."""
    if node.instance_id is None or node.state is NodeState.DELETING:
        return next(iter(observed.instances), None)
    return next((each for each in observed.instances if each.id == node.instance_id), None)


def _sighted(
    state: State, provider: Provider, node: Node, observed: ObservedResources, instance: Instance
) -> None:
    status = state.statuses[node.id]
    was_unconfirmed = status.misses or status.faults or not status.instance
    status.instance, status.misses = instance, 0
    if isinstance(status.call, Launch):
        if not status.call.overdue:
            return  # wait for the launch call's result
        status.call = None  # the instance exists, so the hung call's result is not needed
    status.visible_after = min(status.visible_after, state.now)
    if node.state is NodeState.DELETING:
        status.existed_at = state.now
        deletion.request(state, provider, state.owner(node), observed)
    elif node.notice and _may_give_up(state, provider, node):
        _give_up(state, node, NoCapacity(notices.describe(node.notice)))
    elif node.state is NodeState.LAUNCHING:
        launch.instance_seen(state, node, instance)
    else:
        _check_health(state, provider, node, instance)
        if was_unconfirmed and node.lease:
            state.dirty.mark_leases([node.lease])


def _may_give_up(state: State, provider: Provider, node: Node) -> bool:
    """Say whether it is certain that nobody is using the node."""
    lease = state.open_lease(node)
    if not node.state.is_unused or (lease and lease.kind.works_before_ready):
        return False
    return state.is_verified(provider) and not provider.record.suspended


def _give_up(state: State, node: Node, error: NoCapacity) -> None:
    """Replace a node that has a notice. A provider takes back what it is short of."""
    if node.state is NodeState.LAUNCHING:
        launch.fail(state, node, error)
        return
    if not variants.fall_back(state, node, str(error)):
        launch.back_off(state, node, error)
    nodes.delete(state, node, str(error))


def _lose(state: State, node: Node, cause: str) -> None:
    if notices.is_taken_back(state, node):
        state.hooks.node_reclaimed(state, node)
    leases.lose_node(state, node, cause)


def _check_health(state: State, provider: Provider, node: Node, instance: Instance) -> None:
    """Check the instance of a node that has finished launching."""
    status, fault = state.statuses[node.id], _fault_of(node, instance)
    is_down = instance.state in _DOWN
    _record_instance_state(state, node, instance, fault)
    if node.bespoke and is_down is (status.down_since is None):
        status.down_since, status.broken_since = state.now if is_down else None, None
        state.lease_changed(state.open_lease(node))
    if fault is None:
        status.faults = 0
        if status.broken_since is not None:
            status.broken_since = None
            nodes.set_reason(state, node, "its instance has recovered")
            state.lease_changed(state.open_lease(node))
        reported = (instance.id, instance.connection, instance.host)
        if reported != (node.instance_id, node.connection, node.host):
            node.instance_id, node.connection, node.host = reported
            state.save_node(node)
        return
    status.faults += 1
    fault = notices.explain_loss(state, node, fault)
    lease = state.open_lease(node)
    may_have_work = is_down and lease and lease.kind.works_before_ready
    if status.faults == 1:
        provider.polling.needs_recheck, provider.polling.last_activity = True, state.now
    elif node.state is NodeState.READY and not may_have_work:
        _replace(state, node, fault)
    elif not is_down:
        # Keep the node, because its holder may want to inspect it.
        nodes.set_reason(state, node, fault)
        if not node.bespoke:
            _lose(state, node, fault)
        elif status.broken_since is None:  # a stack member gets time to recover with its disk
            status.broken_since = state.now
            state.lease_changed(state.open_lease(node))


def _record_instance_state(state: State, node: Node, instance: Instance, fault: str | None) -> None:
    """Store the instance's state on the node, so that the lease's holder can see it."""
    before, now = node.instance_state or InstanceState.RUNNING, instance.state
    if now is before:
        return
    node.instance_state = None if now is InstanceState.RUNNING else now
    state.save_node(node)
    if before in _DOWN or now in _DOWN:
        message = fault or f"its instance is {now} again"
        nodes.note(state, node, f"instance-{now}", message)
        if not node.hold:
            nodes.set_reason(state, node, message)


def _fault_of(node: Node, instance: Instance) -> str | None:
    if instance.state is InstanceState.FAILED:
        return f"its instance failed: {instance.error or 'the provider gives no cause'}"
    if instance.state is InstanceState.DELETING:
        return "its instance is being deleted by someone else"
    if instance.state is InstanceState.UNKNOWN:
        return "its host cannot be reached"
    if instance.state is InstanceState.STOPPED:
        return "its instance is stopped" + (f": {instance.error}" if instance.error else "")
    if node.ready_at is not None and instance.incarnation != node.incarnation:
        return "the provider restarted its instance"
    return None


def _replace(state: State, node: Node, cause: str) -> None:
    launch.back_off(state, node, launch.Lost(cause))
    nodes.delete(state, node, cause)


def _missed(state: State, provider: Provider, node: Node, call: Observe) -> None:
    status = state.statuses[node.id]
    cause = notices.explain_loss(state, node, "its instance vanished")
    if node.state is NodeState.LAUNCHING:
        if status.misses >= 2:
            launch.vanished(state, node)
        return
    # Require two misses, far enough apart that one provider glitch cannot explain both.
    if status.misses < 2 or call.started < status.first_miss + provider.policy.listing_lag:
        provider.polling.needs_recheck = True
    elif node.state is NodeState.READY:
        _replace(state, node, cause)
    elif node.state is NodeState.HELD:
        nodes.set_reason(state, node, cause)
        _lose(state, node, cause)
    else:
        _lose(state, node, cause)
        if state.open_lease(node):
            nodes.retire(state, node, cause)
            poll_schedule.recount(state, provider)


def _continue_deletion(state: State, provider: Provider, node: Node, seen: Observation) -> None:
    """Continue deleting a node whose instance is missing from a listing."""
    owner, status = state.owner(node), state.statuses[node.id]
    if observed := seen.ours.get(node.id):
        deletion.request(state, provider, owner, observed)
        return
    removal = provider.removals.get(owner)
    # A listing must also show the side resources gone, unless they cannot be listed or are stuck.
    cannot_confirm = isinstance(seen.resources_error, Rejected | Unsupported) or status.stuck
    complete = seen.has_resources or not provider.policy.has_resources or cannot_confirm
    misses_needed = 1 if node.progress is Progress.PREPARING else 2
    if removal and removal.observed.instances and not removal.tries:
        # Try at least one delete of an instance that was seen, even if listings now miss it.
        deletion.request(state, provider, owner, removal.observed)
    elif status.misses >= misses_needed and complete:
        nodes.retire(state, node, "it is gone from the provider")
        if node.progress is Progress.CREATED and node.ready_at is not None:
            _end_capacity_backoffs(state, provider)


def _end_capacity_backoffs(state: State, provider: Provider) -> None:
    """End the back-offs that a lack of capacity caused, because some has just been freed."""
    for backoff in provider.backoffs.values():
        if isinstance(backoff.error, QuotaExceeded | NoCapacity):
            launch.end_backoff(state, backoff)
