"""Putting a config into force, at the start and on a reload."""

from nodeyard.engine import nodes, polling
from nodeyard.engine.calls import Inventory, Observation
from nodeyard.engine.clusters import setup
from nodeyard.engine.errors import Refused
from nodeyard.engine.hosts import health
from nodeyard.engine.policy import Policy, ProviderPolicy
from nodeyard.engine.provider import Provider
from nodeyard.engine.state import State
from nodeyard.model.records import ProviderRecord
from nodeyard.sdk import Quota
from nodeyard.text import plural


def apply(state: State, policy: Policy) -> None:
    """Make `policy` the config, or refuse it and change nothing."""
    for name, wanted in policy.providers.items():
        _refuse_a_move(state, state.providers.get(name), wanted)
    setup.check(state, policy)
    state.policy = policy
    for name, wanted in policy.providers.items():
        if name not in state.providers:
            add_provider(state, ProviderRecord(id=name))
        _configure(state, state.providers[name], wanted)
    for name, provider in state.providers.items():
        if name not in policy.providers and provider.in_service:
            provider.draining = True
            polling.want_quota(state, provider)  # for a last listing, which may show leaks
            state.journal.note("provider.draining", "it is no longer in the config", provider=name)
    best_first = sorted(policy.providers, key=lambda name: policy.providers[name].priority)
    state.providers = {name: state.providers[name] for name in best_first} | state.providers

    for provider in state.providers.values():
        provider.unsettled.update(dict.fromkeys(provider.nodes))
        nodes.review_unused(state, provider)
    state.unreviewed.update(dict.fromkeys(state.queue.waiters))
    setup.apply(state, policy)
    state.unkept.update(dict.fromkeys(state.stacks))
    state.reallocate = state.review_images = True


def add_provider(state: State, record: ProviderRecord) -> None:
    provider = state.providers[record.id] = Provider(record, ProviderPolicy())
    provider.polling.stirred = state.now


def _location(policy: ProviderPolicy) -> str:
    return f"{policy.driver} {policy.location}".strip()


def _belongings(state: State, provider: Provider) -> str | None:
    """Name what would be lost with the provider."""
    uploads = sum(each.provider == provider.name for each in state.uploads.values())
    clusters = (each for each in state.clusters.values() if each.record.manager == provider.name)
    counts = {
        "node": len(provider.nodes),
        "image": uploads,
        "worker": sum(len(cluster.workers) for cluster in clusters),
        "stack": sum(each.record.provider == provider.name for each in state.stacks.values()),
    }
    return next((plural(count, noun) for noun, count in counts.items() if count), None)


def _refuse_a_move(state: State, provider: Provider | None, wanted: ProviderPolicy) -> None:
    if not provider or provider.record.location in ("", _location(wanted)):
        return
    if belongings := _belongings(state, provider):
        raise Refused(
            "provider-moved",
            f"provider {provider.name} has {belongings} on "
            f"'{provider.record.location}', which would leak if it became '{_location(wanted)}'; "
            "give the new provider another name",
        )


def take_identity(state: State, provider: Provider, seen: Observation) -> str | None:
    """Note what the provider turns out to be; or say why its listing is of somewhere else."""
    record = provider.record
    if seen.identity == record.identity:
        return None
    belongings = _belongings(state, provider)
    if record.identity and belongings and seen.ours.keys().isdisjoint(provider.nodes):
        return (
            f"it now leads to '{seen.identity}', but has {belongings} on '{record.identity}'; "
            "point it back there, and give the new place a provider of its own"
        )
    record.identity = seen.identity
    state.journal.save(record)
    return None


def _configure(state: State, provider: Provider, wanted: ProviderPolicy) -> None:
    old, provider.policy, provider.draining = provider.policy, wanted, False
    if provider.record.location != _location(wanted):
        provider.record.location = _location(wanted)
        state.journal.save(provider.record)
    if not old.driver:
        # A call that was under way when the last term ended has ended by now.
        for watch in (state.watches[node_id] for node_id in provider.nodes):
            watch.visible_after = max(watch.visible_after, state.now + wanted.listing_lag)
    if (old.driver, old.revision) != (wanted.driver, wanted.revision):
        # The cause of a failure may have been mended, and a label may cost something else.
        provider.quota, provider.quota_known = Quota(), False
        provider.backoffs.clear()
        provider.cannot_migrate = None
        provider.polling.failures = 0
        polling.want_quota(state, provider)
    provider.ledger.set_limits(wanted, provider.quota)
    provider.fleet.policy = wanted.placement
    if not wanted.has_hosts:
        provider.fleet.hosts.clear()
        provider.fleet.inventory = Inventory()
    elif not old.placement.heartbeats:
        for known in provider.fleet.hosts.values():
            known.heard = state.now
    health.judge(state, provider)
    provider.fleet.changed()
    state.journal.alarm("provider-missing", provider.name, None, provider=provider.name)


def drop_the_drained(state: State) -> None:
    """Forget each provider that is out of the config and has nothing left."""
    for provider in [each for each in state.providers.values() if not each.in_service]:
        name, belongings = provider.name, _belongings(state, provider)
        if not provider.configured:
            message = (
                f"provider {name} is not in the config, but has {belongings}; put it back so that "
                "they can be deleted, or forget them"
            )
            state.journal.alarm(
                "provider-missing", name, message if belongings else None, provider=name
            )
        leaks = any(not left.stray for left in provider.leftovers.values())
        unlisted = provider.quota_wanted_after is not None and provider.awaited
        # Otherwise taking it out and putting it back would lift a suspension.
        if belongings or leaks or unlisted or provider.removals or provider.record.suspended:
            continue
        for call in (call for calls in provider.running.values() for call in calls):
            state.timers.cancel(("call", str(call.number)))
        for code, subject in list(state.journal.alarms):
            if subject == name:
                state.journal.alarm(code, subject, None, provider=name)
        for record in provider.fleet.records.values():
            state.journal.drop(record)
        state.timers.cancel(("hosts", name))
        del state.providers[name]
        state.journal.drop(provider.record)
        state.journal.note("provider.removed", "nothing of ours is left there", provider=name)
