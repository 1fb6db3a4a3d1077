"""Launching a node until it is ready, and backing off after a failed launch."""

import math
from typing import Any

from nodeyard.engine.hosts import location
from nodeyard.engine.nodes import nodes, notices, poll_schedule, rechecks, variants, zones
from nodeyard.engine.scheduler import tenant_limits
from nodeyard.engine.scheduler.offers import Offer
from nodeyard.engine.state import State, calls
from nodeyard.engine.state.provider import Backoff, Provider
from nodeyard.engine.state.timers import backoff
from nodeyard.model.records import Keys, Node, NodeState, Progress
from nodeyard.sdk import (
    DriverError,
    Holder,
    Instance,
    NoCapacity,
    NotFound,
    QuotaExceeded,
    RateLimited,
    Refusal,
)
from nodeyard.sdk import State as InstanceState
from nodeyard.sdk.errors import DefaultKeysRefused, TimedOut
from nodeyard.util.units import format_duration

_HOST_WAIT_SECONDS = 20.0
_FAILURE_MEMORY_SECONDS = 600.0


class BootFailed(DriverError):
    kind = "boot-failed"


class Lost(DriverError):
    kind = "lost"


def next_call(state: State, provider: Provider, node: Node) -> calls.NodeCall[Any]:
    """Return a queued node's next driver call, and store the intent to make it."""
    status, lease = state.statuses[node.id], state.open_lease(node)
    booking = node.move.booking if node.move else node.booking
    fields: dict[str, Any] = {
        "provider": provider.name,
        "owner": state.owner(node),
        "label": node.label,
        "zone": node.zone,
        "variant": node.variant,
        "image_id": upload.image_id if (upload := state.uploads.get(node.upload or "")) else None,
        "booking": booking if provider.policy.has_hosts else None,
        "group": lease.site.group if lease and lease.site else None,
    }
    if node.progress is Progress.CREATED:
        assert status.instance
        if node.move:
            node.move.sent = True
            state.save_node(node)
            return calls.Migrate(**fields, instance=status.instance)
        if lease and node.state is NodeState.READY and node.keys is Keys.SENT:
            count, keys = sum(lease.request.nodes.values()), lease.request.ssh_keys
            holder = Holder(tenant=lease.tenant, lease=lease.id, nodes=count)
            return calls.Grant(**fields, instance=status.instance, holder=holder, ssh_keys=keys)
        if node.state is NodeState.READY:
            return calls.Probe(**fields, instance=status.instance)
        # Cluster workers are not probed: one that fails a probe may already be running jobs.
        probe = not _may_be_running_jobs(state, node)
        return calls.Check(**fields, instance=status.instance, probe=probe)
    if status.launch_began is None:
        status.launch_began = state.now
        start_deadline(state, node)
    if provider.policy.prepares and not status.prepared:
        node.progress = Progress.PREPARING
        state.save_node(node)
        return calls.Prepare(**fields)
    node.progress, status.visible_after = Progress.SENT, math.inf
    state.save_node(node)
    return calls.Launch(**fields)


def start_deadline(state: State, node: Node, seconds: float | None = None) -> None:
    provider = state.providers[node.provider]
    state.statuses[node.id].rate_limited_mark = provider.rate_limited_total
    state.after(
        seconds or provider.policy.launch_timeout, nodes.deadline(node), _deadline_passed, node
    )


def _deadline_passed(state: State, node: Node) -> None:
    provider, status = state.providers[node.provider], state.statuses[node.id]
    if (paused := provider.rate_limited_total - status.rate_limited_mark) > 0:
        start_deadline(state, node, paused)
    elif nodes.park(state, node):
        start_deadline(state, node)
    elif not _may_be_running_jobs(state, node):
        _time_out(state, node)
    elif status.instance and status.instance.state is InstanceState.RUNNING:
        _make_ready(state, node, status.instance)  # its cluster checks that it joins
    elif status.late and not (status.instance or provider.fault):
        _time_out(state, node)
    else:
        # The last listing may be out of date, so wait for the next one before giving up.
        status.late, provider.polling.last_activity = True, state.now
        nodes.note(state, node, "kept", "its launch timed out, but it may already be running jobs")
        start_deadline(state, node)


