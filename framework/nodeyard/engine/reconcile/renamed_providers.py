"""Resources tagged with the name of a provider that has left the config, as after a rename.

No driver runs under the old name any more, so the provider that lists such leaks deletes them.
"""

from collections.abc import Collection

from nodeyard.engine.state import State
from nodeyard.engine.state.provider import Provider
from nodeyard.model.ids import was_issued
from nodeyard.sdk import Owner
from nodeyard.util.text import listed, plural, quote


def listed_by(state: State, provider: Provider) -> list[Owner]:
    """Return the owners of what this installation made under a name that has no driver now."""
    names = state.configured_providers()
    return [
        owner
        for owner in provider.others
        if owner.installation == state.installation and owner.provider not in names
    ]


def take_in(state: State, provider: Provider, seen_before: Collection[Owner], most: int) -> None:
    """Purge the leaks that two listings have shown, unless there are more than `most`."""
    found, record = listed_by(state, provider), provider.record
    purging = set(record.purging)
    leaks = [
        owner
        for owner in found
        if owner not in purging
        and was_issued(owner.node, state.terms)
        and not state.may_be_in_use(owner.node)
    ]
    provider.has_renamed_leaks = bool(leaks) and len(leaks) <= most and not record.suspended
    if provider.has_renamed_leaks:
        provider.polling.needs_recheck = True
        for owner in (each for each in leaks if each in seen_before):
            record.purging.append(owner)
            state.journal.save(record)
            message = f"deleting what it left behind on the former provider {quote(owner.provider)}"
            state.journal.note("node.leaked", message, node=owner.node, provider=provider.name)
    alarm = _alarm(state, provider, found) if found else None
    state.journal.provider_alarm("renamed-provider", provider.name, alarm)


def _alarm(state: State, provider: Provider, found: list[Owner]) -> str:
    names = listed(quote(name) for name in sorted({owner.provider for owner in found}))
    return (
        f"provider {provider.name} has {plural(len(found), 'node')} that this installation made "
        f"under the name {names}, which is not in the config; to keep them, put that name back; "
        f"to delete those that have no lease and no record, run `nodeyard provider purge "
        f"{provider.name} --installation {state.installation}`"
    )
