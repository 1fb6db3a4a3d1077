"""The default store: one SQLite file, in WAL mode, fully synced."""

import fcntl
import os
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from nodeyard.store.base import FORMAT_VERSION, Store, StoreBusy, StoreError

_APPLICATION_ID = int.from_bytes(b"NYRD")


class SQLiteStore(Store):
    def __init__(self, path: Path) -> None:
        # Resolved, so that a second name for the file leads to the same lock.
        self._path = path.resolve()
        with self._explained(), ExitStack() as opened:
            self._lock(opened)
            if not self._path.exists():
                self._create()
            self._db = sqlite3.connect(self._path, isolation_level=None, check_same_thread=False)
            opened.callback(self._db.close)
            self._check_file()
            self._db.execute("PRAGMA journal_mode = WAL")
            self._db.execute("PRAGMA synchronous = FULL")
            self._db.execute("PRAGMA fullfsync = ON")  # macOS needs it to reach the disk
            self._opened = opened.pop_all()

    def read(self, prefix: str = "") -> Iterator[tuple[str, str]]:
        with self._explained():
            yield from self._db.execute(
                "SELECT key, value FROM records WHERE key >= ? AND key < ? ORDER BY key",
                (prefix, prefix + "\U0010ffff"),
            )

    def commit(self, changes: Mapping[str, str | None]) -> None:
        with self._explained(), self._db:
            self._db.execute("BEGIN IMMEDIATE")
            self._db.executemany(
                "INSERT OR REPLACE INTO records VALUES (?, ?)",
                [item for item in changes.items() if item[1] is not None],
            )
            self._db.executemany(
                "DELETE FROM records WHERE key = ?",
                [(key,) for key, value in changes.items() if value is None],
            )

    def close(self) -> None:
        self._opened.close()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise StoreError(f"cannot use the store {self._path}: {error}") from error

    def _lock(self, opened: ExitStack) -> None:
        # SQLite's own locks last for one transaction. The kernel drops this one when we die.
        lock = os.open(f"{self._path}.lock", os.O_RDWR | os.O_CREAT, 0o600)
        opened.callback(os.close, lock)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            holder = os.read(lock, 20).decode(errors="replace").strip() or "unknown"
            raise StoreBusy(
                f"the store {self._path} is already in use by another Nodeyard server "
                f"(process {holder}); stop that one, or set another state-dir"
            ) from None
        os.ftruncate(lock, 0)
        os.write(lock, b"%d\n" % os.getpid())

    def _create(self) -> None:
        """Make the file whole before it has its name, so that an empty one is always damage."""
        log = Path(f"{self._path}-wal")
        if log.exists():
            raise StoreError(
                f"the store {self._path} is missing, but its log {log.name} is there; "
                "restore the store, or remove the log to start afresh"
            )
        draft = Path(f"{self._path}.new")
        draft.unlink(missing_ok=True)
        draft.touch(0o600)
        with closing(sqlite3.connect(draft)) as db:
            db.executescript(f"""
                BEGIN;
                PRAGMA application_id = {_APPLICATION_ID};
                PRAGMA user_version = {FORMAT_VERSION};
                CREATE TABLE records (key TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
                COMMIT;
            """)
        draft.rename(self._path)
        directory = os.open(self._path.parent, os.O_RDONLY)
        try:
            os.fsync(directory)
        finally:
            os.close(directory)

    def _check_file(self) -> None:
        # Given an empty file, SQLite would start a new database and throw its log away.
        size, log = self._path.stat().st_size, Path(f"{self._path}-wal")
        crashed = log.exists() and log.stat().st_size > 0
        if not size or self._pragma("application_id") != _APPLICATION_ID:
            raise StoreError(f"{self._path} is damaged, or is not a Nodeyard store")
        if (version := self._pragma("user_version")) != FORMAT_VERSION:
            raise StoreError(
                f"the store {self._path} has format {version}, and this release reads format "
                f"{FORMAT_VERSION}; run the release that wrote it, or a later one"
            )
        # SQLite reads the missing end of a page as zeros, which can pass for having no records.
        if size % self._pragma("page_size") and not crashed:
            raise StoreError(f"the store {self._path} is damaged: its end is cut off")
        (verdict,) = self._db.execute("PRAGMA quick_check(1)").fetchone()
        if verdict != "ok":
            raise StoreError(f"the store {self._path} is damaged: {' '.join(verdict.split())}")

    def _pragma(self, name: str) -> int:
        return int(self._db.execute(f"PRAGMA {name}").fetchone()[0])
