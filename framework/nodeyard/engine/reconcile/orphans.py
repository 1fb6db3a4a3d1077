"""Handles resources that have this installation's tags but no node record.

A leak has an id that this store issued, and is deleted. A stray has any other id, and is kept.
"""

from collections.abc import Collection, Iterable

from nodeyard.engine.nodes import deletion
from nodeyard.engine.reconcile import renamed_providers, restore_guard
from nodeyard.engine.state import State
from nodeyard.engine.state.calls import Observation, ObservedResources
from nodeyard.engine.state.ledger import WHOLE, Charges, charges
from nodeyard.engine.state.provider import Orphan, Provider
from nodeyard.model.ids import was_issued
from nodeyard.sdk import Instance, Owner, add
from nodeyard.sdk.ownership import LABEL_TAG
from nodeyard.sdk.quota import ONE_INSTANCE
from nodeyard.util.text import listed, plural, printable, shorten

# More leaks than this, if they also outnumber the nodes, suggest a bug, so deletion halts.
UNUSUAL_LEAKS = 10
_COUNTED_SECONDS = 600.0


def reconcile(state: State, provider: Provider, seen: Observation, ids: Iterable[str]) -> None:
    """Handle a listing's orphans. `ids` must include every listed id except unchanged nodes'."""
    had_orphans = bool(provider.orphans)
    _update_orphans(state, provider, seen, ids)
    restore_guard.look_for_unsent(state, provider, seen)
    if had_orphans or provider.orphans:
        _handle_strays(state, provider)
        _handle_leaks(state, provider)
    before, provider.others = provider.others, seen.others
    renamed_providers.take_in(state, provider, before, max(UNUSUAL_LEAKS, len(provider.nodes)))
    _continue_purge(state, provider, seen, before)


def charge_to_ledger(provider: Provider) -> None:
    """Charge the provider's ledger for instances and side resources that belong to no node."""
    orphaned = [orphan.observed for orphan in provider.orphans.values()]
    instances = [instance for each in orphaned for instance in each.instances]
    for node_id in provider.to_compare:
        if node_id not in provider.orphans and (observed := provider.seen.get(node_id)):
            instances += observed.instances[1:]
    resources = (resource for each in orphaned for resource in each.resources)
    provider.ledger.leaked = add(
        *(_charges(provider, instance) for instance in instances),
        *(charges(each.tags.get(LABEL_TAG, WHOLE), each.cost) for each in resources),
    )


def _charges(provider: Provider, instance: Instance) -> Charges:
    label = instance.tags.get(LABEL_TAG, WHOLE)
    cost = instance.cost or provider.quota.costs.get(label, {})
    return charges(label, {**ONE_INSTANCE, **cost})


def owner_of(state: State, provider: Provider, node_id: str) -> Owner:
    return Owner(installation=state.installation, provider=provider.name, node=node_id)


def delete_as_leak(state: State, provider: Provider, owner_id: str) -> None:
    """Delete all resources that are tagged with an id that is not a node's, such as a group's."""
    provider.orphans[owner_id] = Orphan(ObservedResources(), False, state.now, deletable=True)
    provider.polling.needs_recheck, provider.polling.last_activity = True, state.now


def _update_orphans(
    state: State, provider: Provider, seen: Observation, ids: Iterable[str]
) -> None:
    for node_id in sorted(each for each in ids if each not in provider.nodes):
        if (observed := seen.ours.get(node_id)) is None or node_id in provider.groups:
            continue
        if node_id not in provider.orphans:
            stray = not was_issued(node_id, state.terms)
            provider.orphans[node_id] = Orphan(observed, stray, state.now)
            provider.polling.last_activity = state.now
        orphan = provider.orphans[node_id]
        if orphan.observed.instances and not observed.instances:
            _count_use(state, provider, orphan)
        orphan.observed, orphan.misses, orphan.last_seen = observed, 0, state.now
        orphan.sightings += 1
        if orphan.counted_until is None or state.now >= orphan.counted_until + _COUNTED_SECONDS:
            _count_use(state, provider, orphan)
    for node_id, orphan in list(provider.orphans.items()):
        unknown = orphan.observed.resources and not seen.has_resources
        if node_id not in seen.ours and not unknown:
            orphan.misses += 1
        if orphan.misses >= 2:
            _count_use(state, provider, orphan)
            del provider.orphans[node_id]
            deletion.cancel(provider, owner_of(state, provider, node_id))
        elif orphan.misses or orphan.sightings == 1:
            provider.polling.needs_recheck = True


