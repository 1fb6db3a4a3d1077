"""The default store: one SQLite file, in WAL mode, fully synced."""

import fcntl
import os
import sqlite3
import tempfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from nodeyard.store.base import (
    FORMAT_VERSION,
    LAST_CHARACTER,
    LastingStore,
    Leader,
    Records,
    Snapshot,
    StoreBusy,
    StoreError,
    StoreMissing,
    check_format,
    ranges_around,
)
from nodeyard.store.exports import write_export
from nodeyard.store.identity import fingerprint
from nodeyard.util import state_files
from nodeyard.util.files import sync_folder, try_lock

_APPLICATION_ID = int.from_bytes(b"NYRD")
_ROWS = 50


class _File(Records):
    _db: sqlite3.Connection
    _opened: ExitStack

    def __init__(self, path: Path, *, must_exist: bool) -> None:
        # Resolved, so that a second name for the file leads to the same lock.
        self._path = path.resolve()
        self.name = self.identity = str(self._path)
        if must_exist and not self._path.exists():
            raise StoreMissing(f"there is no store at {self._path}")

    def read(self, prefix: str = "", start: str = "") -> Iterator[tuple[str, str]]:
        return self._between(max(prefix, start), prefix + LAST_CHARACTER)

    def _between(self, start: str, end: str) -> Iterator[tuple[str, str]]:
        with self._as_store_errors():
            yield from self._db.execute(
                "SELECT key, value FROM records WHERE key >= ? AND key < ? ORDER BY key",
                (start, end),
            )

    def get(self, keys: Collection[str]) -> dict[str, str]:
        query = f"SELECT key, value FROM records WHERE key IN ({','.join('?' * len(keys))})"
        with self._as_store_errors():
            return dict(self._db.execute(query, list(keys)))

    def close(self) -> None:
        self._opened.close()

    @contextmanager
    def _as_store_errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise StoreError(f"cannot use the store {self._path}: {error}") from error

    def _check_file(self, any_format: bool) -> None:
        # Given an empty file, SQLite would start a new database and throw its log away.
        size, log = self._path.stat().st_size, Path(f"{self._path}-wal")
        crashed = log.exists() and log.stat().st_size > 0
        if not size or self._pragma("application_id") != _APPLICATION_ID:
            raise StoreError(f"{self._path} is damaged, or is not a Nodeyard store")
        self.format_version = self._pragma("user_version")
        self.fingerprint = fingerprint(self._path)
        if not any_format:
            check_format(self._path, self.format_version)
        # SQLite reads the missing end of a page as zeros, which can pass for having no records.
        if size % self._pragma("page_size") and not crashed:
            raise StoreError(f"the store {self._path} is damaged: its end is cut off")
        (verdict,) = self._db.execute("PRAGMA quick_check(1)").fetchone()
        if verdict != "ok":
            raise StoreError(f"the store {self._path} is damaged: {' '.join(verdict.split())}")

    def _pragma(self, name: str) -> int:
        return int(self._db.execute(f"PRAGMA {name}").fetchone()[0])


class SQLiteSnapshot(_File, Snapshot):
    def __init__(self, path: Path, *, any_format: bool = False) -> None:
        super().__init__(path, must_exist=True)
        # Leave the files as they are: "ro" would create a missing WAL, and "rw" would merge one.
        mode = "ro" if Path(f"{self._path}-wal").exists() else "rw"
        with self._as_store_errors(), ExitStack() as opened:
            uri = f"{self._path.as_uri()}?mode={mode}"
            self._db = sqlite3.connect(uri, uri=True, isolation_level=None)
            opened.callback(self._db.close)
            self._db.execute("PRAGMA query_only = ON")
            self._db.execute("BEGIN")
            self._check_file(any_format)
            self._opened = opened.pop_all()

    def leader(self) -> Leader | None:
        if notice := state_files.find_server(self._path.parent):
            return Leader(pid=notice.pid, url=notice.url)
        with suppress(FileNotFoundError, ValueError), open(f"{self._path}.lock") as lock:
            if not try_lock(lock, fcntl.LOCK_SH):
                return Leader(pid=int(lock.read(20)))
        return None