def _time_out(state: State, node: Node) -> None:
    provider, status = state.providers[node.provider], state.statuses[node.id]
    cause = (status.instance and status.instance.error) or status.error
    message = f"it was not ready within {format_duration(provider.policy.launch_timeout)}"
    if isinstance(cause, DefaultKeysRefused):
        provider.probed_recipes.discard((node.label, node.recipe))  # the keys may have changed
    # An instance that only lacked capacity does not use up one of the lease's attempts.
    kind = type(cause) if isinstance(cause, QuotaExceeded | NoCapacity) else TimedOut
    fail(state, node, kind(f"{message}: {cause}" if cause else message))


def _may_be_running_jobs(state: State, node: Node) -> bool:
    """Say whether the node is a cluster worker, which can take jobs before it is ready."""
    lease = state.open_lease(node)
    return bool(lease and lease.kind.works_before_ready and node.progress.is_sent)


def prepared(state: State, node: Node, result: bool | DriverError) -> None:
    status = state.statuses[node.id]
    status.visible_after = state.now
    if node.state is not NodeState.LAUNCHING:
        return
    if isinstance(result, RateLimited):
        nodes.enqueue(state, node)
    elif isinstance(result, DriverError):
        fail(state, node, result)
    elif result:
        status.prepared = True
        nodes.enqueue(state, node)
    else:
        status.tries += 1
        first = state.providers[node.provider].policy.poll_interval
        wait = backoff(status.tries, first=first, longest=max(first, 10.0))
        state.after(wait, nodes.retry(node), nodes.enqueue, node)


def launched(state: State, node: Node, result: str | Instance | DriverError) -> None:
    provider, status = state.providers[node.provider], state.statuses[node.id]
    provider.polling.last_activity = state.now
    status.visible_after = state.now + provider.policy.listing_lag
    if isinstance(result, Refusal) and node.progress is Progress.SENT and status.instance is None:
        node.progress, status.visible_after = Progress.PREPARING, state.now
        state.save_node(node)
        if node.state is NodeState.LAUNCHING and isinstance(result, calls.NotStarted):
            nodes.enqueue(state, node)
        elif node.state is NodeState.LAUNCHING:
            fail(state, node, result)
    elif isinstance(result, DriverError):
        status.error = result
        if node.state is NodeState.LAUNCHING and node.progress is Progress.SENT:
            reason = f"its launch may or may not have worked ({result}); looking for the instance"
            nodes.set_reason(state, node, reason)
            nodes.note(state, node, "uncertain", reason, error=result.kind)
    elif node.progress is Progress.SENT:
        if not provider.launches_paused:
            provider.rate_limited_for = 0.0
        node.progress = Progress.CREATED
        node.instance_id = result if isinstance(result, str) else result.id
        if node.state is NodeState.LAUNCHING:
            node.reason = "its instance is starting"
        state.save_node(node)
        if (failing := provider.backoffs.get(node.label)) and not failing.at_boot:
            _clear_failures(state, provider, node.label)
        if isinstance(result, Instance):
            status.instance = result
            location.update(state, node, result)
            if node.state is NodeState.LAUNCHING:
                instance_seen(state, node, result)


def launch_overdue(state: State, node: Node, error: DriverError) -> None:
    """Give up on a launch call that hangs, unless a listing shows that it worked."""
    status = state.statuses[node.id]
    if status.instance:
        status.call = None
        launched(state, node, status.instance)
    elif node.state is NodeState.LAUNCHING and not _may_be_running_jobs(state, node):
        fail(state, node, error)


