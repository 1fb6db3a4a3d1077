"""Finds out whether a store is the real, current one, a restored backup, or a copy.

The store holds a stamp: the fingerprint of its own file, which a copy does not share, and the time
of its latest commits. The state directory holds that time too, so an older store is seen to lag.
"""

import enum
import json
import logging
import socket
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from nodeyard.store.base import Records, Store
from nodeyard.store.identity import birth_time, fingerprint
from nodeyard.util import state_files

log = logging.getLogger("nodeyard")

KEY = "provenance"
_MARK_FILE = "last-commit.json"
_MOVED_FILE = "moved-store"
_STAMP_SECONDS = 1.0


class OriginalIsRunning(Exception):
    """A copy cannot be promoted while a server runs on the store that it was copied from."""


class Trust(enum.StrEnum):
    CURRENT = "current"
    RESTORED = "restored"
    COPY = "copy"


@dataclass(frozen=True, slots=True)
class Location:
    """Where a store is served from."""

    host: str
    state_dir: str
    fingerprint: str


@dataclass(frozen=True, slots=True)
class Stamp:
    """What is stored under KEY. Its field names are part of the store's format."""

    fingerprint: str
    time: float
    trust: Trust = Trust.CURRENT
    original: Location | None = None
    """The real store: this one, or for a copy the one that it was copied from."""

    def encode(self) -> str:
        return _STAMP.dump_json(self).decode()


@dataclass(frozen=True, slots=True)
class Mark:
    """The state directory's record of the store's latest stamp."""

    fingerprint: str
    time: float
    is_restored: bool = False
    """Whether the mark's own file has been overwritten with an older one."""


_STAMP = TypeAdapter(Stamp)


def without_stamp(items: Iterable[tuple[str, str]]) -> Iterator[tuple[str, str]]:
    """Leave out the stamp, which describes the store and is not one of its records."""
    return (item for item in items if item[0] != KEY)


class StateDirectory:
    """The evidence that is kept outside the store."""

    def __init__(self, path: Path) -> None:
        self._path, self._file = path.resolve(), path / _MARK_FILE

    def location_of(self, store: Store | Records) -> Location:
        return Location(socket.gethostname(), str(self._path), store.fingerprint)

    def read_mark(self) -> Mark | None:
        # The file is not synced, so a loss of power can leave it empty.
        with suppress(OSError, ValueError, KeyError, TypeError):
            found = json.loads(self._file.read_bytes())
            is_restored = found["file"] != fingerprint(self._file)
            return Mark(found["fingerprint"], float(found["time"]), is_restored)
        return None

    def write_mark(self, stamp: Stamp) -> None:
        """Write a new file that holds its own fingerprint, so that a restored one is noticed."""
        draft = self._file.with_suffix(".new")
        draft.touch(0o600)
        fields = {"fingerprint": stamp.fingerprint, "time": stamp.time, "file": fingerprint(draft)}
        draft.write_text(json.dumps(fields))
        draft.replace(self._file)

    def moved_store(self) -> str | None:
        """Return the fingerprint of the store here that another store has replaced, if any."""
        with suppress(OSError):
            return (self._path / _MOVED_FILE).read_text()
        return None

    def set_moved_store(self, fingerprint: str | None) -> None:
        if fingerprint:
            (self._path / _MOVED_FILE).write_text(fingerprint)
        else:
            (self._path / _MOVED_FILE).unlink(missing_ok=True)

    def was_copied_while_served(self, store: Store | Records) -> bool:
        """Recognize a copy of a store that has no stamp, since only release 0.1.0 has served it."""
        born = birth_time(self._path / state_files.STORE_FILE)
        if born is None or not (self._path / state_files.NOTICE_FILE).exists():
            return False
        with suppress(ValueError, KeyError, TypeError):
            return born > max(float(json.loads(text)["time"]) for _, text in store.read("events/"))
        return False


