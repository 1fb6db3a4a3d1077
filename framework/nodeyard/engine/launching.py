"""From a booked node to a ready one, and what a failure on the way costs."""

import math
from typing import Any

from nodeyard.engine import allowances, nodes, polling, zones
from nodeyard.engine.calls import Check, Grant, Lane, Launch, Migrate, NodeCall, NotStarted, Prepare
from nodeyard.engine.hosts import following
from nodeyard.engine.offers import Offer
from nodeyard.engine.provider import Backoff, Provider
from nodeyard.engine.state import State
from nodeyard.engine.timers import backoff
from nodeyard.model.records import Keys, Node, NodeState, Progress
from nodeyard.sdk import (
    DriverError,
    Instance,
    NoCapacity,
    NotFound,
    QuotaExceeded,
    RateLimited,
    Refusal,
)
from nodeyard.sdk import State as InstanceState
from nodeyard.sdk.errors import TimedOut
from nodeyard.units import format_duration

_GRANT_TRIES = 4
_HOST_PATIENCE_SECONDS = 20.0
_TROUBLE_REMEMBERED_SECONDS = 600.0


class BootFailed(DriverError):
    kind = "boot-failed"


class Lost(DriverError):
    kind = "lost"


def next_call(state: State, provider: Provider, node: Node) -> NodeCall:
    """Return the call that a queued node needs, having recorded what it may bring about."""
    watch, lease = state.watches[node.id], state.open_lease(node)
    booking = node.move.booking if node.move else node.booking
    about: dict[str, Any] = {
        "provider": provider.name,
        "owner": state.owner(node),
        "label": node.label,
        "zone": node.zone,
        "image_id": upload.image_id if (upload := state.uploads.get(node.upload or "")) else None,
        "booking": booking if provider.policy.has_hosts else None,
        "group": lease.site.group if lease and lease.site else None,
    }
    if node.progress is Progress.CREATED:
        assert watch.instance
        if node.move:
            node.move.sent = True
            state.save_node(node)
            return Migrate(**about, instance=watch.instance)
        if lease and node.state is NodeState.READY:
            return Grant(**about, instance=watch.instance, ssh_keys=lease.request.ssh_keys)
        # A worker's test is that it joins. One that failed a probe could be at work already.
        return Check(**about, instance=watch.instance, probe=not (lease and lease.is_a_workers))
    if watch.launch_began is None:
        watch.launch_began = state.now
        start_deadline(state, node)
    if provider.policy.prepares and not watch.prepared:
        node.progress = Progress.PREPARING
        state.save_node(node)
        return Prepare(**about)
    node.progress, watch.visible_after = Progress.SENT, math.inf
    state.save_node(node)
    return Launch(**about)


def start_deadline(state: State, node: Node, seconds: float | None = None) -> None:
    provider = state.providers[node.provider]
    state.watches[node.id].quiet_mark = provider.quiet_total
    state.after(seconds or provider.policy.launch_timeout, nodes.deadline(node), _too_late, node)


def _too_late(state: State, node: Node) -> None:
    provider, watch = state.providers[node.provider], state.watches[node.id]
    if (paused := provider.quiet_total - watch.quiet_mark) > 0:
        start_deadline(state, node, paused)
        return
    if nodes.park(state, node):
        start_deadline(state, node)
        return
    if not _may_be_at_work(state, node):
        _time_out(state, node)
    elif watch.instance and watch.instance.state is InstanceState.RUNNING:
        _make_ready(state, node, watch.instance)  # whether it joins will decide
    elif watch.late and not (watch.instance or provider.fault):
        _time_out(state, node)
    else:
        # The last listing may be old, so the next decides.
        watch.late, provider.polling.stirred = True, state.now
        nodes.note(state, node, "kept", "it is late, but may be at work")
        start_deadline(state, node)