class SQLiteStore(_File, LastingStore):
    def __init__(self, path: Path, *, create: bool = True, any_format: bool = False) -> None:
        super().__init__(path, must_exist=not create)
        with self._as_store_errors(), ExitStack() as opened:
            self._lock(opened)
            if not self._path.exists():
                self._create()
            self._db = sqlite3.connect(self._path, isolation_level=None, check_same_thread=False)
            opened.callback(self._db.close)
            self._check_file(any_format)
            self._db.execute("PRAGMA journal_mode = WAL")
            self._db.execute("PRAGMA synchronous = FULL")
            self._db.execute("PRAGMA fullfsync = ON")  # macOS needs it to reach the disk
            self._pragma("user_version")  # the first read makes the log
            names = (f"{self._path}{end}" for end in ("", "-wal", ".lock"))
            self._files = {name: os.stat(name) for name in names}
            self._rescued = ""
            self._opened = opened.pop_all()

    def read_except(self, prefixes: Collection[str]) -> Iterator[tuple[str, str]]:
        for start, end in ranges_around(prefixes):
            yield from self._between(start, end)

    def check_in_place(self) -> None:
        """Raise if a file was deleted or replaced, since SQLite keeps writing to the old one."""
        for name, opened in self._files.items():
            with suppress(OSError):
                if os.path.samestat(opened, os.stat(name)):
                    continue
            raise StoreMissing(
                f"{name} has been deleted or replaced under this server; {self._rescue()}"
            )

    def _rescue(self) -> str:
        """Export the records once, or the machines that they describe would leak at exit."""
        if not self._rescued:
            try:
                descriptor, path = tempfile.mkstemp(".jsonl", "nodeyard-rescued-")
                with open(descriptor, "w", encoding="utf-8") as file:
                    write_export(file, self.read())
                self._rescued = (
                    f"its records are saved in {path}: copy that to a safe place, stop the server, "
                    "and restore it with `nodeyard store import --current`"
                )
            except (OSError, StoreError) as error:
                self._rescued = f"its records could not be saved: {error}"
        return self._rescued

    def commit(self, changes: Mapping[str, str | None]) -> None:
        # Write many rows in each statement, because each one releases the GIL, and a worker thread
        # may then hold it for a whole switch interval.
        written = [each for item in changes.items() if item[1] is not None for each in item]
        dropped = [key for key, value in changes.items() if value is None]
        with self._as_store_errors(), self._db:
            self._db.execute("BEGIN IMMEDIATE")
            for start in range(0, len(written), 2 * _ROWS):
                values = written[start : start + 2 * _ROWS]
                rows = ",".join(["(?,?)"] * (len(values) // 2))
                self._db.execute(f"INSERT OR REPLACE INTO records VALUES {rows}", values)
            for start in range(0, len(dropped), _ROWS):
                keys = dropped[start : start + _ROWS]
                marks = ",".join("?" * len(keys))
                self._db.execute(f"DELETE FROM records WHERE key IN ({marks})", keys)
        self.check_in_place()

    def set_format(self, version: int) -> None:
        with self._as_store_errors():
            self._db.execute(f"PRAGMA user_version = {version:d}")
        self.format_version = version

    def _lock(self, opened: ExitStack) -> None:
        # SQLite's own locks last for one transaction. The kernel drops this one when we die.
        lock = os.open(f"{self._path}.lock", os.O_RDWR | os.O_CREAT, 0o600)
        opened.callback(os.close, lock)
        if not try_lock(lock):
            holder = os.read(lock, 20).decode(errors="replace").strip() or "unknown"
            raise StoreBusy(
                f"the store {self._path} is already in use by another Nodeyard server "
                f"(process {holder}); stop that one, or set another state-dir"
            )
        os.ftruncate(lock, 0)
        os.write(lock, b"%d\n" % os.getpid())

    def _create(self) -> None:
        """Build the file under a temporary name, so that an empty store always means damage."""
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
        sync_folder(self._path.parent)
