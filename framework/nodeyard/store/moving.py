"""Finds out whether an import moves a store or restores a backup."""

import socket
import time
from pathlib import Path

from nodeyard.store.base import Snapshot, Store
from nodeyard.store.exports import Export, Source, import_into
from nodeyard.store.provenance import Location, Stamp, StateDirectory, Trust, assess, demote

_MOVE_SECONDS = 3_600.0


def describe(store: Snapshot, state_dir: Path) -> Source | None:
    """Return the export's `source`, or None if the store is being served or is not current."""
    directory = StateDirectory(state_dir)
    if store.leader() or assess(store, directory).trust is not Trust.CURRENT:
        return None
    mark, here = directory.read_mark(), directory.location_of(store)
    last_commit = mark.time if mark else None
    return Source(time.time(), here.host, here.state_dir, here.fingerprint, last_commit)


def import_export(store: Store, export: Export, state_dir: Path, *, is_current: bool) -> None:
    directory = StateDirectory(state_dir)
    mark, here = directory.read_mark(), directory.location_of(store)
    trust = Trust.CURRENT if is_current else Trust.RESTORED
    stamp = Stamp(store.fingerprint, max(time.time(), mark.time if mark else 0), trust, here)
    import_into(store, export, stamp)
    if directory.moved_store() == store.fingerprint:  # the records have moved back
        directory.set_moved_store(None)
    if is_current and (source := export.source):
        demote(Location(source.host, source.state_dir, source.fingerprint), here)


def why_stale(export: Export, state_dir: Path) -> str | None:
    """Return a reason why the export may be out of date, or None if there is none."""
    source = export.source
    if source is None:
        return "it was made while a server was running, or from a copy or a restored store"
    if not -60 < time.time() - source.time < _MOVE_SECONDS:
        return "it was not made within the last hour"
    if source.host == socket.gethostname():
        if StateDirectory(Path(source.state_dir)).moved_store() == source.fingerprint:
            return "its store has been moved already"
        mark = StateDirectory(Path(source.state_dir)).read_mark()
        if (mark and mark.time) != source.last_commit:
            return "the state directory that it came from has been used or removed since"
    mark = StateDirectory(state_dir).read_mark()
    if mark and mark.time != source.last_commit and mark.time > source.time:
        return "a server has run in this state directory since"
    return None