def _time_out(state: State, node: Node) -> None:
    provider, watch = state.providers[node.provider], state.watches[node.id]
    cause = (watch.instance and watch.instance.error) or watch.error
    message = f"it was not ready within {format_duration(provider.policy.launch_timeout)}"
    # An instance that waited all that time for a host has not failed.
    kind = type(cause) if isinstance(cause, QuotaExceeded | NoCapacity) else TimedOut
    fail(state, node, kind(f"{message}: {cause}" if cause else message))


def _may_be_at_work(state: State, node: Node) -> bool:
    """A worker can join its cluster, and take work, before it is ready."""
    lease = state.open_lease(node)
    return bool(lease and lease.is_a_workers and node.progress.is_sent)


def prepared(state: State, node: Node, result: bool | DriverError) -> None:
    watch = state.watches[node.id]
    watch.visible_after = state.now
    if node.state is not NodeState.LAUNCHING:
        return
    if isinstance(result, RateLimited):
        nodes.enqueue(state, node)
    elif isinstance(result, DriverError):
        fail(state, node, result)
    elif result:
        watch.prepared = True
        nodes.enqueue(state, node)
    else:
        watch.tries += 1
        first = state.providers[node.provider].policy.poll_interval
        wait = backoff(watch.tries, first=first, longest=max(first, 10.0))
        state.after(wait, nodes.retry(node), nodes.enqueue, node)


def launched(state: State, node: Node, result: str | Instance | DriverError) -> None:
    provider, watch = state.providers[node.provider], state.watches[node.id]
    provider.polling.stirred = state.now
    watch.visible_after = state.now + provider.policy.listing_lag
    if isinstance(result, Refusal) and node.progress is Progress.SENT and watch.instance is None:
        node.progress, watch.visible_after = Progress.PREPARING, state.now
        state.save_node(node)
        if node.state is NodeState.LAUNCHING and isinstance(result, NotStarted):
            nodes.enqueue(state, node)
        elif node.state is NodeState.LAUNCHING:
            fail(state, node, result)
    elif isinstance(result, DriverError):
        watch.error = result
        if node.state is NodeState.LAUNCHING and node.progress is Progress.SENT:
            reason = f"its launch may or may not have worked ({result}); looking for the instance"
            nodes.set_reason(state, node, reason)
            nodes.note(state, node, "uncertain", reason, error=result.kind)
    elif node.progress is Progress.SENT:
        if provider.quiet_until is None:
            provider.quiet_for = 0.0
        node.progress = Progress.CREATED
        node.instance_id = result if isinstance(result, str) else result.id
        if node.state is NodeState.LAUNCHING:
            node.reason = "its instance is starting"
        state.save_node(node)
        if (failing := provider.backoffs.get(node.label)) and not failing.at_boot:
            _end_trouble(state, provider, node.label)
        if isinstance(result, Instance):
            watch.instance = result
            following.sighted(state, node, result)
            if node.state is NodeState.LAUNCHING:
                sighted(state, node, result)


def launch_overdue(state: State, node: Node, error: DriverError) -> None:
    """Give up on a launch call that hangs, unless a listing shows that it worked."""
    watch = state.watches[node.id]
    if watch.instance:
        watch.call = None
        launched(state, node, watch.instance)
    elif node.state is NodeState.LAUNCHING and not _may_be_at_work(state, node):
        fail(state, node, error)


def sighted(state: State, node: Node, instance: Instance) -> None:
    """Take in the instance of a launching node."""
    provider, watch = state.providers[node.provider], state.watches[node.id]
    if node.progress is not Progress.CREATED:
        node.progress, node.instance_id, watch.error = Progress.CREATED, instance.id, None
        node.reason = f"its instance {instance.id} was found by its tags"
        state.save_node(node)
        nodes.note(state, node, "adopted", node.reason)
    if instance.state is InstanceState.FAILED:
        error = instance.error
        fail(state, node, error if isinstance(error, Refusal) else BootFailed(str(error or "")))
    elif instance.state is InstanceState.DELETING:
        fail(state, node, Lost("its instance is being deleted by someone else"))
    elif instance.state is InstanceState.STARTING and watch.late:
        _time_out(state, node)
    elif instance.state is not InstanceState.RUNNING:
        if instance.error:
            nodes.set_reason(state, node, f"still starting: {instance.error}")
        if isinstance(instance.error, NoCapacity):
            _await_a_host(state, node, instance.error)
    elif provider.policy.checks:
        nodes.enqueue(state, node)
    else:
        _make_ready(state, node, instance)


