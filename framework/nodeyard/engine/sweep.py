"""What carries our tags and has no record: leaks, which are deleted, and strays, which are not."""

from collections.abc import Iterable

from nodeyard.engine import removal, restores
from nodeyard.engine.calls import Observation, Remains
from nodeyard.engine.ledger import WHOLE, Charges, charges
from nodeyard.engine.provider import Leftover, Provider
from nodeyard.engine.state import State
from nodeyard.model.codec import key_for
from nodeyard.model.ids import was_issued
from nodeyard.model.records import Node
from nodeyard.sdk import Instance, Owner, add
from nodeyard.sdk.ownership import LABEL_TAG
from nodeyard.sdk.quota import ONE_INSTANCE
from nodeyard.text import listed, plural, printable, shorten

# More leaks than this at once, if they also outnumber the nodes, look like a fault of our own.
UNUSUAL_LEAKS = 10


def take_in(state: State, provider: Provider, seen: Observation, ids: Iterable[str]) -> None:
    """`ids` include all that the listing shows and that is no steady node's."""
    _update_leftovers(state, provider, seen, ids)
    restores.look_for_unsent(state, provider, seen)
    _handle_strays(state, provider)
    _handle_leaks(state, provider)
    _continue_purge(state, provider, seen)


def count(provider: Provider) -> None:
    """Book the instances and side resources that no node accounts for."""
    instances = [each for left in provider.leftovers.values() for each in left.remains.instances]
    for node_id in provider.unsettled:
        if node_id not in provider.leftovers and (remains := provider.seen.get(node_id)):
            instances += remains.instances[1:]
    resources = (each for left in provider.leftovers.values() for each in left.remains.resources)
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


def dispose_of(state: State, provider: Provider, owner_id: str) -> None:
    """Have whatever carries an id of ours deleted, though it never was a node's."""
    provider.leftovers[owner_id] = Leftover(Remains(), False, state.now, cleared=True)
    provider.polling.doubts, provider.polling.stirred = True, state.now


def _update_leftovers(
    state: State, provider: Provider, seen: Observation, ids: Iterable[str]
) -> None:
    for node_id in sorted(each for each in ids if each not in provider.nodes):
        if (remains := seen.ours.get(node_id)) is None or node_id in provider.groups:
            continue
        if node_id not in provider.leftovers:
            stray = not was_issued(node_id, state.terms)
            provider.leftovers[node_id] = Leftover(remains, stray, state.now)
            provider.polling.stirred = state.now
        leftover = provider.leftovers[node_id]
        leftover.remains, leftover.misses = remains, 0
        leftover.sightings += 1
    for node_id, leftover in list(provider.leftovers.items()):
        unknown = leftover.remains.resources and not seen.has_resources
        if node_id not in seen.ours and not unknown:
            leftover.misses += 1
        if leftover.misses >= 2:
            del provider.leftovers[node_id]
            removal.cancel(provider, owner_of(state, provider, node_id))
        elif leftover.misses or leftover.sightings == 1:
            provider.polling.doubts = True


def _handle_strays(state: State, provider: Provider) -> None:
    record = provider.record
    strays = [node_id for node_id, left in provider.leftovers.items() if left.stray]
    names = listed(printable(shorten(node_id, 63)) for node_id in strays)
    found = f"{plural(len(strays), 'stray')} ({names})"
    if not record.suspended and not set(strays) <= set(record.known_strays):
        restores.suspend(state, provider, f"{found} that this store never launched")
    message = (
        f"provider {provider.name} has {found}; to delete them, run "
        f"`nodeyard provider purge {provider.name} --installation {state.installation}`"
    )
    state.journal.alarm(
        "strays", provider.name, message if strays else None, provider=provider.name
    )


def _handle_leaks(state: State, provider: Provider) -> None:
    leaks = _leaks(state, provider)
    new = [left for left in leaks.values() if not left.cleared]
    halted = None
    if len(new) > max(UNUSUAL_LEAKS, len(provider.nodes)):
        halted = (
            f"the sweep of {provider.name} is halted: {len(new):,} leaks beside "
            f"{plural(len(provider.nodes), 'node')} is an unusual share; to delete them, "
            f"run `nodeyard provider resume {provider.name}`"
        )
    state.journal.alarm("sweep-halted", provider.name, halted, provider=provider.name)
    if not halted and not provider.record.suspended:
        clear_leaks(state, provider)

    stuck = []
    for node_id, left in leaks.items():
        if left.cleared and not left.misses:
            removal.request(state, provider, owner_of(state, provider, node_id), left.remains)
            if state.now - left.first_seen > provider.policy.delete_timeout:
                stuck.append(node_id)
    message = f"leaks on {provider.name} do not go when deleted: {listed(stuck)}" if stuck else None
    state.journal.alarm("stuck-leak", provider.name, message, provider=provider.name)


def clear_leaks(state: State, provider: Provider) -> None:
    """Let the sweep delete the leaks that have been seen twice."""
    for node_id, left in _leaks(state, provider).items():
        if left.sightings >= 2 and not left.cleared:
            left.cleared, left.first_seen = True, state.now
            message = f"deleting what it left behind: {listed(describe(left.remains))}"
            state.journal.note("node.leaked", message, node=node_id, provider=provider.name)


def _leaks(state: State, provider: Provider) -> dict[str, Leftover]:
    return {
        node_id: left
        for node_id, left in provider.leftovers.items()
        if not left.stray and not _may_be_in_use(state, node_id)
    }


def _may_be_in_use(state: State, node_id: str) -> bool:
    unreadable = key_for(Node, node_id) in state.unreadable
    return unreadable or node_id in state.spared or node_id in state.nodes


def describe(remains: Remains) -> list[str]:
    instances = [f"instance {each.id}" for each in remains.instances]
    return instances + [f"{each.kind} {each.id}" for each in remains.resources]


def purgeable(state: State, provider: Provider) -> dict[Owner, Remains]:
    """Return what only an operator may delete: strays, and what other installations made."""
    strays = {
        owner_of(state, provider, node_id): left.remains
        for node_id, left in provider.leftovers.items()
        if left.stray and not left.misses
    }
    return strays | provider.others


def _continue_purge(state: State, provider: Provider, seen: Observation) -> None:
    record, complete = provider.record, seen.has_resources or not provider.policy.has_resources
    before, provider.others = provider.others, seen.others
    if not record.purging:
        return
    present, unfinished = purgeable(state, provider), []
    for owner in record.purging:
        if remains := present.get(owner):
            removal.request(state, provider, owner, remains)
        elif complete and owner not in before and owner.node not in provider.leftovers:
            removal.cancel(provider, owner)
            continue
        unfinished.append(owner)
    provider.polling.doubts = True
    if unfinished != record.purging:
        record.purging = unfinished
        state.journal.save(record)
        if not unfinished:
            state.journal.note("provider.purged", "the purge is done", provider=provider.name)