def assess(store: Store | Records, directory: StateDirectory) -> Stamp:
    """Compare the store with the directory's evidence, and return the stamp that it should have."""
    stored, mark = next(store.read(KEY), None), directory.read_mark()
    if mark and mark.fingerprint != store.fingerprint:
        mark = None
    stamp = Stamp(store.fingerprint, mark.time if mark else 0.0)
    if directory.moved_store() == store.fingerprint and next(store.read(), None):
        return replace(stamp, trust=Trust.COPY)
    if stored is None:
        if mark and next(store.read(), None):
            return replace(stamp, trust=Trust.RESTORED)
        is_copy = directory.was_copied_while_served(store)
        return replace(stamp, trust=Trust.COPY) if is_copy else stamp
    try:
        found = _STAMP.validate_json(stored[1])
    except ValidationError:
        return replace(stamp, trust=Trust.COPY)
    if found.fingerprint != store.fingerprint or found.trust is Trust.COPY:
        return replace(stamp, trust=Trust.COPY, original=found.original)
    if mark and (mark.is_restored or mark.time > found.time):
        return replace(stamp, trust=Trust.RESTORED)
    return found


def demote(original: Location, successor: Location) -> None:
    """Make the original count as a copy, if it is on this machine, so that only one is real."""
    if original.host == successor.host and original.fingerprint != successor.fingerprint:
        with suppress(OSError):  # its directory may be gone, or belong to another user
            StateDirectory(Path(original.state_dir)).set_moved_store(original.fingerprint)


def _refuse_if_served(original: Location, copy: Location) -> None:
    if original.host == copy.host and original.state_dir != copy.state_dir:
        with suppress(PermissionError):
            if server := state_files.find_server(Path(original.state_dir)):
                raise OriginalIsRunning(
                    f"a server (process {server.pid}) is still running on the original store in "
                    f"{original.state_dir}; stop that server before you promote this copy"
                )


class Stamper:
    """Updates the stamp and the mark as the leading server commits."""

    def __init__(self, store: Store, directory: StateDirectory) -> None:
        self._store, self._directory = store, directory
        self._stamp, self._stamped_at = Stamp(store.fingerprint, 0.0), 0.0
        self._is_due = True
        self._is_behind = False
        """Whether there have been commits since the last stamp."""

    def assess(self) -> Trust:
        self._stamp, self._is_due = assess(self._store, self._directory), True
        if self._stamp.trust is Trust.COPY:  # stored, because the evidence may be removed
            self._store.commit({KEY: self._stamp.encode()})
        return self._stamp.trust

    def promote(self, trust: Trust, now: float) -> None:
        """Make this copy the real store, in place of its original."""
        if original := self._stamp.original:
            here = self._directory.location_of(self._store)
            _refuse_if_served(original, here)
            demote(original, here)
        self._directory.set_moved_store(None)
        self._commit({}, trust, now)

    def commit(self, changes: dict[str, str | None], now: float) -> None:
        """Commit the changes, with a new stamp once a second.

        The first commit after `assess` marks the store as current, so it must include the
        precautions that a restored store calls for.
        """
        if self._is_due or abs(now - self._stamped_at) >= _STAMP_SECONDS:
            self._commit(changes, Trust.CURRENT, now)
        else:
            self._store.commit(changes)
            self._is_behind = True

    def close(self, now: float) -> None:
        if self._is_behind and not self._is_due and self._store.leads:
            self._commit({}, Trust.CURRENT, now)

    def _commit(self, changes: dict[str, str | None], trust: Trust, now: float) -> None:
        # The stamp's time never goes back, even if the wall clock does.
        time = max(now, self._stamp.time + 0.001)
        stamp = Stamp(
            self._store.fingerprint, time, trust, self._directory.location_of(self._store)
        )
        self._store.commit(changes | {KEY: stamp.encode()})
        self._stamp, self._stamped_at = stamp, now
        self._is_due = self._is_behind = False
        try:
            self._directory.write_mark(stamp)
        except OSError as error:
            log.warning("cannot write %s in the state directory: %s", _MARK_FILE, error.strerror)
