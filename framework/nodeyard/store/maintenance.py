"""Opening a SQLite store for other work than serving: to look at it, or to change its format."""

import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path

from nodeyard.store.base import FORMAT_VERSION, StoreError
from nodeyard.store.sqlite import SQLiteStore


class MaintainedStore(SQLiteStore):
    """A store that exists. A `snapshot` takes no leadership, and sees one moment throughout."""

    def __init__(self, path: Path, *, snapshot: bool, any_format: bool = False) -> None:
        self._any_format = any_format
        if not path.exists():
            raise StoreError(f"there is no store at {path}")
        if not snapshot:
            super().__init__(path)
            return
        self._path = path.resolve()
        # Read-only, SQLite would leave a new log behind; otherwise it would fold in an old one.
        mode = "ro" if Path(f"{self._path}-wal").exists() else "rw"
        with self._explained(), ExitStack() as opened:
            uri = f"{self._path.as_uri()}?mode={mode}"
            self._db = sqlite3.connect(uri, uri=True, isolation_level=None)
            opened.callback(self._db.close)
            self._db.execute("PRAGMA query_only = ON")
            self._db.execute("BEGIN")
            self._check_file()
            self._opened = opened.pop_all()

    def get_format(self) -> int:
        return super()._pragma("user_version")

    def set_format(self, version: int) -> None:
        with self._explained():
            self._db.execute(f"PRAGMA user_version = {version:d}")

    def page(self, prefix: str, after: str, size: int) -> Iterator[str]:
        with self._explained():
            rows = self._db.execute(
                "SELECT key FROM records WHERE key >= ? AND key != ? AND key < ? "
                "ORDER BY key LIMIT ?",
                (max(prefix, after), after, prefix + "\U0010ffff", size),
            )
            return (key for (key,) in rows.fetchall())

    def values(self, keys: list[str]) -> Mapping[str, str]:
        query = f"SELECT key, value FROM records WHERE key IN ({','.join('?' * len(keys))})"
        with self._explained():
            return dict(self._db.execute(query, keys))

    def _pragma(self, name: str) -> int:
        if name == "user_version" and self._any_format:
            return FORMAT_VERSION  # the migration decides which formats it takes
        return super()._pragma(name)