def instance_seen(state: State, node: Node, instance: Instance) -> None:
    """Advance a launching node according to the reported state of its instance."""
    provider, status = state.providers[node.provider], state.statuses[node.id]
    if node.progress is not Progress.CREATED:
        node.progress, node.instance_id, status.error = Progress.CREATED, instance.id, None
        node.reason = f"its instance {instance.id} was found by its tags"
        state.save_node(node)
        nodes.note(state, node, "adopted", node.reason)
    if instance.state is InstanceState.FAILED:
        error = instance.error
        fail(state, node, error if isinstance(error, Refusal) else BootFailed(str(error or "")))
    elif instance.state is InstanceState.DELETING:
        fail(state, node, Lost("its instance is being deleted by someone else"))
    elif instance.state is InstanceState.STOPPED and not _may_be_running_jobs(state, node):
        fail(state, node, BootFailed("its instance stopped before it was ready"))
    elif instance.state in (InstanceState.STARTING, InstanceState.STOPPED) and status.late:
        _time_out(state, node)
    elif instance.state is not InstanceState.RUNNING:
        if instance.error:
            nodes.set_reason(state, node, f"still starting: {instance.error}")
        if isinstance(instance.error, NoCapacity):
            _wait_for_host(state, node, instance.error)
    elif provider.policy.checks:
        nodes.enqueue(state, node)
    else:
        _make_ready(state, node, instance)


def _wait_for_host(state: State, node: Node, error: NoCapacity) -> None:
    """Wait for the provider to find a host, but only briefly if another one has capacity."""
    status, lease = state.statuses[node.id], state.open_lease(node)
    if status.hostless_since is None:
        status.hostless_since = state.now
    if lease is None or state.now < status.hostless_since + _HOST_WAIT_SECONDS:
        return
    if node.booking:  # Nodeyard chose the host, so waiting will not bring a different one
        fail(state, node, error)
        return
    others = [Offer(p) for p in state.providers.values() if p.is_open and p.name != node.provider]
    if tenant_limits.fit_from_scratch(state, lease, others):
        fail(state, node, error)
        nodes.detach_siblings(state, node, f"lease {lease.id} moved to another provider")


def vanished(state: State, node: Node) -> None:
    """Give up on a launching node that two listings have missed."""
    error = state.statuses[node.id].error
    if node.notice:
        fail(state, node, NoCapacity(notices.cause_of_loss(node)))
    elif node.progress is Progress.CREATED:
        cause = "its instance vanished while it was starting"
        fail(state, node, Lost(notices.explain_loss(state, node, cause)))
    elif error:
        fail(state, node, error)
    else:
        nodes.delete(state, node, "a restart interrupted its launch")


def checked(state: State, node: Node, result: bool | DriverError) -> None:
    """Handle the result of `finish` and the probe. Each listing repeats them until they pass."""
    status = state.statuses[node.id]
    if node.state is NodeState.READY and node.lease:
        state.dirty.mark_leases([node.lease])  # its next call may have waited for this one
    if node.state is not NodeState.LAUNCHING or isinstance(result, RateLimited):
        return
    is_retryable = isinstance(result, NotFound) or _may_be_running_jobs(state, node)
    if not isinstance(result, DefaultKeysRefused):
        status.refused_since = None
    elif status.refused_since is None:
        status.refused_since = state.now
    assert status.instance
    if result is True:
        provider = state.providers[node.provider]
        if provider.policy.probes and not _may_be_running_jobs(state, node):
            provider.probed_recipes.add((node.label, node.recipe))
            rechecks.note_pass(state, node)
        _make_ready(state, node, status.instance)
    elif _has_no_key(state, node):
        rechecks.note_pass(state, node)
        _make_ready(state, node, status.instance, "its SSH port answers, but Nodeyard has no key")
    elif isinstance(result, Refusal) and not is_retryable:
        fail(state, node, result)
    else:
        status.error = result or TimedOut("it does not pass the readiness check")
        nodes.set_reason(state, node, f"running, but not ready: {status.error}")


def _has_no_key(state: State, node: Node) -> bool:
    """Say whether the server's default keys have been refused for longer than a boot explains."""
    provider, since = state.providers[node.provider], state.statuses[node.id].refused_since
    if since is None or provider.has_passed_probe(node):
        return False
    return state.now >= since + provider.policy.key_wait


def _make_ready(
    state: State, node: Node, instance: Instance, reason: str = "its instance is up"
) -> None:
    provider, status = state.providers[node.provider], state.statuses[node.id]
    node.connection, node.host = instance.connection, instance.host
    node.incarnation, node.ready_at = instance.incarnation, state.journal.wall
    status.ready_since, status.tries, status.error = state.now, 0, None
    timing = {} if status.launch_began is None else {"seconds": state.now - status.launch_began}
    nodes.move(state, node, NodeState.READY, reason, **timing)
    if timing:
        state.hooks.node_booted(state, node, timing["seconds"])
    nodes.start_age_timer(state, node)
    _clear_failures(state, provider, node.label)


