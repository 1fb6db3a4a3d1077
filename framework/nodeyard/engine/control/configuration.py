"""Applies a config, at start-up and on a reload."""

from dataclasses import replace

from nodeyard.engine.hosts import health
from nodeyard.engine.leases import deadlines
from nodeyard.engine.nodes import nodes, poll_schedule
from nodeyard.engine.reconcile import identity
from nodeyard.engine.scheduler import fair_share
from nodeyard.engine.state import State
from nodeyard.engine.state.calls import Inventory
from nodeyard.engine.state.errors import Refused
from nodeyard.engine.state.policy import Policy, ProviderPolicy
from nodeyard.engine.state.provider import Provider
from nodeyard.engine.state.timers import CONFIG_GRACE
from nodeyard.model.records import ProviderRecord
from nodeyard.sdk import Quota

GRACE_SECONDS = 300.0
"""How long destructive effects of a new config are delayed, in case the config is a mistake."""


def check(state: State, policy: Policy) -> None:
    """Raise Refused if `policy` cannot be applied."""
    for name, wanted in policy.providers.items():
        _check_location(state, state.providers.get(name), wanted)
    state.hooks.check_config(state, policy)


def apply(state: State, policy: Policy) -> None:
    """Apply `policy`, or raise Refused and change nothing."""
    check(state, policy)
    has_changed, state.policy = policy != state.policy, policy
    if has_changed:
        begin_grace(state)
        deadlines.extend_for_removed_tenants(state, GRACE_SECONDS)
    for name, wanted in policy.providers.items():
        if name not in state.providers:
            add_provider(state, ProviderRecord(id=name))
        _configure(state, state.providers[name], wanted)
    for name, provider in state.providers.items():
        if name not in policy.providers and provider.in_service:
            provider.draining = True
            poll_schedule.want_quota(state, provider)  # one last listing may find leaks
            state.journal.note("provider.draining", "it is no longer in the config", provider=name)
    best_first = sorted(policy.providers, key=lambda name: policy.providers[name].priority)
    state.providers = {name: state.providers[name] for name in best_first} | state.providers

    fair_share.group_providers(state)
    for provider in state.providers.values():
        provider.to_compare.update(dict.fromkeys(provider.nodes))
        nodes.review_unused(state, provider)
    state.hooks.apply_config(state)
    _review_all(state)


def begin_grace(state: State) -> None:
    """Delay failing waiting leases, shrinking removed clusters and deleting removed images."""
    state.config_grace = state.term.last
    state.after(GRACE_SECONDS, CONFIG_GRACE, _end_grace)


def drop_images_and_clusters(state: State) -> None:
    """Take all images and clusters out of the config, with no grace period."""
    state.policy, state.config_grace = replace(state.policy, images={}, clusters={}), None


def _end_grace(state: State) -> None:
    state.config_grace = None
    _review_all(state)


def _review_all(state: State) -> None:
    state.hooks.review_config(state)
    state.dirty.mark_leases(state.queue.waiters)
    state.dirty.mark_allocation()


def add_provider(state: State, record: ProviderRecord) -> None:
    provider = state.providers[record.id] = Provider(record, ProviderPolicy())
    provider.polling.last_activity = state.now


def _location(policy: ProviderPolicy) -> str:
    return f"{policy.driver} {policy.location}".strip()


def _check_location(state: State, provider: Provider | None, wanted: ProviderPolicy) -> None:
    if not provider or provider.record.location in ("", _location(wanted)):
        return
    if owned := identity.describe_owned(state, provider):
        raise Refused(
            "provider-moved",
            f"provider {provider.name} has {owned} on "
            f"'{provider.record.location}', which would leak if it became '{_location(wanted)}'; "
            "give the new provider another name",
        )


def _configure(state: State, provider: Provider, wanted: ProviderPolicy) -> None:
    old, provider.policy, provider.draining = provider.policy, wanted, False
    if provider.record.location != _location(wanted):
        provider.record.location = _location(wanted)
        state.journal.save(provider.record)
    if not old.driver:
        # Calls from the previous run have ended, but their instances may not be listed yet.
        for status in (state.statuses[node_id] for node_id in provider.nodes):
            status.visible_after = max(status.visible_after, state.now + wanted.listing_lag)
    if (old.driver, old.revision) != (wanted.driver, wanted.revision):
        # The new driver settings may have fixed a failure, or changed what a label costs.
        provider.quota, provider.quota_known = Quota(), False
        provider.backoffs.clear()
        provider.cannot_migrate = None
        provider.polling.failures = 0
        poll_schedule.want_quota(state, provider)
    provider.ledger.set_limits(wanted, provider.quota)
    provider.hosts.policy = wanted.placement
    if not wanted.has_hosts:
        provider.hosts.by_name.clear()
        provider.hosts.inventory = Inventory()
    elif not old.placement.heartbeats:
        for known in provider.hosts.by_name.values():
            known.heard = state.now
    health.evaluate(state, provider)
    provider.hosts.changed()
    state.journal.provider_alarm("provider-missing", provider.name, None)


def remove_drained_providers(state: State) -> None:
    """Remove each provider that is no longer in the config and has no resources left."""
    for provider in [each for each in state.providers.values() if not each.in_service]:
        name, owned = provider.name, identity.describe_owned(state, provider)
        if not provider.configured:
            message = (
                f"provider {name} is not in the config, but has {owned}; put it back so that "
                "Nodeyard can delete them, or drop its nodes' records with `nodeyard node forget`"
            )
            state.journal.provider_alarm("provider-missing", name, message if owned else None)
        leaks = any(not orphan.stray for orphan in provider.orphans.values())
        unlisted = provider.quota_wanted_after is not None and provider.awaited
        # Keep a suspended provider, or removing and re-adding it would lift the suspension.
        if owned or leaks or unlisted or provider.removals or provider.record.suspended:
            continue
        # Keep a pause and disabled hosts during the grace period, in case the provider returns.
        if state.config_grace is not None and (provider.record.paused or provider.hosts.records):
            continue
        for call in (call for calls in provider.running.values() for call in calls):
            state.timers.cancel(("call", str(call.number)))
        for code, subject in list(state.journal.alarms):
            if subject == name:
                state.journal.alarm(code, subject, None, provider=name)
        for record in provider.hosts.records.values():
            state.journal.drop(record)
        state.timers.cancel(("hosts", name))
        del state.providers[name]
        state.journal.drop(provider.record)
        message = "it is no longer in the config, and Nodeyard has no resources left on it"
        state.journal.note("provider.removed", message, provider=name)
