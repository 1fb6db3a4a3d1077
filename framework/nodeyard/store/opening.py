"""Opening the store that the settings name, of either kind."""

import fcntl
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Protocol

from nodeyard.statedir import STORE_FILE
from nodeyard.store.base import FORMAT_VERSION, Snapshot, Store, StoreError
from nodeyard.store.etcd import EtcdSnapshot, EtcdStore
from nodeyard.store.gateway import Access, Gateway
from nodeyard.store.sqlite import SQLiteStore


class StoreSettings(Protocol):
    @property
    def store(self) -> str: ...
    @property
    def state_dir(self) -> Path: ...
    @property
    def etcd(self) -> "_EtcdSettings": ...


class _EtcdSettings(Protocol):
    def plain(
        self,
    ) -> tuple[bool, Path | None, Path | None, Path | None, str | None, str | None]: ...


def access_of(settings: StoreSettings) -> Access:
    return Access(*settings.etcd.plain())


def open_store(settings: StoreSettings) -> Store:
    """Take the leadership, or raise StoreBusy."""
    if settings.store != "sqlite":
        return EtcdStore(settings.store, access_of(settings))
    try:
        settings.state_dir.mkdir(0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise StoreError(f"cannot use {settings.state_dir}: {error.strerror}") from None
    return SQLiteStore(settings.state_dir / STORE_FILE)


@contextmanager
def open_snapshot(settings: StoreSettings) -> Iterator[Snapshot]:
    """Give the records as of one moment, whether or not a server runs."""
    if settings.store != "sqlite":
        with closing(Gateway(settings.store, access_of(settings))) as gateway:
            yield EtcdSnapshot(gateway)
        return
    path = (settings.state_dir / STORE_FILE).resolve()
    if not path.exists():
        raise StoreError(f"there is no store at {path}")
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as db:
            yield _SQLiteSnapshot(db, path)
    except sqlite3.Error as error:
        raise StoreError(f"cannot use the store {path}: {error}") from error


class _SQLiteSnapshot(Snapshot):
    def __init__(self, db: sqlite3.Connection, path: Path) -> None:
        self._db = db
        db.execute("BEGIN")
        (self.format_version,) = db.execute("PRAGMA user_version").fetchone()
        if not self.format_version:
            raise StoreError(f"{path} is damaged, or is not a Nodeyard store")
        if self.format_version != FORMAT_VERSION:
            raise StoreError(
                f"the store {path} has format {self.format_version}, and this release reads format "
                f"{FORMAT_VERSION}; run the release that wrote it, or a later one"
            )
        self.leader = None
        if (lock := Path(f"{path}.lock")).exists():
            with lock.open() as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                except BlockingIOError:
                    self.leader = f"process {file.read(20).strip()}"

    def read(self, prefix: str = "") -> Iterator[tuple[str, str]]:
        return self._db.execute(
            "SELECT key, value FROM records WHERE key >= ? AND key < ? ORDER BY key",
            (prefix, prefix + "\U0010ffff"),
        )
