"""Runs a migration from start to end: locks the journal, converts, and sets the store's format."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

from nodeyard.migrations.engine import Engine, Outcome
from nodeyard.migrations.journal import Journal, last_entries
from nodeyard.migrations.keyspace import Keyspace
from nodeyard.migrations.plugin import Migration, MigrationError


@dataclass(frozen=True, slots=True)
class Work:
    total: int
    """About how many outcomes there will be."""
    outcomes: Iterator[Outcome]
    """Iterating over the outcomes performs the migration."""


@contextmanager
def running(
    migration: Migration,
    action: str,
    keyspace: Keyspace,
    journal: Journal,
    *,
    dry_run: bool = False,
) -> Iterator[Work]:
    """Prepare a run, and yield its work. `action` is upgrade, downgrade or restore."""
    formats, found = migration.formats, keyspace.get_format()
    if formats and found not in (*formats, -formats[1]):
        state = (
            f"is part-way to or from format {-found}"
            if found and found < 0
            else f"has format {found}"
        )
        raise MigrationError(
            f"this migration needs format {formats[0]} or {formats[1]}, but the store {state}"
        )
    with ExitStack() as opened:
        if not dry_run and (action != "restore" or journal.folder.exists()):
            opened.enter_context(journal.locked())
        if action == "restore":
            runs = journal.latest_runs()
            total, entries = opened.enter_context(last_entries(runs))
            outcomes = Engine(keyspace, None, dry_run=dry_run).restore(entries)
            wanted = runs[0].store_format
        else:
            writer = opened.enter_context(closing(journal.writer(action, found)))
            total = sum(map(keyspace.count, migration.walks))
            outcomes = Engine(keyspace, writer, dry_run=dry_run).migrate(migration, action)
            wanted = formats[action == "upgrade"] if formats else found
            if wanted != found and not dry_run:
                writer.add(())  # a restore needs the old format, even if no record changes
        if formats and wanted is not None and wanted != found and not dry_run:
            outcomes = _changing_format(keyspace, outcomes, -formats[1], wanted)
        yield Work(total, outcomes)


def _changing_format(
    keyspace: Keyspace, outcomes: Iterator[Outcome], part_way: int, wanted: int
) -> Iterator[Outcome]:
    # A negative format marks the store as half converted, and no release serves from it.
    keyspace.set_format(part_way)
    yield from outcomes
    keyspace.set_format(wanted)
