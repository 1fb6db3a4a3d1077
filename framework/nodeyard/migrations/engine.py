"""Changing records one batch at a time: read, convert, journal, then compare and swap."""

import enum
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from nodeyard.migrations.journal import Entry, Writer
from nodeyard.migrations.keyspace import TRANSACTION_BYTES, TRANSACTION_KEYS, Keyspace, Seen
from nodeyard.migrations.plugin import BadRecord, Migration, Values

TRIES = 5


class Result(enum.StrEnum):
    CHANGED = "changed"
    UNCHANGED = "unchanged"
    FAILED = "failed"
    NO_RECORD = "no-record"


@dataclass(frozen=True, slots=True)
class Outcome:
    """What happened to one key that the migration visited, or would happen in a dry run."""

    key: str
    result: Result
    cause: str | None = None
    change: Entry | None = None


@dataclass(frozen=True, slots=True)
class _Task:
    key: str
    keys: Sequence[str]
    convert: Callable[[Values], Values | None]
    """Returns None if the record is gone."""


class Engine:
    def __init__(self, keyspace: Keyspace, journal: Writer | None, *, dry_run: bool) -> None:
        """A restore needs no `journal`: the journal that it reads has all that it overwrites."""
        self._keyspace, self._journal, self._dry_run = keyspace, journal, dry_run

    def migrate(self, migration: Migration, direction: str) -> Iterator[Outcome]:
        step = {"upgrade": migration.upgrade, "downgrade": migration.downgrade}[direction]

        def convert(key: str, values: Values) -> Values | None:
            return None if values[key] is None else step(key, values)

        def task_for(key: str) -> _Task | Outcome:
            try:
                if not (keys := migration.keys(key)):
                    return Outcome(key, Result.NO_RECORD)
            except Exception as error:
                return _failure(key, error)
            return _Task(key, [*dict.fromkeys((key, *keys))], functools.partial(convert, key))

        keys = (key for prefix in migration.walks for key in self._keyspace.walk(prefix))
        return self._run(map(task_for, keys))

    def restore(self, entries: Iterable[Entry]) -> Iterator[Outcome]:
        return self._run(
            _Task(entry.key, [*entry.old], functools.partial(_revert, entry)) for entry in entries
        )

    def _run(self, tasks: Iterable[_Task | Outcome]) -> Iterator[Outcome]:
        batch: list[_Task] = []
        keys: set[str] = set()
        for task in tasks:
            if isinstance(task, Outcome):
                yield task
            elif len(task.keys) > TRANSACTION_KEYS:
                yield Outcome(task.key, Result.FAILED, f"it has over {TRANSACTION_KEYS} keys")
            else:
                # Start a new batch if a key is shared, so the second record sees the first's
                # writes.
                if len(keys) + len(task.keys) > TRANSACTION_KEYS or keys.intersection(task.keys):
                    yield from self._apply(batch)
                    batch, keys = [], set()
                batch.append(task)
                keys.update(task.keys)
        if batch:
            yield from self._apply(batch)

    def _apply(self, batch: Sequence[_Task], tries: int = TRIES) -> Iterator[Outcome]:
        seen = self._keyspace.get([key for task in batch for key in task.keys])
        changes = []
        for task in batch:
            outcome = _decide(task, seen)
            if outcome.change and not self._dry_run:
                changes.append(outcome.change)
            else:
                yield outcome
        if changes and self._journal:
            self._journal.add(changes)
        tasks = {task.key: task for task in batch}
        for group in _transactions(changes):
            expected = {key: seen[key] for change in group for key in change.old}
            new = {key: value for change in group for key, value in change.new.items()}
            swapped = self._keyspace.swap(expected, new)
            for change in group:
                if swapped:
                    yield Outcome(change.key, Result.CHANGED, change=change)
                elif tries > 1:
                    yield from self._apply([tasks[change.key]], tries - 1)
                else:
                    cause = f"another writer changed it during each of {TRIES} tries"
                    yield Outcome(change.key, Result.FAILED, cause)


def _decide(task: _Task, seen: Mapping[str, Seen]) -> Outcome:
    old = {key: seen[key].value for key in task.keys}
    try:
        if (values := task.convert(dict(old))) is None:
            return Outcome(task.key, Result.NO_RECORD)
        if unnamed := values.keys() - old.keys():
            raise BadRecord(f"the migration writes {min(unnamed)}, which its `keys` leaves out")
        change = Entry(task.key, old, {k: value for k, value in values.items() if value != old[k]})
        if _size(change) > TRANSACTION_BYTES:
            raise BadRecord(f"its new values take over {TRANSACTION_BYTES >> 20} MiB together")
    except Exception as error:
        return _failure(task.key, error)
    if not change.new:
        return Outcome(task.key, Result.UNCHANGED)
    return Outcome(task.key, Result.CHANGED, change=change)


def _failure(key: str, error: Exception) -> Outcome:
    """Report a plugin's exception as the failure of one record, so that the others continue."""
    cause = str(error) if isinstance(error, BadRecord) else f"{type(error).__name__}: {error}"
    return Outcome(key, Result.FAILED, cause)


def _revert(entry: Entry, values: Values) -> Values:
    old = {key: entry.old[key] for key in entry.new}
    if not old.items() <= values.items():
        for key, value in {**entry.old, **entry.new}.items():
            if values[key] != value:
                what = "it" if key == entry.key else key
                how = "deleted" if values[key] is None else "changed"
                raise BadRecord(
                    f"{what} was {how} after the migration, and a restore would undo it"
                )
    return old


def _size(change: Entry) -> int:
    texts = (*change.old, *change.new, *filter(None, change.new.values()))
    return sum(len(text.encode(errors="surrogateescape")) for text in texts)


def _transactions(changes: Iterable[Entry]) -> Iterator[list[Entry]]:
    """Group whole records into few transactions, since each costs a round trip and a sync."""
    group: list[Entry] = []
    remaining = TRANSACTION_BYTES
    for change in changes:
        if (size := _size(change)) > remaining:
            yield group
            group, remaining = [], TRANSACTION_BYTES
        group.append(change)
        remaining -= size
    if group:
        yield group