def _await_a_host(state: State, node: Node, error: NoCapacity) -> None:
    """Wait, since the provider may grow; but not for long if another could serve the lease now."""
    watch, lease = state.watches[node.id], state.open_lease(node)
    if watch.hostless_since is None:
        watch.hostless_since = state.now
    if lease is None or state.now < watch.hostless_since + _HOST_PATIENCE_SECONDS:
        return
    if node.booking:  # we chose its host, so no other will turn up by waiting
        fail(state, node, error)
        return
    others = [Offer(p) for p in state.providers.values() if p.is_open and p.name != node.provider]
    if allowances.fit_anew(state, lease, others):
        fail(state, node, error)
        nodes.detach_companions(state, node, f"lease {lease.id} has gone where there is room")


def vanished(state: State, node: Node) -> None:
    """Give up on a launching node that two listings have missed."""
    error = state.watches[node.id].error
    if node.progress is Progress.CREATED:
        fail(state, node, Lost("its instance vanished while it was starting"))
    elif error:
        fail(state, node, error)
    else:
        nodes.delete(state, node, "a restart interrupted its launch")


def checked(state: State, node: Node, result: bool | DriverError) -> None:
    """Take in `finish` and the probe. If they are not done, the next listing repeats them."""
    watch = state.watches[node.id]
    if node.state is NodeState.READY and node.lease:
        state.unreviewed[node.lease] = None  # its keys may have waited for this call
    if node.state is not NodeState.LAUNCHING or isinstance(result, RateLimited):
        return
    may_pass = isinstance(result, NotFound) or _may_be_at_work(state, node)
    if result is True:
        assert watch.instance
        _make_ready(state, node, watch.instance)
    elif isinstance(result, Refusal) and not may_pass:
        fail(state, node, result)
    else:
        watch.error = result or TimedOut("it does not pass the readiness check")
        nodes.set_reason(state, node, f"running, but not ready: {watch.error}")


def _make_ready(state: State, node: Node, instance: Instance) -> None:
    provider, watch = state.providers[node.provider], state.watches[node.id]
    node.connection, node.host = instance.connection, instance.host
    node.incarnation, node.ready_at = instance.incarnation, state.journal.wall
    watch.ready_since, watch.tries, watch.error = state.now, 0, None
    timing = {} if watch.launch_began is None else {"seconds": state.now - watch.launch_began}
    nodes.move(state, node, NodeState.READY, "its instance is up", **timing)
    nodes.watch_age(state, node)
    _end_trouble(state, provider, node.label)


def _end_trouble(state: State, provider: Provider, label: str) -> None:
    if provider.backoffs.pop(label, None):
        state.reallocate = True


def grant(state: State, node: Node) -> None:
    """Install the SSH keys of the node's lease."""
    if node.keys is Keys.NONE:
        node.keys = Keys.SENT
        state.save_node(node)
    if state.watches[node.id].instance and state.timers.when(nodes.retry(node)) is None:
        nodes.enqueue(state, node)


