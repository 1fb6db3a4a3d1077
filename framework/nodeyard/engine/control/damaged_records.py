"""Handles records that are unreadable or that triggered a bug. Their machines are left running."""

from collections.abc import Collection

from nodeyard.engine.control import configuration
from nodeyard.engine.state import State
from nodeyard.model.codec import Stored, key_for, key_of
from nodeyard.model.job_records import Job, JobLog
from nodeyard.model.records import Lease, Node, ProviderRecord, StackRecord
from nodeyard.util.text import printable


def note_unreadable(state: State, stored: Stored) -> None:
    for key, cause in stored.unreadable.items():
        name = key.partition("/")[2]
        if key == key_for(ProviderRecord, name):
            # The lost record may have said that the provider is paused or suspended.
            paused = f"its record could not be read ({cause}); check its instances, then resume it"
            configuration.add_provider(state, ProviderRecord(id=name, paused=paused))
        else:
            state.unreadable[key] = cause
            message = f"the record {printable(key)} cannot be read, and is left alone: {cause}"
            state.journal.alarm("unreadable-record", key, message)


def quarantine(state: State, stored: Stored, keys: Collection[str]) -> None:
    """Remove the records with these keys from `stored`, and mark them as unreadable."""
    if not keys:
        return
    state.quarantined.update(keys)
    for lease in stored.all(Lease):
        # Quarantine the member's stack too, or it would replace the missing member.
        if lease.site and key_of(lease) in keys:
            state.quarantined.add(key_for(StackRecord, lease.site.stack))
    for kind in (Lease, Node, StackRecord, Job):
        records = {key_of(record): record for record in stored.records.get(kind, ())}
        for key in sorted(state.quarantined & records.keys()):
            state.unreadable[key] = "it met a bug"
            del records[key]
        stored.records[kind] = list(records.values())


def forget(state: State, record_id: str) -> bool:
    """Drop the damaged record with this id from the store. Return False if there is none."""
    key = next((each for each in state.unreadable if each.partition("/")[2] == record_id), None)
    if key is None:
        return False
    del state.unreadable[key]
    state.quarantined.discard(key)
    state.journal.drop_key(key)
    if key == key_for(Job, record_id):
        state.journal.drop_key(key_for(JobLog, record_id))
    for code in ("unreadable-record", "internal-error"):
        state.journal.alarm(code, key, None)
    return True