def _clear_failures(state: State, provider: Provider, label: str) -> None:
    if provider.backoffs.pop(label, None):
        state.dirty.mark_allocation()


def fail(state: State, node: Node, error: DriverError) -> None:
    """Delete a node whose launch failed, and back off its label on this provider."""
    provider, lease = state.providers[node.provider], state.open_lease(node)
    if isinstance(error, RateLimited):
        nodes.delete(state, node, f"its launch was rate-limited: {error}")
        return
    nodes.note(state, node, "launch-failed", str(error), error=error.kind)
    lacked_capacity = isinstance(error, QuotaExceeded | NoCapacity)
    state.statuses[node.id].keep_console = not lacked_capacity
    if lease:
        lease.last_failure = f"{provider.name}: {error}"
        if not lacked_capacity:
            node.attempt += 1
            lease.failures[provider.name] = max(lease.failures.get(provider.name, 0), node.attempt)
        state.journal.save(lease)
    if isinstance(error, QuotaExceeded):
        poll_schedule.want_quota(state, provider)
    # A new image version that fails its boot test must not delay launches of the current one.
    failed_image_test = bool(lease and lease.kind.tests_image) and not lacked_capacity
    if not (failed_image_test or _retry_elsewhere(state, provider, node, error)):
        back_off(state, node, error)
        if not lacked_capacity and provider.keeps_failing(node.label):
            zones.mark_full(state, node)  # the zone may be the cause
    nodes.delete(state, node, f"its launch failed: {error}")


def _retry_elsewhere(state: State, provider: Provider, node: Node, error: DriverError) -> bool:
    """Record the host, zone or variant that failed, and say whether to try another at once."""
    if not (node.booking and provider.policy.has_hosts):
        # The best variant is tried in every zone before the next one is.
        has_zones_left = isinstance(error, NoCapacity) and not variants.is_full(provider, node)
        if has_zones_left and zones.try_next_zone(state, node):
            return True
        lacked_capacity = isinstance(error, QuotaExceeded | NoCapacity)
        return lacked_capacity and variants.fall_back(state, node, str(error))
    host, lease = node.booking.host, state.open_lease(node)
    is_first_refusal = host not in provider.hosts.refusing
    if not isinstance(error, QuotaExceeded):
        location.deprioritize(state, provider, host)
    if not isinstance(error, NoCapacity):
        return False
    poll_schedule.want_quota(state, provider)  # the same listing refreshes the hosts
    if lease and lease.site:
        state.dirty.mark_to_fail(lease.id, f"host {host} refused it: {error}")
        return True
    return is_first_refusal


def back_off(state: State, node: Node, error: DriverError) -> None:
    provider, label = state.providers[node.provider], node.label
    at_boot = node.progress is Progress.CREATED
    earlier = provider.backoffs.get(label)
    state.dirty.mark_allocation()
    if earlier and earlier.waiting:
        earlier.error, earlier.at_boot = error, earlier.at_boot or at_boot
        return
    failures = earlier.failures + 1 if earlier else 1
    current = provider.backoffs[label] = Backoff(failures, error, at_boot)
    slot = ("backoff", f"{provider.name}/{label}")
    state.after(backoff(failures), slot, end_backoff, current)
    _schedule_failure_expiry(state, provider, label)


def _schedule_failure_expiry(state: State, provider: Provider, label: str) -> None:
    slot = ("failures", f"{provider.name}/{label}")
    state.after(_FAILURE_MEMORY_SECONDS, slot, _expire_failures, provider, label)


def _expire_failures(state: State, provider: Provider, label: str) -> None:
    """Clear old failures. Leases for a failing label reserve no capacity, so they could starve."""
    if provider.counts[label, NodeState.LAUNCHING]:
        _schedule_failure_expiry(state, provider, label)
    else:
        _clear_failures(state, provider, label)


def end_backoff(state: State, current: Backoff) -> None:
    current.waiting = False
    state.dirty.mark_allocation()