def _count_use(state: State, provider: Provider, orphan: Orphan) -> None:
    """The provider bills for a leak, so the time for which it was listed is part of the usage."""
    since, orphan.counted_until = orphan.counted_until, orphan.last_seen
    if since is not None and since < orphan.last_seen and not orphan.stray:
        for instance in orphan.observed.instances:
            state.hooks.leak_ran(state, provider, instance, since, orphan.last_seen)


def _handle_strays(state: State, provider: Provider) -> None:
    record = provider.record
    strays = [node_id for node_id, orphan in provider.orphans.items() if orphan.stray]
    names = listed(printable(shorten(node_id, 63)) for node_id in strays)
    found = f"{plural(len(strays), 'stray')} ({names})"
    if not record.suspended and not set(strays) <= set(record.known_strays):
        restore_guard.suspend(state, provider, f"{found} that this store never launched")
    message = (
        f"provider {provider.name} has {found} that this store has no record of launching; "
        "check whether anyone is using them, and only then delete them with "
        f"`nodeyard provider purge {provider.name} --installation {state.installation}`"
    )
    state.journal.provider_alarm("strays", provider.name, message if strays else None)


def _handle_leaks(state: State, provider: Provider) -> None:
    leaks = _leaks(state, provider)
    new = [orphan for orphan in leaks.values() if not orphan.deletable]
    halted = None
    if len(new) > max(UNUSUAL_LEAKS, len(provider.nodes)):
        halted = (
            f"Nodeyard has stopped deleting leaks on {provider.name}, because {len(new):,} leaks "
            f"for {plural(len(provider.nodes), 'node')} is unusually many; check that nobody needs "
            f"them, then run `nodeyard provider resume {provider.name}`"
        )
    state.journal.provider_alarm("sweep-halted", provider.name, halted)
    if not halted and not provider.record.suspended:
        mark_leaks_deletable(state, provider)

    stuck = []
    for node_id, orphan in leaks.items():
        if orphan.deletable and not orphan.misses:
            deletion.request(state, provider, owner_of(state, provider, node_id), orphan.observed)
            if state.now - orphan.first_seen > provider.policy.delete_timeout:
                stuck.append(node_id)
    message = f"leaks on {provider.name} still exist after repeated deletes: {listed(stuck)}"
    state.journal.provider_alarm("stuck-leak", provider.name, message if stuck else None)


def mark_leaks_deletable(state: State, provider: Provider) -> None:
    """Mark the leaks that two listings have shown as deletable."""
    for node_id, orphan in _leaks(state, provider).items():
        if orphan.sightings >= 2 and not orphan.deletable:
            orphan.deletable, orphan.first_seen = True, state.now
            message = f"deleting its leaked resources: {listed(describe(orphan.observed))}"
            state.journal.note("node.leaked", message, node=node_id, provider=provider.name)


def _leaks(state: State, provider: Provider) -> dict[str, Orphan]:
    return {
        node_id: orphan
        for node_id, orphan in provider.orphans.items()
        if not orphan.stray and not state.may_be_in_use(node_id)
    }


def describe(observed: ObservedResources) -> list[str]:
    instances = [f"instance {each.id}" for each in observed.instances]
    return instances + [f"{each.kind} {each.id}" for each in observed.resources]


def purgeable(state: State, provider: Provider) -> dict[Owner, ObservedResources]:
    """Return what an operator may purge: strays, and resources tagged with other names."""
    strays = {
        owner_of(state, provider, node_id): orphan.observed
        for node_id, orphan in provider.orphans.items()
        if orphan.stray and not orphan.misses
    }
    renamed = renamed_providers.listed_by(state, provider)
    unused = {owner for owner in renamed if not state.may_be_in_use(owner.node)}
    return strays | {
        owner: observed
        for owner, observed in provider.others.items()
        if owner.installation != state.installation or owner in unused
    }


def _continue_purge(
    state: State, provider: Provider, seen: Observation, before: Collection[Owner]
) -> None:
    record, complete = provider.record, seen.has_resources or not provider.policy.has_resources
    if not record.purging:
        return
    present, unfinished = purgeable(state, provider), []
    for owner in record.purging:
        if observed := present.get(owner):
            deletion.request(state, provider, owner, observed)
        elif complete and owner not in before and owner.node not in provider.orphans:
            deletion.cancel(provider, owner)
            continue
        unfinished.append(owner)
    provider.polling.needs_recheck = True
    if unfinished != record.purging:
        record.purging = unfinished
        state.journal.save(record)
        if not unfinished:
            state.journal.note("provider.purged", "the purge is done", provider=provider.name)