def granted(state: State, node: Node, error: DriverError | None) -> None:
    watch = state.watches[node.id]
    if node.state is not NodeState.READY or node.lease is None:
        return
    if error is None:
        node.keys = Keys.INSTALLED
        state.save_node(node)
        state.unreviewed[node.lease] = None
    elif isinstance(error, RateLimited):
        grant(state, node)
    elif isinstance(error, Refusal) or watch.tries + 1 >= _GRANT_TRIES or _hangs(state, node):
        fail(state, node, DriverError(f"the lease's SSH keys were not installed: {error}"))
    else:
        watch.tries += 1
        state.after(backoff(watch.tries), nodes.retry(node), grant, node)


def _hangs(state: State, node: Node) -> bool:
    calls = state.providers[node.provider].running[Lane.CHECK]
    return any(isinstance(call, NodeCall) and call.owner.node == node.id for call in calls)


def fail(state: State, node: Node, error: DriverError) -> None:
    """Delete a node that will never serve, and slow down the launches of its kind."""
    provider, lease = state.providers[node.provider], state.open_lease(node)
    if isinstance(error, RateLimited):
        nodes.delete(state, node, f"its launch was put off: {error}")
        return
    nodes.note(state, node, "launch-failed", str(error), error=error.kind)
    lacked_room = isinstance(error, QuotaExceeded | NoCapacity)
    state.watches[node.id].keep_console = not lacked_room
    if lease:
        lease.last_failure = f"{provider.name}: {error}"
        if not lacked_room:
            node.attempt += 1
            lease.failures[provider.name] = max(lease.failures.get(provider.name, 0), node.attempt)
        state.journal.save(lease)
    if isinstance(error, QuotaExceeded):
        polling.want_quota(state, provider)
    # A version that does not boot is no reason to hold up the one in service.
    by_its_image = bool(lease and lease.checks) and not lacked_room
    if not (by_its_image or _tries_elsewhere(state, provider, node, error)):
        back_off(state, node, error)
        if not lacked_room and provider.on_trial(node.label):
            zones.pass_over(state, node)  # the fault may be the zone's
    nodes.delete(state, node, f"its launch failed: {error}")


def _tries_elsewhere(state: State, provider: Provider, node: Node, error: DriverError) -> bool:
    """Note where a launch failed, and say whether another place is worth a try at once."""
    if not (node.booking and provider.policy.has_hosts):
        return isinstance(error, NoCapacity) and zones.move_on(state, node)
    host, lease = node.booking.host, state.open_lease(node)
    is_news = host not in provider.fleet.refusing
    if not isinstance(error, QuotaExceeded):
        following.pass_over(state, provider, host)
    if not isinstance(error, NoCapacity):
        return False
    polling.want_quota(state, provider)  # the hosts come with it
    if lease and lease.site:
        state.refused[lease.id] = f"host {host} refused it: {error}"
        return True
    return is_news


def back_off(state: State, node: Node, error: DriverError) -> None:
    provider, label, at_boot = (
        state.providers[node.provider],
        node.label,
        node.progress is Progress.CREATED,
    )
    earlier = provider.backoffs.get(label)
    state.reallocate = True
    if earlier and earlier.waiting:
        earlier.error, earlier.at_boot = error, earlier.at_boot or at_boot
        return
    current = provider.backoffs[label] = Backoff(
        earlier.failures + 1 if earlier else 1, error, at_boot
    )
    slot = ("backoff", f"{provider.name}/{label}")
    state.after(backoff(current.failures), slot, end_backoff, current)
    _remember_trouble(state, provider, label)


def _remember_trouble(state: State, provider: Provider, label: str) -> None:
    slot = ("trouble", f"{provider.name}/{label}")
    state.after(_TROUBLE_REMEMBERED_SECONDS, slot, _forget_trouble, provider, label)


def _forget_trouble(state: State, provider: Provider, label: str) -> None:
    """A label on trial keeps no turn, so old failures would let small leases starve it."""
    if provider.counts[label, NodeState.LAUNCHING]:
        _remember_trouble(state, provider, label)
    else:
        _end_trouble(state, provider, label)


def end_backoff(state: State, current: Backoff) -> None:
    current.waiting = False
    state.reallocate = True
